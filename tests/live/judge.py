"""Puts one task to a server with the official SDKs, and says what came of it."""

import json
import time
from typing import NamedTuple

import anthropic
import jsonschema
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.application import request_for

RIGHT, WRONG, INVALID = "right call", "valid but wrong", "invalid call"
REJECTED, TEXT, ERROR = "rejected", "text", "error"
ENDINGS = (RIGHT, WRONG, INVALID, REJECTED, TEXT, ERROR)


class Attempt(NamedTuple):
    ending: str
    outcome: str | None  # what callmend did, if anything
    detail: object  # the calls, or the error
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


def chat(client, request, limit, stream):
    request |= {"max_completion_tokens": limit, "parallel_tool_calls": False}
    if stream:
        # The SDK's stream helper raises on a cut-off reply, whose call is to be judged like any other.
        state = ChatCompletionStreamState()
        for last in client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(last)
        whole = state.current_completion_snapshot
    else:
        whole = last = client.chat.completions.create(**request)
    return [(call.function.name, call.function.arguments) for call in whole.choices[0].message.tool_calls or ()], last


def responses(client, request, limit, stream):
    request["tools"][0]["strict"] = False  # as on the other two APIs
    reply = client.responses.create(**request, max_output_tokens=limit, parallel_tool_calls=False, stream=stream)
    whole = [event.response for event in reply if hasattr(event, "response")][-1] if stream else reply
    return [(item.name, item.arguments) for item in whole.output if item.type == "function_call"], whole


def messages(client, request, limit, stream):
    request |= {"max_tokens": limit, "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    if stream:
        with client.messages.stream(**request) as events:
            last = [event for event in events if event.type == "message_delta"][-1]
            whole = events.get_final_message()
    else:
        whole = last = client.messages.create(**request)
    return [(block.name, json.dumps(block.input)) for block in whole.content if block.type == "tool_use"], last


APIS = {"chat": chat, "responses": responses, "messages": messages}


def client_for(api, url, key):
    if api == "messages":
        return anthropic.Anthropic(base_url=url.rstrip("/").removesuffix("/v1"), api_key=key, max_retries=0)
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def attempt(client, api, task, options):
    request = request_for(api, [{"role": "user", "content": task.says}], [task.tool]) | {"model": options.model}
    request["extra_body"] = {} if options.temperature is None else {"temperature": options.temperature}
    started = time.monotonic()
    try:
        calls, reply = APIS[api](client, request, options.max_tokens, options.stream)
    except (openai.APIError, anthropic.APIError) as error:
        return Attempt(ERROR, None, str(error), seconds=time.monotonic() - started)
    outcome = getattr(reply, "callmend", {}).get("outcome")
    return Attempt(ending(task, calls, outcome), outcome, calls, *_tokens(reply), time.monotonic() - started)


def _tokens(reply):
    """After a re-ask, `usage` has only the last input, and the `callmend` object has the totals."""
    counts = getattr(reply, "callmend", {}).get("usage") or (reply.usage.to_dict() if reply.usage else {})
    inputs = ("prompt_tokens", "input_tokens", "cache_read_input_tokens")
    outputs = ("completion_tokens", "output_tokens")
    return [sum(counts.get(name) or 0 for name in names) for names in (inputs, outputs)]


def ending(task, calls, outcome):
    if not calls:
        return REJECTED if outcome == "rejected" else TEXT
    if not all(_is_valid(task.tool, *call) for call in calls):
        return INVALID
    return RIGHT if [_folded(json.loads(arguments)) for _, arguments in calls] == [_folded(task.right)] else WRONG


def _is_valid(tool, name, arguments):
    validator = jsonschema.Draft202012Validator(tool["parameters"], format_checker=jsonschema.FormatChecker())
    try:
        return name == tool["name"] and validator.is_valid(json.loads(arguments))
    except ValueError:
        return False


def _folded(value):
    """Letter case makes no call wrong."""
    return json.loads(json.dumps(value).lower())
