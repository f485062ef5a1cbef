from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import sqlite3
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pydantic
import pytest

from callmend.core.calls import Caller
from callmend.schema import SchemaError
from callmend.schema.signature import Unfit, describe, invoke

if TYPE_CHECKING:
    from fractions import Fraction

CALLER = Caller(user="u1")
LONG = Decimal("12345678901234567.89")
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DAY = {"type": "string", "format": "date"}
SIZE = {"type": "string", "enum": ["s", "l"]}


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Box:
    size: Size


class Stay(TypedDict):
    start: datetime.date
    nights: NotRequired[int]


class Book(pydantic.BaseModel, strict=True):
    title: str
    due: datetime.date

    @pydantic.field_validator("title")
    @classmethod
    def capitalised(cls, title):
        if not title.istitle():
            raise ValueError("must be capitalised")
        return title


class Node(pydantic.BaseModel):
    size: Size
    children: list[Node] = []


def taking(annotation):
    def tool(x):
        return x

    tool.__annotations__ = {"x": annotation}
    return tool


def closed(required, **properties):
    return {"type": "object", "properties": properties, "additionalProperties": False} | (
        {"required": required} if required else {}
    )


@pytest.mark.parametrize(
    ("annotation", "schema", "sent", "received"),
    [
        ("int", WHOLE, 2**70, 2**70),
        (Literal["s", "l"], SIZE, "s", "s"),
        ("Size", SIZE, "s", Size.SMALL),
        ("str | None", {"anyOf": [TEXT, {"type": "null"}]}, None, None),
        ("datetime.date", DAY, "2025-01-05", datetime.date(2025, 1, 5)),
        ("float", {"type": "number"}, LONG, float(LONG)),
        (Decimal, {"anyOf": [{"type": "number"}, TEXT]}, LONG, LONG),
        (Decimal, {"anyOf": [{"type": "number"}, TEXT]}, 0.1, Decimal("0.1")),
        ("list[Size]", {"type": "array", "items": SIZE}, ["l"], [Size.LARGE]),
        ("dict[str, int]", {"type": "object", "additionalProperties": WHOLE}, {"a": 1}, {"a": 1}),
        ("Box", closed(["size"], size=SIZE), {"size": "s"}, Box(Size.SMALL)),
        (
            "list[Stay] | None",
            {"anyOf": [{"type": "array", "items": closed(["start"], start=DAY, nights=WHOLE)}, {"type": "null"}]},
            [{"start": "2025-01-05"}],
            [{"start": datetime.date(2025, 1, 5)}],
        ),
        (
            "Book",
            {"type": "object", "properties": {"title": TEXT, "due": DAY}, "required": ["title", "due"]},
            {"title": "Emma", "due": "2025-01-05"},
            Book(title="Emma", due=datetime.date(2025, 1, 5)),
        ),
        (Annotated[int, pydantic.Field(ge=1)], WHOLE | {"minimum": 1}, 1, 1),
        ("Annotated[Size, 'How big.']", SIZE | {"description": "How big."}, "s", Size.SMALL),
        ("Annotated[str, pydantic.Field(pattern='^(?!x)')]", TEXT | {"pattern": "^(?!x)"}, "a", "a"),
    ],
)
def test_types(annotation, schema, sent, received):
    tool = taking(annotation)
    assert describe(tool).schema == closed(["x"], x=schema)
    assert invoke(tool, {"x": sent}, CALLER) == received


def test_a_recursive_type_keeps_its_reference():
    schema = describe(taking("Node")).schema
    assert list(schema["$defs"]) == ["Node"]
    judge = jsonschema.Draft202012Validator(schema)
    for size, valid in (("s", True), ("m", False)):
        node = {"size": "s", "children": [{"size": "s", "children": [{"size": size}]}]}
        assert judge.is_valid({"x": node}) is valid


