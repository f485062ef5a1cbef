"""The scripted model: a Chat Completions server that looks its replies up in the script."""

import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from callmend.demo.script import SCENES
from callmend.jsontext import JsonObject

_UNSCRIPTED = "This is the scripted model of `callmend demo`. For a real one, run `callmend serve`."


@asynccontextmanager
async def scripted_model() -> AsyncIterator[str]:
    """Gives its base URL."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


async def _complete(request: web.Request) -> web.Response:
    asked = await request.json()
    message = {"role": "assistant", "content": None} | _reply(asked["messages"])
    read, written = len(await request.read()) // 4, len(json.dumps(message)) // 4
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "object": "chat.completion", "created": int(time.time())}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return web.json_response(head | {"model": asked["model"], "choices": [choice], "usage": usage})


def _reply(messages: list[JsonObject]) -> JsonObject:
    question, _, note = str(messages[0].get("content")).partition("\n\n")
    scene = SCENES.get(question)
    if scene is None:
        return {"content": _UNSCRIPTED}
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if results and results[-1]["ok"]:
        return {"content": scene.answer.format(**results[-1]["data"])}
    if len(results) >= len(scene.tries):
        return {"content": scene.apology}
    said = scene.tries[-1] if note else scene.tries[len(results)]
    if isinstance(said, str):
        return {"content": said}
    function = {"name": said[0], "arguments": said[1]}
    return {"tool_calls": [{"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}]}
