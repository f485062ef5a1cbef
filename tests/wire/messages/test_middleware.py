"""The official SDK's fallback and resume middleware give the same result through callmend as they do directly."""

import anthropic
import pytest
from anthropic.lib.middleware import BetaAutoResumeMiddleware, BetaFallbackState, BetaRefusalFallbackMiddleware

from tests.support.model import streamed
from tests.support.native import BAD, BOOK, GOOD, message, tool_use, user
from tests.support.replies import messages_events

TOOLS = [{"name": "book", "input_schema": BOOK["parameters"]}]
RESUMABLE = {"type": "max_tokens", "resumption": {"type": "available", "token": "resume-1"}}
REFUSAL = {"type": "refusal", "fallback_credit_token": "credit-1", "fallback_has_prefill_claim": False}

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])


def text(words):
    return {"type": "text", "text": words}


def reply(*content, stop="end_turn", details=None, incomplete=False, replayed=0):
    """With `incomplete`, it stops in its last block. `replayed` deltas at its start repeat the reply before."""

    def events():
        deltas = 0
        for event in messages_events(message(*content, stop=stop)):
            if event["type"] == "message_delta":
                event["delta"]["stop_details"] = details
            elif event["type"] == "content_block_stop":
                event["incomplete"] = incomplete and event["index"] == len(content) - 1
            elif event["type"] == "content_block_delta":
                deltas += 1
                event["replayed"] = deltas <= replayed
            yield event

    def answer(received):
        if received.json.get("stream"):
            return streamed(events())
        if not incomplete:
            return message(*content, stop=stop, stop_details=details)
        last = content[-1]
        left_out = last | {"type": f"incomplete_{last['type']}", "tool_use_id": last.get("id"), "partial_json": "{"}
        return message(*content[:-1], stop=stop, stop_details=details, incomplete_content=[left_out])

    return answer


def turn(url, model, stream, middleware, *replies):
    """What the client ends up with, and what the model was sent."""
    model.play(*replies)
    request = {"model": "scripted", "max_tokens": 512, "messages": [user()], "tools": TOOLS}
    with anthropic.Anthropic(base_url=url, api_key="test-key", middleware=[middleware]) as client, BetaFallbackState():
        if stream:
            with client.beta.messages.stream(**request) as events:
                got = events.get_final_message()
        else:
            got = client.beta.messages.create(**request)
    blocks = [getattr(block, "text", None) or getattr(block, "input", block.type) for block in got.content]
    return (blocks, got.stop_reason), [each.json for each in model.requests]


def both_ways(proxy, model, *how):
    through = turn(proxy.url, model, *how)
    assert through == turn(model.url.removesuffix("/v1"), model, *how)
    return through[0]


def test_a_call_that_was_cut_off_is_resumed(proxy, model, stream):
    call = tool_use("book", GOOD)
    cut = reply(text("Booking."), call | {"input": '{"room"'}, stop="max_tokens", details=RESUMABLE, incomplete=True)
    rest = reply(call, stop="tool_use", replayed=1)
    got = both_ways(proxy, model, stream, BetaAutoResumeMiddleware(max_resumes=2), cut, rest)
    assert got == (["Booking.", GOOD], "tool_use")


def test_text_that_was_cut_off_is_resumed_without_a_repeat(proxy, model, stream):
    start, whole = "If one <tool_c", "If one <tool_cost is low, book."  # it stops in what could be a call's markup
    cut = reply(text(start), stop="max_tokens", details=RESUMABLE, incomplete=True)
    got = both_ways(proxy, model, stream, BetaAutoResumeMiddleware(max_resumes=2), cut, reply(text(whole), replayed=2))
    assert got == ([whole], "end_turn")


def test_a_refusal_in_mid_call_falls_back(proxy, model, stream):
    refused = reply(text("Let me."), tool_use("book", '{"room"'), stop="refusal", details=REFUSAL)
    middleware = BetaRefusalFallbackMiddleware([{"model": "other"}])
    (blocks, stop), sent = turn(proxy.url, model, stream, middleware, refused, reply(tool_use("book", GOOD)))
    assert (blocks[-1], stop) == (GOOD, "tool_use")
    assert sent == turn(model.url.removesuffix("/v1"), model, stream, middleware, refused, reply(text("Hi.")))[1]
    assert (sent[1]["model"], sent[1]["fallback_credit_token"]["token"]) == ("other", "credit-1")


def test_a_token_is_not_sent_again_with_a_re_ask(proxy, model, stream):
    calls = [reply(tool_use("book", arguments), stop="tool_use") for arguments in (BAD, GOOD)]
    cut = reply(text("Booking."), stop="max_tokens", details=RESUMABLE)
    _, sent = turn(proxy.url, model, stream, BetaAutoResumeMiddleware(max_resumes=2), cut, *calls)
    assert [each["resumption"].get("token") for each in sent] == [None, "resume-1", None]
    refused = reply(stop="refusal", details=REFUSAL)
    _, sent = turn(proxy.url, model, stream, BetaRefusalFallbackMiddleware([{"model": "other"}]), refused, *calls)
    assert ["fallback_credit_token" in each for each in sent] == [False, True, False]


def test_the_client_gets_no_token_for_a_request_that_it_never_made(proxy, model, stream):
    cut_off = reply(text("Sorry"), stop="max_tokens", details=RESUMABLE)
    replies = reply(tool_use("book", BAD), stop="tool_use"), reply(text("Sorry"), stop="end_turn"), cut_off
    got, sent = turn(proxy.url, model, stream, BetaAutoResumeMiddleware(max_resumes=2), *replies)
    assert (got, len(sent)) == ((["Sorry"], "max_tokens"), 3)
