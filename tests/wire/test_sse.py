import pytest

from callmend.wire.sse import Decoder, frame

ROWS = {
    "plain": (b"data: 1\n\ndata: 2\n\n", [(b"", b"1"), (b"", b"2")]),
    "no space": (b"event:a\ndata:1\n\n", [(b"a", b"1")]),
    "CRLF": (b"event: a\r\ndata: 1\r\n\r\ndata: 2\r\n\r\n", [(b"a", b"1"), (b"", b"2")]),
    "CR": (b"data: 1\r\rdata: 2\r\r", [(b"", b"1"), (b"", b"2")]),
    "several lines": (b"data: [1,\r\ndata: 2]\r\n\r\n", [(b"", b"[1, 2]")]),
    "comments and other fields": (b": data: 0\n\nid: 7\nretry: 1\ndata: 1\n\n", [(b"", b"1")]),
    "a name with no data": (b"event: a\n\ndata: 1\n\n", [(b"", b"1")]),
    "a byte order mark": (b"\xef\xbb\xbfdata: 1\n\n\xef\xbb\xbfdata: 2\n\n", [(b"", b"1")]),
    "no last blank line": (b"data: 1\n\ndata: 2", [(b"", b"1"), (b"", b"2")]),
    "Unicode line breaks": ('data: "a\u2028b\x85c"\n\n'.encode(), [(b"", '"a\u2028b\x85c"'.encode())]),
}


def decoded(pieces):
    decoder = Decoder()
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.finish()


@pytest.mark.parametrize("name", ROWS)
def test_events_are_the_same_wherever_the_bytes_are_split(name):
    data, events = ROWS[name]
    for first in range(len(data)):
        for second in range(first, len(data)):
            assert decoded([data[:first], data[first:second], data[second:]]) == events


def test_an_event_is_given_as_soon_as_it_is_whole():
    assert Decoder().feed(b"data: 1\n\ndata: 2") == [(b"", b"1")]


def test_text_in_a_frame_cannot_end_it():
    assert decoded([frame({"text": "\n\ndata: 1\r\r"}, "a")]) == [(b"a", b'{"text":"\\n\\ndata: 1\\r\\r"}')]
