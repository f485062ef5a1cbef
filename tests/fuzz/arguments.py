"""Fuzzes the reading and repair of arguments. Needs atheris: `python -m tests.fuzz.arguments -max_total_time=120`."""

import json
import sys
from decimal import Decimal

import atheris
from jsonschema import Draft202012Validator

with atheris.instrument_imports(include=["callmend"]):
    from callmend.core.calls import Call, Tool
    from callmend.jsontext import dumps
    from callmend.repair.syntax import Unreadable, read_json
    from callmend.repair.toolbox import Toolbox

SCHEMA = {
    "type": "object",
    "properties": {
        "i": {"type": "integer"},
        "s": {"type": "string"},
        "b": {"type": ["boolean", "null"]},
        "e": {"enum": ["a_b", 1]},
        "d": {"anyOf": [{"type": "string", "format": name} for name in ("date", "date-time", "time")]},
        "l": {"type": "array", "items": {"type": "number"}},
        "o": {"anyOf": [{"$ref": "#"}, {"type": "array", "items": {"$ref": "#"}}]},
    },
}
TOOLBOX = Toolbox([Tool("t", SCHEMA)])
JUDGE = Draft202012Validator(SCHEMA)
FRAMES = ["%s", "{%s}", *(f'{{"{key}": {quote}%s{quote}}}' for key in SCHEMA["properties"] for quote in ("", '"'))]


def exact(text):
    return json.loads(text, parse_float=Decimal)


def agrees_with_the_standard_library(text):
    """A comment forces valid JSON through the lenient reader, which may refuse it but never read it differently."""
    try:
        expected = exact(text)
    except (ValueError, ArithmeticError, RecursionError):
        return
    try:
        values = read_json(f"/**/{text}").values
    except Unreadable as error:
        if error.problem.code in ("bad_json", "truncated", "ambiguous_escape"):
            raise
    else:
        assert values == [expected]


def fuzz(data):
    if not data:
        return
    text = FRAMES[data[0] % len(FRAMES)] % data[1:].decode(errors="surrogateescape")
    agrees_with_the_standard_library(text)
    for verdict in TOOLBOX.check(Call("t", text)):
        dumps((verdict.repairs, verdict.problems))
        assert (verdict.action == "reask") == bool(verdict.problems)
        if verdict.action == "allow":
            JUDGE.validate(json.loads(verdict.text))
            assert exact(verdict.text) == exact(dumps(verdict.arguments))
            [again] = TOOLBOX.check(Call("t", verdict.text))
            assert (again.action, again.text, again.repairs) == ("allow", verdict.text, ())


if __name__ == "__main__":
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
