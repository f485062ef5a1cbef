import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callmend.observe.terminal import printable, printable_json


@pytest.mark.parametrize(
    ("text", "width", "shown"),
    [
        ("订单 café [b]", None, "订单 café [b]"),
        ("a\x1b[2J\r\n\x9b\u202e\ud83d", None, r"a\x1b[2J\r\n\x9b\u202e\ud83d"),
        ("❤\ufe0f 👩\u200d💻 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3", None, "❤\ufe0f 👩\u200d💻 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3"),
        ("a\ufe0f b\u200dc 😀\u200d 😀\ufe01", None, r"a\ufe0f b\u200dc 😀\u200d 😀\ufe01"),
        ("abcd", 4, "abcd"),
        ("abcde", 4, "abc…"),
        ("\n\n\n", 5, r"\n\n…"),
    ],
)
def test_printable(text, width, shown):
    assert printable(text, width) == shown


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_printable_json_keeps_the_value(text):
    line = printable_json({text: [text]})
    assert line.replace("\u200d", "").isprintable()
    assert json.loads(line) == {text: [text]}
