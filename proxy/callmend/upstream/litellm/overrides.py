"""Switches off what LiteLLM does unasked and has no setting for. A name that it no longer has stops the start-up."""

import logging
import os
import pkgutil
from typing import Any, NoReturn

import httpx
import litellm

from callmend.jsontext import JsonObject
from callmend.upstream.litellm.watch import watched_send

AS_WRITTEN = "callmend_as_written"  # holds the text of a call's arguments where LiteLLM needs an object


def apply() -> None:
    litellm.suppress_debug_info = True
    for name in ("LiteLLM", "LiteLLM Proxy", "LiteLLM Router"):
        logging.getLogger(name).disabled = "LITELLM_LOG" not in os.environ  # they quote requests and errors
    httpx.AsyncClient.send = watched_send  # type: ignore[method-assign,assignment]
    for name, replacement in _REPLACED.items():
        path, _, attribute = f"litellm.{name}".rpartition(".")
        owner = pkgutil.resolve_name(path)
        getattr(owner, attribute)
        setattr(owner, attribute, replacement)


def _as_written(arguments: str | None, **_: Any) -> JsonObject:
    return {AS_WRITTEN: arguments or ""}


def _lacks_its_end(stream: litellm.CustomStreamWrapper) -> bool:
    ended = stream.received_finish_reason or stream.intermittent_finish_reason or stream.received_any_finish_reason
    return not ended and bool(stream.uses_openai_chat_stream or stream.tool_call)


def _no_download(url: str, *_: Any, **__: Any) -> NoReturn:
    raise litellm.ImageFetchError("callmend downloads nothing that a request names. Send the file as a data: URL.")


_REPLACED: dict[str, Any] = {
    # It closes the brackets of a call that was cut off, and keeps the last of two equal keys.
    "llms.anthropic.messages.adapters.transformation.parse_tool_call_arguments": _as_written,
    # It makes `{}` of arguments that it cannot read.
    "llms.anthropic.messages.responses_adapters.transformation._tool_input": _as_written,
    # It unwraps `multi_tool_use.parallel`, and reads a call from text, and loses repeated keys there too.
    "llms.openai.chat.gpt_transformation.handle_invalid_parallel_tool_calls": lambda calls: calls,
    "litellm_core_utils.llm_response_utils.convert_dict_to_response.handle_invalid_parallel_tool_calls": lambda c: c,
    "OpenAIGPTConfig._check_and_fix_if_content_is_tool_call": lambda *_: None,
    # For most providers, it makes up the end of a stream that stopped among its calls.
    "CustomStreamWrapper._should_fail_on_clean_eof": _lacks_its_end,
    # It downloads images and files for providers that do not.
    "litellm_core_utils.url_utils.validate_url": _no_download,
}