def test_defaults_and_every_kind_of_parameter():
    unset = object()

    def tool(schema, /, _id: int = 1, *rest, model_x: str | None = None, n: int = pydantic.Field(5, le=9), mark=unset):
        return schema, _id, rest, model_x, n, mark

    assert describe(tool).schema == closed(
        ["schema"],
        schema={},
        _id=WHOLE | {"default": 1},
        model_x={"anyOf": [TEXT, {"type": "null"}]},
        n=WHOLE | {"default": 5, "maximum": 9},
        mark={},
    )
    assert invoke(tool, {"schema": [1.5], "_id": 2}, CALLER) == ([1.5], 2, (), None, 5, unset)


def test_null_reaches_a_parameter_whose_default_is_none():
    def tool(note: str = None):  # noqa: RUF013
        """
        Args:
            note: Any remark.
        """
        return [note]

    assert describe(tool).schema == closed([], note=TEXT | {"description": "Any remark."})
    assert invoke(tool, {"note": None}, CALLER) == [None]


def test_a_function_cannot_change_the_checked_arguments():
    arguments = {"x": {"tags": []}}
    invoke(lambda x: x["tags"].append("new"), arguments, CALLER)
    assert arguments == {"x": {"tags": []}}


def test_only_a_function_with_keywords_takes_undeclared_arguments():
    def tool(a: int, **more):
        return a, more

    assert describe(lambda: None).schema == closed([])
    assert describe(tool).schema["additionalProperties"] is True
    assert invoke(tool, {"a": 1, "more": 2, "arg_a": 3}, CALLER) == (1, {"more": 2, "arg_a": 3})


def test_an_alias_names_an_argument_that_python_cannot():
    tool = taking("Annotated[str, pydantic.Field(alias='from')]")
    assert describe(tool).schema == closed(["from"], **{"from": TEXT})
    assert invoke(tool, {"from": "here"}, CALLER) == "here"


def test_skipped_parameters_and_the_caller_are_hidden_but_passed():
    def tool(order: str, user: int, share: Fraction, caller: Caller) -> Fraction:
        return order, user, share, caller

    described = describe(tool, "status", skip=["user", "share"])
    assert (described.name, described.schema) == ("status", closed(["order"], order=TEXT))
    assert invoke(tool, {"order": "o", "user": "7", "share": "1/2"}, CALLER) == ("o", 7, "1/2", CALLER)


@dataclasses.dataclass
class Desk:
    def __call__(self, size: Size):
        """Pack it."""
        return size

    def pack(self, size: Size):
        """Pack it."""
        return size


def pack(size: Size, key: str = ""):
    """Pack it."""
    return size


@pytest.mark.parametrize(
    "function", [Desk().pack, Desk(), functools.partial(pack, key="secret"), functools.cache(Desk().pack)]
)
def test_callables_that_are_not_plain_functions(function):
    tool = describe(function)
    assert (tool.description, tool.schema) == ("Pack it.", closed(["size"], size=SIZE))
    assert invoke(function, {"size": "s"}, CALLER) is Size.SMALL


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    x (str): The order.\n\nReturns:\n    Its status.",
        ":param x: The order.\n:returns: Its status.",
        "Parameters\n----------\nx : str\n    The order.\n\nReturns\n-------\nstr",
        "@param x: The order.",
    ],
)
def test_docstring_styles(sections):
    function = taking("str")
    function.__doc__ = f"Look up an order.\n\nNote that it is slow.\n\n{sections}"
    tool = describe(function)
    assert tool.description == "Look up an order.\n\nNote that it is slow."
    assert tool.schema["properties"]["x"] == TEXT | {"description": "The order."}


def test_a_type_with_no_json_form_is_named():
    def tool(sql: str, db: sqlite3.Connection): ...

    with pytest.raises(SchemaError, match='tool "tool": "db" has no JSON form'):
        describe(tool)
    with pytest.raises(SchemaError, match=r'the type of "x" is not known.*Fraction'):
        describe(taking("Fraction"))


def test_a_validator_of_the_tool_refuses_before_it_runs():
    with pytest.raises(Unfit) as caught:
        invoke(taking("list[Book]"), {"x": [{"title": "emma", "due": "2025-01-05"}]}, CALLER)
    (problem,) = caught.value.problems
    assert problem.path == "x[0].title"
    assert "must be capitalised" in str(problem)
