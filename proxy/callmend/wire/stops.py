"""Why a reply ended. One table serves every API, since gateways and LiteLLM pass on any provider's word."""

from collections.abc import Iterable
from typing import Literal

Stop = Literal["finished", "cut_off", "refused"]

_STOPS: dict[str, Stop] = {
    # A limit was reached.
    "length": "cut_off",
    "max_tokens": "cut_off",
    "max_output_tokens": "cut_off",
    "model_length": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "server_timeout": "cut_off",
    "timeout": "cut_off",
    # The server gave up.
    "abort": "cut_off",
    "cancelled": "cut_off",
    "error_limit": "cut_off",
    "insufficient_system_resource": "cut_off",
    "network_error": "cut_off",
    "repetition": "cut_off",
    "schema_enforcement_failed": "cut_off",
    # The model or a filter would not go on.
    "blocklist": "refused",
    "content_filter": "refused",
    "content_filtered": "refused",
    "error_toxic": "refused",
    "guardrail_intervened": "refused",
    "image_safety": "refused",
    "prohibited_content": "refused",
    "recitation": "refused",
    "refusal": "refused",
    "safety": "refused",
    "sensitive": "refused",
    "spii": "refused",
}


def stop_of(reasons: Iterable[str]) -> Stop:
    """The gravest of the reasons that a reply gives. A gateway's own reason may hide the provider's."""
    stops = {_STOPS.get(reason.lower()) for reason in reasons}
    if "refused" in stops:
        return "refused"
    if "cut_off" in stops:
        return "cut_off"
    return "finished"
