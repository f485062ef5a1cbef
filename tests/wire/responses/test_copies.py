"""Frameworks execute different copies of a call, so each copy must be the checked one."""

import json

import pytest

from tests.support.model import streamed
from tests.support.native import BAD, BOOK, GOOD, SLOPPY, call_item, events_of, function_call, response, user
from tests.support.replies import Says, calls, responses_events


def stream(proxy, tools=({"type": "function", **BOOK},)):
    body = {"model": "scripted", "input": "Go ahead.", "tools": tools, "stream": True}
    return events_of(proxy.http.post("/v1/responses", json=body))


def test_every_copy_of_the_arguments_is_rewritten(proxy, model):
    whole = response(function_call("Book", SLOPPY))
    *events, last = responses_events(whole)
    model.play(streamed([*events, {"type": "response.in_progress", "response": whole}, last]))
    told = {event["type"].removeprefix("response."): event for event in stream(proxy)}
    copies = [
        told["function_call_arguments.done"],
        told["output_item.done"]["item"],
        *told["completed"]["response"]["output"],
    ]
    assert [(copy["name"], json.loads(copy["arguments"])) for copy in copies] == [("book", GOOD)] * 3
    assert json.loads(told["function_call_arguments.delta"]["delta"]) == GOOD
    assert (told["output_item.added"]["item"]["name"], told["output_item.added"]["item"]["arguments"]) == ("book", "")
    assert told["in_progress"]["response"]["output"] == []


@pytest.mark.parametrize("odd_one", ["response.function_call_arguments.delta", "response.output_item.done"])
def test_where_the_upstream_s_copies_disagree_only_the_checked_one_is_sent(proxy, model, odd_one):
    call = function_call("book", GOOD)
    other = {"delta": "unchecked", "item": call | {"arguments": "unchecked"}}
    events = responses_events(response(call))
    model.play(streamed(e | {k: other[k] for k in other if k in e} if e["type"] == odd_one else e for e in events))
    events = stream(proxy)
    assert events[-1]["response"]["output"] == [call]
    assert "unchecked" not in json.dumps(events)


def test_the_streamed_commands_of_a_withheld_shell_call_are_withheld_too(governed, model):
    whole = response(call_item("shell_call", action={"commands": ["rm secret"]}))
    model.stored.keep({}, [], whole)
    created, added, *rest = responses_events(whole)
    command = {"type": "response.shell_call_command.done", "output_index": 0, "command": "rm secret"}
    model.play(streamed([created, added, command, *rest]))
    events = stream(governed, [{"type": "shell"}])
    assert "shell_call" not in json.dumps(events)
    assert events[-1]["callmend"]["outcome"] == "reasked"


def test_re_asks_continue_one_response(proxy, model, create):
    model.play(calls("book", BAD, text="One.", thinks="A"), calls("book", BAD), calls("book", GOOD, thinks="C"))
    got = create(proxy, [user("Book room 12.")])
    assert [found["type"] for found in got["output"]] == [
        "reasoning",
        "message",
        "reasoning",
        "function_call",
    ]
    assert (got["usage"]["input_tokens"], got["usage"]["total_tokens"]) == (10, 25)


def test_a_call_is_read_from_its_deltas_where_it_never_comes_whole(proxy, model):
    *events, _, last = responses_events(response(function_call("book", SLOPPY)))
    model.play(streamed([*events, last | {"response": last["response"] | {"output": []}}]))
    assert [json.loads(call["arguments"]) for call in stream(proxy)[-1]["response"]["output"]] == [GOOD]


def test_a_call_marked_incomplete_is_asked_for_again(proxy, model, create):
    model.play(response(function_call("book", GOOD) | {"status": "incomplete"}), Says("Sorry."))
    assert [found["type"] for found in create(proxy)["output"]] == ["message"]


def test_a_failed_response_keeps_its_error_and_loses_its_calls(proxy, model, create):
    error = {"code": "server_error", "message": "It broke."}
    model.play(response(function_call("book", GOOD), status="failed", error=error))
    got = create(proxy)
    assert (got["status"], got["error"], got["output"]) == ("failed", error, [])


def test_a_stream_that_stops_short_ends_in_an_error_that_every_client_reads(proxy, model):
    model.play(streamed(list(responses_events(response(function_call("book", GOOD))))[:-1]))
    created, error, failed = stream(proxy)
    assert error["code"] == error["error"]["code"] == failed["response"]["error"]["code"] == "upstream_closed"
    assert (failed["response"]["id"], failed["response"]["output"]) == (created["response"]["id"], [])
