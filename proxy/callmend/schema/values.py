"""JSON values as the checker holds them. A fraction is a `Decimal`, so that what is checked has every digit."""

from decimal import Decimal

from callmend.jsontext import Json, dumps

Path = tuple[str | int, ...]

_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def kind(value: Json) -> str:
    """The JSON Schema type that `value` is written as."""
    return _KINDS[type(value)]


def is_whole(value: Json) -> bool:
    """Whether `value` is a whole number written as a fraction, such as 10.0."""
    return isinstance(value, Decimal) and value == value.to_integral_value()


def same(left: Json, right: Json) -> bool:
    """Equality as JSON has it: 1 is 1.0, but is not true."""
    if left is right:
        return True
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(map(same, left.values(), map(right.get, left)))
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def plain(value: Json) -> Json:
    """`value` with floats for its fractions, except for one that has more digits than a float can hold."""
    if isinstance(value, dict):
        return dict(zip(value, map(plain, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(plain, value))
    return float(value) if isinstance(value, Decimal) and Decimal(repr(float(value))) == value else value


def clip(text: str, length: int = 80) -> str:
    """`text`, short enough for a message and safe to encode."""
    return (text if len(text) <= length else text[: length - 1] + "…").encode(errors="backslashreplace").decode()


def literal(value: Json, length: int = 80) -> str:
    return clip(dumps(value[:length] if isinstance(value, str) else value).decode(), length)


def shown(value: Json) -> str:
    """What came, for a message. The contents of a list or an object are left out: each has a path of its own."""
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return "an object" if isinstance(value, dict) else literal(value)


def spelled(path: Path) -> str:
    """`("items", 0, "name")` as `items[0].name`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{clip(step)}" for step in path).removeprefix(".")
