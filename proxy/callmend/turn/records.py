"""Turns dataclasses into stored values and back."""

import json
from decimal import Decimal
from typing import TypeVar

import msgspec

from callmend.schema.values import plain

T = TypeVar("T")


def unpack(data: bytes, kind: type[T]) -> T:
    # The standard parser, because it reads the lone surrogates that `jsontext.dumps` can write.
    return msgspec.convert(json.loads(data, parse_float=lambda text: plain(Decimal(text))), kind)
