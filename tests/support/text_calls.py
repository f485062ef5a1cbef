"""Tools, examples and a way to read a reply, shared by the tests, the benchmark and the fuzzer of text calls."""

import re
from pathlib import Path

from callmend.core.calls import Tool
from callmend.repair.text import Scanner
from callmend.repair.toolbox import Toolbox

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TOOLBOX = Toolbox(
    [
        Tool("weather", {"type": "object", "properties": {"city": STRING, "days": INTEGER}, "required": ["city"]}),
        Tool(
            "save",
            {
                "type": "object",
                "properties": {
                    "text": STRING,
                    "count": INTEGER,
                    "ratio": {"type": "number"},
                    "flag": {"type": "boolean"},
                    "items": {"type": "array"},
                    "note": {"type": ["string", "null"]},
                    "anything": {},
                    "place": {"type": "object", "properties": {"zip": STRING, "floors": {"items": INTEGER}}},
                },
            },
        ),
        Tool("close", {"properties": {"id": INTEGER, "type": STRING, "note": STRING}}),
        Tool("status", {"type": "object", "properties": {}}),
        Tool("patch", kind="text"),
        Tool("bash", kind="builtin"),
    ]
)


def scan(pieces, beside_calls=False):
    """The visible text and the calls of a reply that arrives in `pieces`."""
    scanner = Scanner(TOOLBOX)
    shown = [scanner.feed(piece) for piece in pieces]
    rest, calls = scanner.close(beside_calls)
    return "".join(shown) + rest, calls


def is_doubtful(text):
    """The same must come of reading a letter at a time."""
    answers = set()
    for pieces in ([text], text):
        scanner = Scanner(TOOLBOX)
        for piece in pieces:
            scanner.feed(piece)
        scanner.close()
        answers.add(scanner.doubtful)
    [answer] = answers
    return answer


def outcome(text):
    """The visible text, and the calls to deliver or "reask". The same must come of reading a letter at a time."""
    shown, calls = scan([text])
    assert scan(text) == (shown, calls)
    verdicts = [verdict for call in calls for verdict in TOOLBOX.check(call)]
    if any(verdict.action != "allow" for verdict in verdicts):
        return shown, "reask"
    return shown, [(verdict.name, verdict.arguments) for verdict in verdicts]


def _documented():
    page = (Path(__file__).parents[2] / "docs" / "repairs.md").read_text(encoding="utf-8")
    part = page.partition("\n## Calls written as text")[2].partition("\n## ")[0]
    for section in part.split("\n### ")[1:]:
        rows = re.findall(r"^\| `?([^|`\n]+)`? \|(?:[^|`\n]+\|)? (``?) ?(.+?) ?\2 \|$", section, re.MULTILINE)
        examples = [(label, text.replace("⏎", "\n").replace("\\|", "|")) for label, _, text in rows]
        assert len(examples) == max(section.count("\n|") - 2, 0)
        yield section.partition("\n")[0], examples


_SECTIONS = dict(_documented())
MARKED = _SECTIONS["Marked calls"]
UNMARKED = _SECTIONS["A reply that is only a call"]
DOUBTFUL = _SECTIONS["When the model is asked first"]
REASKED = _SECTIONS["What goes back to the model"]
QUOTED = _SECTIONS["What stays text"]
