"""A faulty schema in a request still checks all that can be read of it."""

import json
import logging

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callmend.core.calls import Call, Tool
from callmend.repair.toolbox import Toolbox
from callmend.schema import SchemaError
from tests.support.policy import judge, load

INT = {"type": "integer"}
LOST = {"$ref": "#/$defs/Lost"}


def action(schema, arguments):
    [verdict] = Toolbox([Tool("t", schema)]).check(Call("t", json.dumps(arguments)))
    return verdict.action


@pytest.mark.parametrize(
    ("faulty", "good", "bad"),
    [
        (LOST, "anything", None),
        (LOST | {"maximum": 3}, 3, 4),
        ({"$ref": "#/definitions/N", "$defs": {"N": INT}}, 1, "one"),
        ({"type": "int64"}, 1, "one"),
        ({"type": "VARCHAR(20)"}, "a", {}),
        ({"type": ["double", "null"]}, None, "one"),
        ({"type": "List[str]"}, ["a"], None),
        ({"type": "geometry", "enum": [1]}, 1, 2),
        ("integer", 1, "one"),
        ({"type": "string", "pattern": "(", "maxLength": "2"}, "ab", "abc"),
        ({"type": "integer", "minimum": "low", "enum": "1"}, 5, "one"),
        ({"type": "integer", "maximum": msgspec.Raw(b"Infinity")}, 5, "one"),
        ({"type": "array", "items": "string", "minItems": 1}, ["a"], []),
        ({"properties": {"a": INT, "required": ["a"]}}, {"a": 1}, {}),
        ({"properties": {"a": INT}, "required": "a"}, {"a": 1}, {}),
        ({"oneOf": [LOST, INT]}, 1, None),
        ({"oneOf": [{"type": "int64"}, {"type": "number"}]}, 1.5, 1),
        ({"not": LOST, "maximum": 3}, 1, 4),
        ({"not": {"$ref": "#/$defs/A"}, "$defs": {"A": {"type": "geometry"}}}, 1, None),
        ({"if": LOST, "then": False}, 1, None),
        ({"patternProperties": {"(": INT}, "additionalProperties": False}, {"a": 1}, None),
    ],
)
def test_what_can_be_read_is_checked(faulty, good, bad):
    schema = {"type": "object", "properties": {"x": faulty, "n": INT}, "required": ["n"]}
    assert action(schema, {"x": good, "n": 1}) == "allow"
    assert action(schema, {"x": good, "n": "one"}) == "reask"
    assert action(schema, {"x": good}) == "reask"
    assert bad is None or action(schema, {"x": bad, "n": 1}) == "reask"
    with pytest.raises(SchemaError, match='tool "t" is broken'):
        Toolbox([Tool("t", schema)], strict=True)


def test_no_value_passes_where_the_schema_is_in_another_document():
    schema = {"properties": {"x": {"$ref": "https://example.com/schema.json"}, "n": INT}}
    assert action(schema, {"n": 1}) == "allow"
    assert action(schema, {"n": 1, "x": 1}) == "reask"


def test_the_log_says_so_once(caplog):
    with caplog.at_level(logging.WARNING, "callmend"):
        for _ in range(3):
            Toolbox([Tool("sound", INT), Tool("logged_once", {"properties": {"sql": {"type": "varchar"}}})])
    [message] = caplog.messages
    assert '"logged_once"' in message
    assert '#/properties/sql/type: "varchar"' in message


KEYWORDS = """type properties required items prefixItems additionalItems enum const $ref $defs definitions $id $schema
$anchor allOf anyOf oneOf not if then else pattern patternProperties additionalProperties unevaluatedProperties minimum
exclusiveMinimum multipleOf minLength uniqueItems format nullable dependencies dependentRequired contains a""".split()  # noqa: SIM905
LEAVES = [
    None,
    True,
    0,
    -1,
    "a",
    "(",
    "int64",
    "array",
    "#/a",
    "#/not",
    "#/oneOf/0",
    "#/then/not",
    "#a",
    "http://[",
    "",
]
junk = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYWORDS), junk, max_size=5) | junk)
def test_no_fault_fails_the_request(schema):
    assert action(schema, {"a": [1]}) in ("allow", "reask")


def test_a_policy_still_injects_into_a_faulty_schema(tmp_path):
    tool = Tool("t", {"properties": {"n": {"type": "int64"}, "user": {"type": "varchar"}, "required": ["n", "user"]}})
    policy = load(tmp_path, "tools: {t: {inject: {user: caller.user}}}")
    assert judge(policy, tool, {"n": "1"}, user="ada").arguments == {"n": 1, "user": "ada"}
