"""The syntax tree of a compiled CEL expression.

The library gives it only as a serialised `cel.expr.CheckedExpr`, and no package has that message's classes. The
field numbers below are those of `checked.proto` and `syntax.proto` in the CEL specification.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["text", "number", "bool", "name", "select", "has", "call", "other"]
Message = dict[int, list[bytes]]  # by field number; a number's bytes are left undecoded

_CONSTANTS: dict[int, Kind] = {2: "bool", 3: "number", 4: "number", 5: "number", 6: "text"}
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    kind: Kind
    text: str = ""  # the text, the variable, the selected field or the function, such as `_>_` or `matches`
    children: tuple["Term", ...] = ()  # a method's receiver comes first

    def walk(self) -> Iterator["Term"]:
        yield self
        for child in self.children:
            yield from child.walk()


def read(serialised: bytes) -> Term:
    """Takes what `cel.Expression.serialize` gives: the checked expression within a `google.protobuf.Any`."""
    checked = _message(_message(serialised)[2][0])
    return _node(checked[4][0])


def _node(data: bytes) -> Term:
    expression = _message(data)
    [number] = expression.keys() - {2}  # 2 is the node's id
    body = _message(expression[number][0])
    match number:
        case 3:  # a constant
            return Term(_CONSTANTS.get(next(iter(body)), "other"), _text(body, 6))
        case 4:  # an identifier; a leading dot only says that it is a global one
            return Term("name", _text(body, 1).removeprefix("."))
        case 5:
            return Term("has" if 3 in body else "select", _text(body, 2), _children(body, 1))
        case 6:
            return Term("call", _text(body, 2), _children(body, 1, 3))
        case 7:  # a list
            return Term("other", "", _children(body, 1))
        case 8:  # a map
            entries = map(_message, body.get(2, ()))
            return Term("other", "", tuple(child for entry in entries for child in _children(entry, 3, 4)))
        case 9:  # a comprehension, which is what `all`, `exists`, `map` and `filter` become
            return Term("other", "", _children(body, 2, 4, 5, 6, 7))
    raise ValueError("broken expression: it has a part that callmend cannot read")


def _children(message: Message, *numbers: int) -> tuple[Term, ...]:
    return tuple(_node(data) for number in numbers for data in message.get(number, ()))


def _text(message: Message, number: int) -> str:
    return b"".join(message.get(number, ())).decode(errors="replace")


def _message(data: bytes) -> Message:
    message: Message = {}
    position = 0
    while position < len(data):
        tag, start = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            _, position = _varint(data, start)
        elif wire_type == 2:
            size, start = _varint(data, start)
            position = start + size
        else:
            position = start + _FIXED_SIZES[wire_type]
        message.setdefault(number, []).append(data[start:position])
    return message


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = 0
    shift = 0
    while True:
        byte = data[position]
        number |= (byte & 0x7F) << shift
        position += 1
        shift += 7
        if byte < 0x80:
            return number, position
