"""Writes YAML in which some settings are commented out, and load once their `# ` is taken away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from callmend.jsontext import Json
from callmend.observe.terminal import printable, printable_json

_PLAIN = re.compile(r"(?!(?:null|true|false)$)[a-z][a-z0-9_.-]*", re.IGNORECASE)
_NOTE_WIDTH = 400


@dataclass(slots=True)
class YamlOutline:
    """A mapping, or one setting. Whatever it is given stays text: a name is quoted, and a note keeps to its line."""

    value: Json = None
    live: bool = False
    why: str = ""  # at the end of the line
    notes: list[str] = field(default_factory=list)  # above it
    members: dict[str, "YamlOutline"] = field(default_factory=dict)

    def at(self, *place: str) -> "YamlOutline":
        return self.members.setdefault(place[0], YamlOutline()).at(*place[1:]) if place else self

    def set(self, place: tuple[str, ...], value: Json, why: str = "") -> None:
        self.propose(place, value, why)
        for length in range(len(place) + 1):
            self.at(*place[:length]).live = True

    def propose(self, place: tuple[str, ...], value: Json, why: str = "") -> None:
        setting = self.at(*place)
        setting.value = value
        setting.why = why

    def lines(self, depth: int = 0, commented: int | None = None) -> Iterator[str]:
        """`commented` is the depth at which an enclosing mapping was commented out."""
        for index, (key, member) in enumerate(self.members.items()):
            if member.notes and (index or not depth):
                yield ""
            yield from ("  " * depth + note(text) for text in member.notes)
            at = commented if commented is not None or member.live else depth
            start = "  " * depth if at is None else f"{'  ' * at}# {'  ' * (depth - at)}"
            value = "" if member.members else f" {_flow(member.value)}"
            yield f"{start}{_flow(key)}:{value}" + (f"  {note(member.why)}" if member.why else "")
            yield from member.lines(depth + 1, at)


def note(text: str) -> str:
    return f"## {printable(text, _NOTE_WIDTH)}".rstrip()


def _flow(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else printable_json(value)
