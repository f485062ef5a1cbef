"""What of a request reaches LiteLLM, which takes its own settings as arguments beside the model's parameters."""

from callmend.jsontext import JsonObject
from callmend.wire.errors import unsupported
from callmend.wire.shape import objects_in, string

# `metadata` is in none of them: LiteLLM reads settings from it.
_KNOWN = {
    "chat/completions": """messages tools tool_choice parallel_tool_calls functions function_call stream stream_options
        max_tokens max_completion_tokens n stop temperature top_p top_k seed presence_penalty frequency_penalty
        logit_bias logprobs top_logprobs response_format reasoning_effort thinking verbosity modalities audio prediction
        web_search_options user safety_identifier service_tier store prompt_cache_key prompt_cache_retention""",
    "responses": """input instructions tools tool_choice parallel_tool_calls max_tool_calls stream max_output_tokens
        temperature top_p top_logprobs text reasoning include truncation user safety_identifier service_tier store
        prompt_cache_key prompt_cache_retention""",
    "messages": """messages system tools tool_choice stream max_tokens stop_sequences temperature top_p top_k thinking
        output_config output_format cache_control service_tier""",
}
_REQUIRED = {"chat/completions": ["messages"], "responses": ["input"], "messages": ["messages", "max_tokens"]}
_RUN_BY_LITELLM = ("mcp", "file_search", "advisor")

ROUTES = _KNOWN.keys()


def parameters(route: str, request: JsonObject) -> JsonObject:
    """Raises ApiError."""
    for name in _REQUIRED[route]:
        if request.get(name) is None:
            raise unsupported(f"a request with no `{name}` through LiteLLM", "it cannot be translated")
    for holder in (request, *objects_in(request.get("input"))):
        for tool in objects_in(holder.get("tools")):
            if (kind := string(tool.get("type"))).startswith(_RUN_BY_LITELLM):
                raise unsupported(f"{kind[:80]!r} tools through LiteLLM", "it would run them itself, unchecked")
    return {name: request[name] for name in _KNOWN[route].split() if request.get(name) is not None}
