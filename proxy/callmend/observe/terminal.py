"""Text from models and users, made safe to show in a terminal or a log."""

import json

from callmend.jsontext import Json, dumps


def printable(text: str, width: int | None = None) -> str:
    """One line, with control and invisible characters spelt out as escapes, cut to `width` characters if given."""
    shown = text if width is None else text[: width + 1]
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
    return shown if width is None or len(shown) <= width else shown[: width - 1] + "…"


def printable_json(value: Json) -> str:
    """One line of JSON. It parses to the same value, with control and invisible characters as JSON escapes."""
    text = dumps(value).decode()
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
