"""What a policy needs to know of a tool's schema, and the changes it makes to one. All at the top level."""

from collections.abc import Collection, Iterator, Mapping

from callmend.jsontext import Json, JsonObject, dumps
from callmend.schema.contract import Contract

_TYPE_OF_KEYWORD = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), "number"),
    **dict.fromkeys(("minLength", "maxLength", "pattern", "format"), "string"),
    **dict.fromkeys(("items", "minItems", "maxItems", "uniqueItems", "contains"), "array"),
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
}
_TYPING = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


def copied(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def declared(schema: Json) -> JsonObject:
    """The arguments that `schema` names, each with a schema of its own."""
    return {name: inner for part in _parts(schema) for name, inner in _properties(part).items()}


def refuses(contract: Contract, name: str) -> bool:
    """Whether `name` is an argument that the tool does not have, where it says which it has."""
    return not contract.knows(name) and (contract.closed or contract.forbids(name))


def required(schema: Json) -> set[str]:
    return {name for part in _parts(schema, ("allOf",)) for name in _required(part)}


def without(schema: Json, names: Collection[str], *, declarations: bool) -> Json:
    """`schema`, no longer requiring `names`; and with `declarations`, no longer naming them."""
    schema = copied(schema)
    for part in list(_parts(schema)):
        if _required(part):
            part["required"] = [name for name in part["required"] if name not in names]
        if declarations and _properties(part):
            part["properties"] = {name: inner for name, inner in part["properties"].items() if name not in names}
    return schema


def respelled(schema: Json, spelling: Mapping[str, str]) -> Json:
    """`schema`, with its arguments under the names that the tool has for them."""
    schema = copied(schema)
    for part in list(_parts(schema)):
        if _required(part):
            part["required"] = [spelling.get(name, name) for name in part["required"]]
        if _properties(part):
            part["properties"] = {spelling.get(name, name): inner for name, inner in part["properties"].items()}
    return schema


def typed(keywords: JsonObject, own: Json) -> JsonObject:
    """`keywords`, with the type that they imply if nothing else gives one: `maximum` alone lets "5000" pass."""
    types = {_TYPE_OF_KEYWORD[keyword] for keyword in keywords if keyword in _TYPE_OF_KEYWORD}
    if len(types) != 1 or _TYPING.intersection(keywords) or (isinstance(own, dict) and _TYPING.intersection(own)):
        return keywords
    return {"type": types.pop()} | keywords


def nullable(keywords: JsonObject) -> JsonObject:
    """Strict mode makes a model send null for what it leaves out. The tool's own schema says whether it may."""
    keywords = dict(keywords)
    if "const" in keywords:
        keywords["enum"] = [keywords.pop("const")]
    for keyword, null in (("type", "null"), ("enum", None)):
        if keyword in keywords:
            choices = keywords[keyword] if isinstance(keywords[keyword], list) else [keywords[keyword]]
            keywords[keyword] = choices if null in choices else [*choices, null]
    return keywords


def showing(schema: Json, constraints: list[tuple[str, JsonObject]], *, strict: bool) -> Json:
    """`schema`, telling the model of further constraints on the arguments that it declares.

    Each provider's strict mode refuses other keywords, so there they go into the description.
    """
    schema = copied(schema)
    for part in list(_parts(schema)):
        for name, keywords in constraints:
            if isinstance(inner := _properties(part).get(name), dict):
                _show(inner, keywords, strict)
    return schema


def _show(inner: JsonObject, keywords: JsonObject, strict: bool) -> None:
    notes = [inner.get("description"), keywords.get("description")]
    for keyword, value in sorted(keywords.items()):
        if keyword in ("description", "title", "$ref") or (keyword in inner and inner[keyword] == value):
            continue
        if not strict and (keyword not in inner or _replaces(keyword, value, inner[keyword])):
            inner[keyword] = copied(value)
        elif keyword not in ("type", "properties", "additionalProperties"):
            notes.append(f"({keyword}: {dumps(value).decode()})")
    if text := " ".join(dict.fromkeys(note for note in notes if note and isinstance(note, str))):
        inner["description"] = text


def _replaces(keyword: str, new: Json, old: Json) -> bool:
    """Whether `new` says all that `old` does."""
    try:
        if keyword == "enum":
            return all(choice in old for choice in new)
        tighter = new <= old if "max" in keyword.lower() else new >= old if "min" in keyword.lower() else False
        return keyword == "default" or bool(tighter)
    except TypeError:
        return False


def _parts(schema: Json, through: tuple[str, ...] = ("allOf", "anyOf", "oneOf")) -> Iterator[JsonObject]:
    """`schema` and the subschemas that describe the same object."""
    parts, seen = [schema], set()
    while parts:
        part = parts.pop()
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            parts += [branch for key in through if isinstance(part.get(key), list) for branch in part[key]]
            parts.append(_target(schema, part.get("$ref")))


def _target(schema: Json, reference: Json) -> Json:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    for step in reference.split("/")[1:]:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema


def _properties(part: JsonObject) -> JsonObject:
    return part["properties"] if isinstance(part.get("properties"), dict) else {}


def _required(part: JsonObject) -> list[str]:
    return part["required"] if isinstance(part.get("required"), list) else []
