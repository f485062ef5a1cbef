"""What a request may ask of the reply: several choices, the legacy form, custom tools and `tool_choice`."""

import json

import openai
import pytest

from tests.support.chat import (
    BAD,
    PLAIN,
    REQUEST,
    ROOM_1,
    ROOM_2,
    STREAM,
    TOOLS,
    call,
    calls_in,
    choice,
    chunk,
    part,
    stream_of,
    whole,
)
from tests.support.model import GAVE_UP, streamed
from tests.support.replies import Says, calls

BOOK, STATUS = calls("book", ROOM_1), calls("status", "{}")
NAMED = {"type": "function", "function": {"name": "book"}}
PATCH = {"type": "custom", "custom": {"name": "patch"}}


def allowed(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}


def test_each_choice_is_checked_and_only_a_failed_one_is_asked_again(proxy, model, route):
    texts = ['{"room": 1}', BAD, ROOM_1]
    model.play(whole(*(choice(call("book", text), index=n) for n, text in enumerate(texts))), calls("book", ROOM_2))
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="test-key", max_retries=0) as client:
        if route.stream:
            with client.chat.completions.stream(**REQUEST, n=3, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot.to_dict()
        else:
            reply = client.chat.completions.create(**REQUEST, n=3).to_dict()
    rooms = [(c["index"], json.loads(text)["room"]) for c in reply["choices"] for _, text in calls_in(c["message"])]
    assert (rooms, reply["usage"]["total_tokens"]) == ([(0, "1"), (1, "2"), (2, "1")], 20)
    assert [request.json.get("n") for request in model.requests] == [3, None]


def test_interleaved_choices_stay_apart(ask):
    def fragment(index, name, text):
        return chunk(part(name, text, index=0, id="a")["choices"][0]["delta"], index=index)

    chunks = [chunk({"role": "assistant", "content": word}, index=n) for n, word in enumerate(("One.", "Two."))]
    chunks += [fragment(1, "book", ROOM_2[:5]), fragment(0, "book", BAD[:5])]
    chunks += [fragment(1, None, ROOM_2[5:]), fragment(0, None, BAD[5:])]
    chunks += [chunk(finish="tool_calls", index=n) for n in (1, 0)]
    got = ask(STREAM, streamed([*chunks, "[DONE]"]), calls("book", ROOM_1, text="Again."), n=2)
    assert [(c["message"]["content"], calls_in(c["message"])) for c in got.whole["choices"]] == [
        ("One.", [("book", ROOM_1)]),
        ("Two.", [("book", ROOM_2)]),
    ]


def test_one_choice_can_be_rejected_beside_one_that_passes(ask, route):
    first = whole(choice(call("book", ROOM_1)), choice(call("book", BAD), index=1))
    got = ask(route, first, *[calls("book", BAD)] * 2, n=2)
    assert [(calls_in(c["message"]), c["finish_reason"]) for c in got.whole["choices"]] == [
        ([("book", ROOM_1)], "tool_calls"),
        ([], "stop"),
    ]


def test_choices_out_of_order_keep_their_indexes(ask):
    got = ask(
        PLAIN, whole(choice(call("book", BAD), index=1), choice(call("book", ROOM_1))), calls("book", ROOM_2), n=2
    )
    assert {c["index"]: calls_in(c["message"])[0][1] for c in got.whole["choices"]} == {0: ROOM_1, 1: ROOM_2}


def test_the_tokens_of_all_choices_are_not_taken_for_one_that_was_cut_off(ask, route):
    got = ask(route, whole(choice(call("book", ROOM_1)), choice(call("book", ROOM_2), index=1)), n=2, max_tokens=4)
    assert (got.report, len(got.asked)) == (None, 1)


def test_a_choice_that_nobody_asked_for_is_checked_too(ask, route):
    assert (
        b"nights"
        not in ask(route, whole(choice(content="Hello.", finish="stop"), choice(call("book", BAD), index=1))).body
    )


def legacy(route, arguments):
    if route.stream:
        deltas = [{"name": "book", "arguments": ""}, {"arguments": arguments[:4]}, {"arguments": arguments[4:]}]
        return stream_of(*(chunk({"function_call": delta}) for delta in deltas), finish="function_call")
    return whole(choice(function_call={"name": "book", "arguments": arguments}, finish="function_call"))


def test_a_legacy_call_is_re_asked_and_repaired_in_its_own_form(ask, route):
    got = ask(route, legacy(route, BAD), legacy(route, '{"room": 1}'), tools=None, functions=TOOLS)
    assert (json.loads(got.message["function_call"]["arguments"]), got.finish) == ({"room": "1"}, "function_call")
    said, result = got.added
    assert (said["function_call"]["name"], result["role"], result["name"]) == ("book", "function", "book")
    assert not got.message.get("tool_calls")


def test_a_legacy_call_is_checked_where_the_request_has_tools(ask, route):
    got = ask(route, legacy(route, BAD), legacy(route, ROOM_1))
    assert (got.calls, got.message.get("function_call")) == ([("book", ROOM_1)], None)


def test_a_legacy_call_beside_others_is_not_delivered(ask):
    both = choice(call("book", ROOM_1), function_call={"name": "book", "arguments": BAD})
    assert b"nights" not in ask(PLAIN, whole(both)).body


def test_the_legacy_form_takes_one_call_and_can_name_it(ask, route):
    two = Says(calls=[("book", ROOM_1), ("book", ROOM_2)])
    got = ask(route, two, STATUS, legacy(route, ROOM_1), tools=None, functions=TOOLS, function_call={"name": "book"})
    assert [reask["reason"] for reask in got.report["reasks"]] == ["parallel_calls", "parallel_calls", "tool_choice"]
    assert got.message["function_call"]["arguments"] == ROOM_1


def test_a_custom_call_keeps_its_text_and_must_name_an_offered_tool(ask, route):
    text = "{'not': JSON,\n  at all"

    def custom(name):
        native = {"id": "a", "type": "custom", "custom": {"name": name, "input": text[:5]}}
        if route.stream:
            rest = {"index": 0, "custom": {"input": text[5:]}}
            return stream_of(chunk({"tool_calls": [native | {"index": 0}]}), chunk({"tool_calls": [rest]}))
        return whole(choice(native | {"custom": {"name": name, "input": text}}))

    got = ask(route, custom("shell"), custom("patch"), tools=[PATCH], tool_choice=PATCH)
    assert [(c["type"], c["custom"]) for c in got.message["tool_calls"]] == [
        ("custom", {"name": "patch", "input": text})
    ]
    assert got.added[0]["tool_calls"][0]["custom"] == {"name": "shell", "input": text}


@pytest.mark.parametrize(
    ("terms", "first", "reason"),
    [
        ({"tool_choice": NAMED}, STATUS, "tool_choice"),
        ({"tool_choice": NAMED}, Says("No."), "no_call"),
        ({"tool_choice": "required"}, Says("No."), "no_call"),
        ({"tool_choice": allowed("auto")}, STATUS, "tool_choice"),
        ({"tool_choice": allowed("required")}, Says("No."), "no_call"),
        ({"parallel_tool_calls": False}, Says(calls=[("book", ROOM_2), ("status", "{}")]), "parallel_calls"),
        ({"parallel_tool_calls": False}, calls("book", ROOM_2 + ROOM_1), "parallel_calls"),
    ],
)
def test_a_reply_that_breaks_the_requests_terms_is_sent_back(ask, route, terms, first, reason):
    got = ask(route, first, BOOK, **terms)
    assert (got.calls, {reask["reason"] for reask in got.report["reasks"]}) == ([("book", ROOM_1)], {reason})
    assert terms.items() <= got.asked[1].items()


@pytest.mark.parametrize("terms", [{"tool_choice": "none"}, {"tools": None}])
def test_no_call_is_delivered_where_none_may_be_made(ask, route, terms):
    got = ask(route, BOOK, **terms)
    assert (got.calls, got.message["content"]) == ([], GAVE_UP)


@pytest.mark.parametrize("terms", [{"tool_choice": "none"}, {"response_format": {"type": "json_object"}}])
def test_text_that_looks_like_a_call_stays_text_where_text_was_asked_for(ask, route, terms):
    text = f'{{"name": "book", "arguments": {ROOM_1}}}'
    got = ask(route, Says(text), **terms)
    assert (got.calls, got.message["content"]) == ([], text)


def test_allowed_tools_need_not_be_called(ask, route):
    assert ask(route, Says("Hello."), tool_choice=allowed("auto")).report is None


def test_a_refusal_answers_a_forced_call(ask):
    got = ask(PLAIN, whole(choice(refusal="I cannot.", finish="stop")), tool_choice="required")
    assert (got.message["refusal"], len(got.asked)) == ("I cannot.", 1)


def test_json_output_has_no_text_of_an_earlier_attempt_before_it(ask):
    got = ask(PLAIN, calls("book", BAD, text="First."), Says("{}"), response_format={"type": "json_object"})
    assert got.message["content"] == "{}"


@pytest.mark.parametrize("terms", [{"tool_choice": NAMED}, {"response_format": {"type": "json_object"}}])
def test_a_final_rejection_is_an_error_where_text_would_be_taken_for_data(ask, route, terms):
    got = ask(route, *[calls("book", BAD)] * 3, **terms)
    assert (got.error["code"], got.report["outcome"]) == ("tool_call_rejected", "rejected")
    assert got.status == (200 if route.stream else 422)


@pytest.mark.parametrize("index", [-1, 128, "0"])
def test_a_choice_with_an_impossible_index_is_an_error(ask, index):
    assert ask(STREAM, stream_of(chunk({"content": "Hello."}, index=index))).error["code"] == "bad_upstream_response"


def test_a_re_ask_that_gets_several_choices_is_an_error(ask, route):
    got = ask(route, calls("book", BAD), whole(choice(call("book", ROOM_1)), choice(call("book", ROOM_2), index=1)))
    assert (got.error["code"], b"book" in got.body) == ("bad_upstream_response", False)
