"""JSON that names a tool and is no call to it: the tool's definition, or an answer under its name."""

from callmend.jsontext import Json
from callmend.repair.arguments import Checker
from callmend.repair.rules import decode

_SCHEMA_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null", "dict", "float")
_KEYWORDS = {"type", "properties", "required", "items", "enum", "const", "default", "format", "pattern", "nullable"}
_KEYWORDS |= {"title", "description", "examples", "minimum", "maximum", "minLength", "maxLength", "minItems"}
_KEYWORDS |= {"maxItems", "additionalProperties", "anyOf", "oneOf", "allOf", "$ref", "$defs", "$schema"}


def is_definition(arguments: str, checker: Checker) -> bool:
    """Whether `arguments` is a JSON Schema, or the `properties` of one, where the tool asks for no such thing."""
    if "type" not in arguments and "properties" not in arguments:
        return False
    value = decode(arguments)
    if not isinstance(value, dict) or not value:
        return False
    if all(map(checker.contract.knows, value)):
        return all(_is_schema(item) and "object" not in checker.types((key,)) for key, item in value.items())
    properties = value.get("properties", {})
    if not (value.keys() <= _KEYWORDS and isinstance(properties, dict) and all(map(_is_schema, properties.values()))):
        return False
    return "properties" in value or str(value.get("type")).lower() in ("object", "dict")


def is_answer(arguments: str, checker: Checker) -> bool:
    """Whether `arguments` is an object with some key that the tool does not declare."""
    value = decode(arguments)
    return isinstance(value, dict) and not all(map(checker.is_expected, value))


def _is_schema(value: Json) -> bool:
    if not isinstance(value, dict) or "value" in value:
        return False
    if "type" not in value:
        return value.keys() <= _KEYWORDS
    return isinstance(value["type"], list) or str(value["type"]).lower() in _SCHEMA_TYPES
