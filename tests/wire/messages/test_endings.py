"""How a Messages reply stops decides whether its calls can be trusted."""

import pytest

from tests.support.model import GAVE_UP, streamed
from tests.support.native import BOOK, GOOD, IN_TEXT, events_of, message, tool_use, user
from tests.support.replies import Says, messages_events

FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
SAID = {"type": "text", "text": "Here you are."}


@pytest.mark.parametrize(
    "stop", ["max_tokens", "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout"]
)
def test_the_calls_of_an_interrupted_reply_are_never_released(proxy, model, create, stop):
    model.play(message(tool_use("book", GOOD), tool_use("book", {"room": "1"}), stop=stop))
    got = create(proxy)
    assert (got["content"], got["stop_reason"]) == ([{"type": "text", "text": GAVE_UP}], "end_turn")
    assert [result["error"]["code"] for result in model.requests[1].results] == ["not_run", "invalid_call"]


def test_text_that_was_cut_off_passes_as_it_is(proxy, model, create):
    model.play(Says("Once upon a", cut_off=True))
    got = create(proxy)
    assert (got["content"][0]["text"], got["stop_reason"]) == ("Once upon a", "max_tokens")


def test_a_paused_turn_passes_even_where_a_call_is_forced(proxy, model, create):
    model.play(message(SAID, stop="pause_turn"))
    assert create(proxy, tool_choice={"type": "any"})["stop_reason"] == "pause_turn"


def test_the_stop_reason_says_whether_calls_remain(proxy, model, create):
    hosted = tool_use("web_search", {"query": "rooms"}) | {"type": "server_tool_use"}
    model.play(message({"type": "text", "text": IN_TEXT}, stop="stop_sequence", stop_sequence="END"), message(hosted))
    got = create(proxy)
    assert (got["stop_reason"], got.get("stop_sequence")) == ("tool_use", None)
    assert create(proxy)["stop_reason"] == "end_turn"


def leaving_out(number, whole):
    """The events of a message whose block `number` closes as incomplete, so that later ones move up."""
    for event in messages_events(whole):
        if event.get("index", 0) > number:
            yield event | {"index": event["index"] - 1}
        else:
            yield event | {"incomplete": True} if event == {"type": "content_block_stop", "index": number} else event


@pytest.mark.parametrize("create", [True], indirect=True)
@pytest.mark.parametrize(
    "dropped",
    [tool_use("book", {"room": "1"}), {"type": "text", "text": "I will"}, {"type": "text", "text": IN_TEXT[:20]}],
    ids=["call", "text", "markup"],
)
def test_a_block_that_a_fallback_model_replaces_is_left_out(proxy, model, create, dropped):
    call = tool_use("book", GOOD)
    model.play(streamed(leaving_out(0, message(dropped, FALLBACK, SAID, call))))
    assert create(proxy)["content"] == [FALLBACK, SAID, call]


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_was_left_out_of_the_content_is_withheld_and_asked_for_again(proxy, model, stream):
    left_out = {"type": "incomplete_tool_use", "tool_use_id": "toolu_1", "name": "book", "partial_json": '{"room": "un'}

    def cut(_):
        if stream:
            return streamed(leaving_out(0, message(tool_use("book", left_out["partial_json"]), stop="max_tokens")))
        return message(stop="max_tokens", incomplete_content=[left_out])

    model.play(otherwise=cut)
    body = {"messages": [user()], "tools": [{"name": "book", "input_schema": BOOK["parameters"]}], "stream": stream}
    answer = proxy.http.post("/v1/messages", json=body)
    assert (events_of(answer)[-1] if stream else answer.json())["callmend"]["outcome"] == "rejected"
    assert "tool_use" not in answer.text
    assert "cut off" in model.requests[1].results[0]["error"]["problems"][0]["got"]
