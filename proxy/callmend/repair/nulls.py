"""Tells a null that only says "not given" from one that may mean something, such as "clear this field"."""

import re
from functools import lru_cache

from callmend.jsontext import Json
from callmend.repair.rules import NULL_WORDS
from callmend.schema.shapes import Part, Shape

# In a condition null asks for the rows without a value, and in a change it clears one.
_CONDITIONS = {"where", "filter", "filters", "condition", "conditions", "criteria", "match", "selector"}
_CHANGES = {"set", "patch", "update", "updates", "changes"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")

_NULL = re.compile(r"\b(?:null|Null|NULL|None|nil)\b", re.ASCII)  # Chinese sets no space around the word
_NULL_BY_DEFAULT = re.compile(r"(?:default\w*\W+(?:\w+\W+){0,2}?|默认\w{0,2}?\W*)(?:null|none|nil)", re.IGNORECASE)
_CLEARS = re.compile(r"clear|unset|unassign|remov|reset|delet|erase|清|删|移除", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\.\s|[。\n]")


@lru_cache(256)
def count_under(key: str) -> bool:
    """Whether the nulls under a key such as `where` or `rowFilter` must all be kept."""
    return any(word in _CONDITIONS or word in _CHANGES for word in map(str.lower, _WORD.findall(key)))


def clears_with_null(description: str) -> bool:
    """Whether `description` says so. A mere mention of null is often about what a tool returns."""
    return any(_NULL.search(sentence) and _CLEARS.search(sentence) for sentence in _SENTENCE_END.split(description))


def means_absent(key: str, value: Json, shape: Shape) -> bool:
    """Whether `value`, which the schema refuses, is a null that can be dropped from its object."""
    if key not in shape.declared or key in shape.required:
        return False
    is_null = value is None or (value in NULL_WORDS and "string" not in shape.member(key).types)
    return is_null and not _null_has_meaning(key, shape)


@lru_cache(256)
def _null_has_meaning(key: str, shape: Shape) -> bool:
    """Whether the schema of this key, or the description of its object, speaks of null."""
    parts = [inner for part in shape.parts for inner in part.member(key)]
    parts += [part for member in shape.member(key).shapes for part in member.parts]
    if any(_lists_null(part) or clears_with_null(_description(part)) for part in parts):
        return True
    if any(part.notes.get("default", "") is None for part in parts):
        return False
    return any(map(_describes_null, [*parts, *shape.parts]))


def _lists_null(part: Part) -> bool:
    return "null" in part.keywords.get("type", ()) or None in part.keywords.get("enum", ())


def _describes_null(part: Part) -> bool:
    return _NULL.search(_description(part)) is not None


def _description(part: Part) -> str:
    """Without the words that only give null as the default."""
    return _NULL_BY_DEFAULT.sub("", str(part.notes.get("description", "")))
