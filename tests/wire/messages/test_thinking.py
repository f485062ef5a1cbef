"""The scripted model binds each signature to all that came before it, and refuses a history where one does not fit."""

import json

import pytest

from tests.support.native import BAD, GOOD, SLOPPY, message, tool_use, user
from tests.support.replies import Says, calls, messages
from tests.support.strictness import signature

CACHED = {"cache_control": {"type": "ephemeral"}}


def answered(got, **more):
    results = [{"type": "tool_result", "tool_use_id": got["content"][-1]["id"], "content": "done", **more}]
    return [{"role": "assistant", "content": got["content"]}, {"role": "user", "content": results}]


def test_thinking_arrives_whole_beside_a_repaired_call(proxy, model, create):
    thoughts = [
        {"type": "thinking", "thinking": 'I could write <tool_call>{"name": "book"}</tool_call>.', "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "c2VhbGVk"},
    ]
    call = tool_use("book", SLOPPY)
    model.play(message(*thoughts, call))
    assert create(proxy)["content"] == [*thoughts, call | {"input": GOOD}]


def test_signed_blocks_that_wait_behind_a_call_arrive_whole(proxy, model, create):
    blocks = [tool_use("book", GOOD), {"type": "thinking", "thinking": "And more.", "signature": "c2ln"}]
    model.play(message(*blocks))
    assert create(proxy)["content"] == blocks


def test_thinking_that_followed_a_re_ask_is_sent_back_behind_that_re_ask(proxy, model, create):
    model.play(calls("book", BAD, thinks="First."), calls("book", GOOD, thinks="Second."))
    create(proxy, [user(), *answered(create(proxy))])
    _, reask, later = (request.history for request in model.requests)
    assert later[:3] == reask
    assert [block["type"] for block in later[3]["content"]] == ["thinking", "tool_use"]


def test_cache_breakpoints_stay_where_the_client_put_them(proxy, model, create):
    model.play(calls("book", BAD, thinks="First."), calls("book", GOOD, thinks="Second."))
    question = {"role": "user", "content": [{"type": "text", "text": "Go ahead.", **CACHED}]}
    system = [{"type": "text", "text": "Be brief.", **CACHED}]
    got = create(proxy, [question], system=system)
    got["content"][-1] |= CACHED
    create(proxy, [user(), *answered(got, **CACHED)], system=system)
    _, reask, later = (request.json for request in model.requests)
    assert (reask["system"], reask["messages"][0]) == (system, question)
    assert ["cache_control" in json.dumps(turn) for turn in later["messages"]] == [False, False, False, True, True]


@pytest.mark.parametrize("merged", [False, True], ids=["apart", "merged"])
@pytest.mark.parametrize(
    "rest",
    [
        [Says("Done.")],
        [calls("book", GOOD, thinks="Third.")],
        [calls("book", BAD), calls("book", GOOD, thinks="Third.")],
    ],
    ids=["text", "call", "re-ask"],
)
def test_a_turn_that_pauses_after_a_re_ask_is_restored_with_its_continuation(proxy, model, create, rest, merged):
    def pausing(received):
        signed = signature(received.json, received.history, "Second.")
        return messages(Says("Searching.", thinks="Second."), signed) | {"stop_reason": "pause_turn"}

    model.play(calls("book", BAD, thinks="First."), pausing, *rest)
    paused = {"role": "assistant", "content": create(proxy)["content"]}
    got = create(proxy, [user(), paused])
    reply, following = (
        answered(got) if got["stop_reason"] == "tool_use" else [paused | {"content": got["content"]}, user()]
    )
    replies = [paused | {"content": paused["content"] + reply["content"]}] if merged else [paused, reply]
    create(proxy, [user(), *replies, following])
    before, later = (request.history for request in model.requests[-2:])
    assert later == [*before, reply, following]
