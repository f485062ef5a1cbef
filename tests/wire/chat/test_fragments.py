"""The ways in which servers split a streamed call."""

import json
import random
from itertools import pairwise

import pytest

from callmend.wire.chat.assembly import Calls
from tests.support.chat import BAD, PLAIN, ROOM_1, ROOM_2, STREAM, call, choice, chunk, part, stream_of, whole

ONE, TWO = [("book", ROOM_1)], [("book", ROOM_1), ("book", ROOM_2)]
START, END_1, END_2 = '{"room": ', '"1"}', '"2"}'

ROWS = {
    "interleaved calls": (
        [
            part("book", START, index=0, id="a"),
            part("book", START, index=1, id="b"),
            part(None, END_1, index=0),
            part(None, END_2, index=1),
        ],
        TWO,
    ),
    "missing index, matched by id": (
        [
            part("book", START, id="a"),
            part("book", START, id="b"),
            part(None, END_1, id="a"),
            part(None, END_2, id="b"),
        ],
        TWO,
    ),
    "missing index, latest call": (
        [part("book", START, id="a"), part(None, END_1), part("book", START, id="b"), part(None, END_2)],
        TWO,
    ),
    "reused index": ([part("book", ROOM_1, index=0, id="a"), part("book", ROOM_2, index=0, id="b")], TWO),
    "reused index, no ids": (
        [part("book", ROOM_1, index=0), part("book", START, index=0), part(None, END_2, index=0)],
        TWO,
    ),
    "reused index and id": (
        [part("book", ROOM_1, index=0, id="a"), part("status", "{}", index=0, id="a")],
        [*ONE, ("status", "{}")],
    ),
    "reused id": ([part("book", ROOM_1, index=0, id="a"), part("book", ROOM_2, index=1, id="a")], TWO),
    "gaps in the indexes": ([part("book", ROOM_1, index=1, id="a"), part("book", ROOM_2, index=5, id="b")], TWO),
    "an index for each fragment": ([part("book", START, index=0, id="a"), part(None, END_1, index=1)], ONE),
    "changing id": (
        [part("book", "", index=0, id="a"), part(None, START, index=0, id="b"), part(None, END_1, index=0, id="c")],
        ONE,
    ),
    "empty ids": ([part("book", ROOM_1, index=0, id=""), part("book", ROOM_2, index=1, id="")], TWO),
    "repeated name": (
        [part("book", START, index=0, id="a"), part("book", END_1, index=0), part("book", "", index=0)],
        ONE,
    ),
    "repeated name, braces in a string": (
        [part("book", piece, index=0) for piece in ('{"room": "\\', '"}', "{", '"}')],
        [("book", '{"room": "\\"}{"}')],
    ),
    "split name": ([part("bo", index=0, id="a"), part("ok", index=0), part(None, ROOM_1, index=0)], ONE),
    "cumulative arguments": ([part("book", "{", index=0, id="a"), part(None, START), part(None, ROOM_1)], ONE),
    "arguments that only look cumulative": (
        [part("status", '{"a": ', index=0, id="a"), part(None, '{"a": 1}'), part(None, "}")],
        [("status", '{"a": {"a": 1}}')],
    ),
    "a placeholder first": ([part("book", "{}", index=0, id="a"), part(None, START), part(None, END_1)], ONE),
    "arguments as an object": ([part("book", {"room": "1"}, index=0, id="a")], [("book", '{"room":"1"}')]),
    "the whole message in a chunk": ([chunk(message=choice(call("book", ROOM_1))["message"])], ONE),
}


@pytest.mark.parametrize("name", ROWS)
def test_calls_are_put_together(ask, name):
    chunks, expected = ROWS[name]
    got = ask(STREAM, stream_of(*chunks))
    assert (got.calls, got.finish, len(got.asked)) == (expected, "tool_calls", 1)
    natives = got.message["tool_calls"]
    assert [native["index"] for native in natives] == list(range(len(expected)))
    assert len({native["id"] for native in natives} - {""}) == len(expected)


def test_a_message_in_a_chunk_carries_no_unchecked_call(ask):
    repeated = chunk(finish="tool_calls", message=choice(call("book", BAD))["message"])
    assert b"nights" not in ask(STREAM, stream_of(repeated)).body


def test_arguments_sent_as_an_object_keep_every_digit(ask):
    got = ask(PLAIN, whole(choice(call("book", {"room": "1", "nights": 2**70 + 1}))))
    assert got.calls == [("book", f'{{"room":"1","nights":{2**70 + 1}}}')]


def test_calls_with_no_id_and_one_index_are_told_apart_wherever_they_are_split():
    rng = random.Random(1)
    for _ in range(300):
        texts = [json.dumps({"a": "".join(rng.choices('{}"\\ x', k=8)), "b": {"c": n}}) for n in range(3)]
        calls = Calls()
        for text in texts:
            cuts = [0, *sorted(rng.sample(range(1, len(text)), 10)), None]
            for start, end in pairwise(cuts):
                calls.add({"index": 0, "function": {"name": "f", "arguments": text[start:end]}})
        assert [native["function"]["arguments"] for native in calls.natives()] == texts
