"""The history of a re-ask suits real servers. `ask` itself refuses unanswered calls and a wrong order of roles."""

import json
import re

from tests.support.chat import BAD, REQUEST, ROOM_1, STREAM, call, choice, chunk, part, stream_of, whole
from tests.support.replies import Says, calls

SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}


def in_text(arguments):
    return Says(f'<tool_call>{{"name": "book", "arguments": {arguments}}}</tool_call>')


def told(message):
    return json.loads(message["content"])["error"]


def test_the_model_is_told_the_path_what_was_expected_and_what_came(ask, route):
    error = told(ask(route, calls("book", {"room": "1", "nights": "many"})).added[1])
    [problem] = error["problems"]
    assert (problem["path"], "integer" in problem["expected"], "many" in problem["got"]) == ("nights", True, True)
    assert "ask the user" in error["message"]


def test_broken_arguments_are_replayed_as_an_object_and_quoted_in_the_result(ask, route):
    said, result = ask(route, calls("book", '{"room": "Sui')).added
    assert said["tool_calls"][0]["function"]["arguments"] == "{}"
    assert '{"room": "Sui' in told(result)["message"]


def test_every_call_is_answered_under_the_servers_own_id_and_no_user_message_follows(ask, route):
    ids = ["functions.status:0", "functions.book:1"]
    said, *results = ask(route, whole(choice(call("status", "{}", ids[0]), call("book", BAD, ids[1])))).added
    assert [native["id"] for native in said["tool_calls"]] == ids
    assert [(r["tool_call_id"], told(r)["code"]) for r in results] == [(ids[0], "not_run"), (ids[1], "invalid_call")]


def test_a_minted_id_has_the_shape_that_mistral_takes(ask, route):
    got = ask(route, in_text(BAD), whole(choice(call("book", ROOM_1, ""))))
    for message in (got.added[0], got.message):
        assert re.fullmatch("[A-Za-z0-9]{9}", message["tool_calls"][0]["id"])


def test_a_minted_id_for_kimi_names_the_tool_and_counts_the_calls(ask, route):
    earlier = choice(call("status", "{}", "functions.status:0"))["message"]
    history = [
        *REQUEST["messages"],
        earlier,
        {"role": "tool", "tool_call_id": "functions.status:0", "content": "Open."},
    ]
    got = ask(route, in_text(BAD), in_text(ROOM_1), model="moonshotai/Kimi-K2", messages=history)
    assert got.added[2]["tool_calls"][0]["id"] == "functions.book:1"
    assert got.message["tool_calls"][0]["id"] == "functions.book:2"


def test_a_signature_stays_on_replayed_and_repaired_calls(ask, route):
    got = ask(route, *(whole(choice(call("book", text, extra_content=SIGNED))) for text in (BAD, '{"room": 1}')))
    assert [m["tool_calls"][0]["extra_content"] for m in (got.added[0], got.message)] == [SIGNED, SIGNED]


def test_a_signature_may_come_in_a_delta_of_its_own(ask):
    got = ask(STREAM, stream_of(part("book", ROOM_1, id="a"), chunk({"tool_calls": [{"extra_content": SIGNED}]})))
    assert [native["extra_content"] for native in got.message["tool_calls"]] == [SIGNED]


def test_only_gemini_gets_the_placeholder_on_a_call_that_it_never_signed(ask, route):
    placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    for model, expected in (("gemini-3-pro", placeholder), ("qwen3", None)):
        got = ask(route, in_text(BAD), in_text(ROOM_1), model=model)
        assert [m["tool_calls"][0].get("extra_content") for m in (got.added[0], got.message)] == [expected] * 2


def test_reasoning_is_echoed_as_it_came(ask, route):
    assert ask(route, calls("book", BAD, thinks="Let me think it over.")).added[0]["reasoning_content"] == (
        "Let me think it over."
    )


def test_nothing_is_added_to_what_the_server_sent_and_what_is_only_output_is_left_out(ask):
    thinking = [chunk({"reasoning": word, "channel": "analysis"}) for word in ("Let me ", "think.")]
    said = ask(STREAM, stream_of(*thinking, part("book", BAD, id="a"))).added[0]
    assert (said.keys(), said["reasoning"]) == ({"role", "content", "reasoning", "tool_calls"}, "Let me think.")


def test_streamed_reasoning_details_are_replayed_as_whole_blocks(ask):
    pieces = [{"text": "Let me "}, {"text": "think."}, {"text": "", "signature": "c2ln"}]
    chunks = [chunk({"reasoning_details": [{"type": "reasoning.text", "index": 0, **piece}]}) for piece in pieces]
    said = ask(STREAM, stream_of(*chunks, part("book", BAD, id="a"))).added[0]
    assert said["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me think.", "signature": "c2ln"}
    ]


def test_a_reminder_after_an_empty_reply_joins_the_tools_message(ask, route):
    result = {"role": "tool", "tool_call_id": "call_1", "content": "Open."}
    history = [*REQUEST["messages"], choice(call("status", "{}"))["message"], result]
    got = ask(route, Says(""), calls("book", ROOM_1), messages=history, tool_choice="required")
    *before, last = got.asked[1]["messages"]
    assert (got.calls, before, last["role"]) == ([("book", ROOM_1)], history[:-1], "tool")
    assert last["content"].startswith("Open.\n\n")
