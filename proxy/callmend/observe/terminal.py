"""Text from models and users, made safe to show in a terminal or a log."""

import json
import re
from collections.abc import Callable

from callmend.jsontext import Json, dumps

# Fillers, variation selectors and blank Braille: Python calls them printable, and a screen shows nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
# The selector and the joiner that are part of an emoji's picture, as in a red heart or a family, hide nothing.
_PICTURE = r"[©®‼⁉™ℹ\u2190-\u27ff\u2900-\u2bff〰〽㊗㊙\U0001f000-\U0001faff]"
_IN_EMOJI = re.compile(
    rf"(?<={_PICTURE})\ufe0f|(?<=[#*0-9])\ufe0f(?=\u20e3)|(?:(?<={_PICTURE})|(?<={_PICTURE}\ufe0f))\u200d(?={_PICTURE})"
)


def printable(text: str, width: int | None = None) -> str:
    """One line, with control and invisible characters spelt out as escapes, cut to `width` characters if given."""
    shown = _spelt(text if width is None else text[: width + 1], ascii)
    if width is None or len(shown) <= width:
        return shown
    return shown[: width - 1] + "…"


def printable_json(value: Json) -> str:
    """One line of JSON. It parses to the same value, with control and invisible characters as JSON escapes."""
    return _spelt(dumps(value).decode(), json.dumps)


def _spelt(text: str, quoted: Callable[[str], str]) -> str:
    if _is_seen(text):
        return text
    in_emoji = {found.start() for found in _IN_EMOJI.finditer(text)}
    return "".join(char if _is_seen(char) or at in in_emoji else quoted(char)[1:-1] for at, char in enumerate(text))


def _is_seen(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))
