"""Faulty schemas as generators and people write them: the readable part still tells a good call from a bad one."""

import json

import pytest

from callmend.core.calls import Call, Tool
from callmend.repair.toolbox import Toolbox

INT, STR = {"type": "integer"}, {"type": "string"}


@pytest.mark.parametrize(
    ("fault", "value"),
    [
        ({"$ref": "#/components/schemas/Pet"}, {"name": "Rex"}),
        ({"type": "array", "items": {"$ref": "#/definitions/Gone"}}, [1]),
        ({"anyOf": [{"$ref": "#/$defs/Gone"}, {"type": "null"}]}, "a"),
        ({"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]}, {"a": 1}),
        ({"not": {"$ref": "#/$defs/Gone"}}, 1),
        ({"$ref": "Pet"}, {"name": "Rex"}),
        ({"$ref": "#gone"}, 1),
        ({"$ref": None}, 1),
        ({"type": "VARCHAR(255)"}, "a"),
        ({"type": "uint32"}, 7),
        ({"type": "timestamp"}, "2027-01-01"),
        ({"type": "List[str]"}, ["a"]),
        ({"type": "string | null"}, None),
        ({"type": "str, optional"}, "a"),
        ({"type": ["bigint", "null"]}, 7),
        ({"type": ""}, 7),
        ({"type": None}, 7),
        ({"type": []}, 7),
        ({"type": {"type": "string"}}, "a"),
        ({"type": "object", "properties": {"a": INT, "additionalProperties": False}}, {"a": 1}),
        ({"type": "object", "properties": {"a": INT, "type": "object", "description": "x"}}, {"a": 1}),
        ({"type": "object", "properties": [{"name": "a"}]}, {"a": 1}),
        ({"type": "object", "properties": None, "required": None}, {"a": 1}),
        ({"type": "object", "properties": {"a": INT}, "required": "a"}, {"a": 1}),
        ({"type": "string", "required": True}, "a"),
        ({"type": "array", "items": "string"}, ["a"]),
        ({"type": "string", "enum": "a,b"}, "a"),
        ({"$id": "urn:tree", "properties": {"size": {"type": "int64"}, "left": {"$ref": "#"}}}, {"left": {"size": 1}}),
        ({"type": "string", "pattern": "(["}, "a"),
        ({"type": "string", "maxLength": "10", "minLength": -1}, "a"),
        ({"type": "number", "minimum": "0", "multipleOf": 0, "exclusiveMaximum": None}, 1),
        ({"anyOf": []}, 1),
        ({"anyOf": {"type": "string"}}, "a"),
        ("string", "a"),
        (None, "a"),
        ({"type": "array", "items": STR, "enum": ["a", "b"]}, ["b", "a"]),
    ],
    ids=repr,
)
def test_the_rest_of_the_schema_holds(fault, value):
    schema = {"type": "object", "properties": {"count": INT, "odd": fault}, "required": ["count"]}
    toolbox = Toolbox([Tool("faulty", schema), Tool("sound", {"properties": {"count": INT}})])

    def action(name, **arguments):
        [verdict] = toolbox.check(Call(name, json.dumps(arguments)))
        return verdict.action, bool(verdict.repairs)

    assert action("sound", count=1) == ("allow", False)
    assert action("faulty", count=1, odd=value) == ("allow", False)
    assert action("faulty", count="many", odd=value)[0] == "reask"
    assert action("faulty", odd=value)[0] == "reask"
