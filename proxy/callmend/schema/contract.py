"""All the schemas that one tool's arguments must satisfy, compiled once and remembered."""

import json
from collections.abc import Sequence
from copy import deepcopy
from decimal import Decimal
from functools import cached_property, lru_cache

import jiter

from callmend.jsontext import Json, dumps
from callmend.schema import SchemaError, SchemaLimitError
from callmend.schema.document import Document
from callmend.schema.salvage import salvage
from callmend.schema.shapes import Node, Part

_SMALL = 8 * 1024  # bytes of schema


class Contract:
    """`schemas` are the tool's own, then those that a policy adds."""

    def __init__(self, schemas: list[Json], fault: str = "") -> None:
        self.fault = fault  # the first, where the schemas had to be salvaged
        parts = tuple(Part(Document(_as_object(schema)), "", {}) for schema in schemas)
        self.node = Node(parts, {})
        patterns = [pattern for part in parts for pattern in part.document.patterns.values()]
        self.large_patterns = [pattern for pattern in patterns if pattern.large]
        self.has_slow_patterns = any(pattern.slow for pattern in patterns)

    @cached_property
    def declared(self) -> dict[str, None]:
        """The names of the arguments, from whichever reference, branch or condition."""
        names = (name for part in self._family for name in _names(part))
        return dict.fromkeys(name for name in names if not self.forbids(name))

    @cached_property
    def closed(self) -> bool:
        """Whether an undeclared argument is a failure. A policy's word on one argument leaves an open tool open."""
        own = self.node.parts[0].family()
        extras = [part.keywords.get(word) for part in own for word in ("additionalProperties", "unevaluatedProperties")]
        if any(extra is not None and extra is not False for extra in extras):
            return False
        return any(part.keywords.get("properties") for part in own)

    def knows(self, key: str) -> bool:
        return key in self.declared or (any(part.patterned(key) for part in self._family) and not self.forbids(key))

    def forbids(self, key: str) -> bool:
        """Whether the schemas themselves leave no room for `key`."""
        return all(shape.member(key).forbidden for shape in self.node.shapes)

    @cached_property
    def _family(self) -> list[Part]:
        return [other for part in self.node.parts for other in part.family()]


def compile_contract(schemas: Sequence[Json], *, strict: bool = True) -> Contract:
    """Raises SchemaError. Unless `strict`, a faulty schema counts for all that can be read of it."""
    try:
        text = dumps(schemas)
    except (TypeError, RecursionError) as error:
        raise SchemaError(f"it is not JSON: {error}") from None
    if len(text) <= _SMALL:
        contract = _small(text)
    elif len(text) <= 32 * _SMALL:
        contract = _large(text)
    else:
        contract = _compile(text)
    if strict and contract.fault:
        raise SchemaError(contract.fault)
    return contract


def _compile(text: bytes) -> Contract:
    try:
        return Contract(_parsed(text))
    except SchemaLimitError:
        raise
    except SchemaError as error:
        fault = str(error)
    try:
        schemas = json.loads(text, parse_float=Decimal, parse_constant=lambda _: None)
        return Contract([schema if _is_sound(schema) else salvage(schema) for schema in schemas], fault)
    except (ValueError, ArithmeticError, RecursionError):
        raise SchemaError(fault) from None


def _parsed(text: bytes) -> Json:
    try:
        return jiter.from_json(text, catch_duplicate_keys=True, allow_inf_nan=False, float_mode="decimal")
    except (ValueError, ArithmeticError) as error:
        if "recursion" in str(error):
            raise SchemaLimitError("it is nested too deeply") from None
        raise SchemaError(str(error).partition(" at line ")[0]) from None


def _is_sound(schema: Json) -> bool:
    try:
        Document(_as_object(deepcopy(schema)))
    except SchemaError:
        return False
    return True


# Requests bring ever-new schemas, so what is remembered is bounded in bytes: 4 MiB of source in each.
_small = lru_cache(512)(_compile)
_large = lru_cache(16)(_compile)


def _as_object(schema: Json) -> Json:
    if schema is None or isinstance(schema, bool):
        return {"not": {}} if schema is False else {}
    if not isinstance(schema, dict):
        raise SchemaError("at #: a schema must be a JSON object")
    return schema


def _names(part: Part) -> list[str]:
    needed = [*part.keywords.get("dependentRequired", {}).values(), *part.keywords.get("dependencies", {}).values()]
    lists = [part.keywords.get("required", ()), *(names for names in needed if isinstance(names, list))]
    return [*part.keywords.get("properties", ()), *(name for names in lists for name in names)]
