"""Text from models and users, made safe to show in a terminal or a log."""

import json
import re

from callmend.jsontext import Json, dumps

# Fillers, variation selectors and blank Braille: Python calls them printable, and a screen shows nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def printable(text: str, width: int | None = None) -> str:
    """One line, with control and invisible characters spelt out as escapes, cut to `width` characters if given."""
    shown = text if width is None else text[: width + 1]
    if not _is_seen(shown):
        shown = "".join(char if _is_seen(char) else ascii(char)[1:-1] for char in shown)
    return shown if width is None or len(shown) <= width else shown[: width - 1] + "…"


def printable_json(value: Json) -> str:
    """One line of JSON. It parses to the same value, with control and invisible characters as JSON escapes."""
    text = dumps(value).decode()
    return text if _is_seen(text) else "".join(c if _is_seen(c) else json.dumps(c)[1:-1] for c in text)


def _is_seen(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))
