"""A Python function as a tool: its signature becomes a schema, and checked JSON becomes the types it declares."""

import copy
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Annotated, Any

import docstring_parser
import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from callmend.core.calls import Caller, Problem, Tool
from callmend.jsontext import Json, JsonObject
from callmend.schema import SchemaError
from callmend.schema.values import spelled

Function = Callable[..., Any]


class Unfit(Exception):
    """The function's own types refuse arguments that its schema let through, as a pydantic validator can."""

    def __init__(self, problems: tuple[Problem, ...]) -> None:
        self.problems = problems


def describe(function: Function, name: str | None = None, skip: Collection[str] = ()) -> Tool:
    """The tool that `function` is, without the parameters in `skip` and those of type `Caller`."""
    name = name or name_of(function)
    try:
        parameters = [_resolved(p, function) for p in _parameters(function) if p.name not in skip]
        schema = _schema([p for p in parameters if not _takes_caller(p)])
    except Exception as error:  # evaluating an annotation can raise anything
        raise SchemaError(f'tool "{name}": {error}. Change the signature, or give the tool a schema') from error
    for entry in _docstring(function).params:
        if entry.description and entry.arg_name in schema["properties"]:
            schema["properties"][entry.arg_name].setdefault("description", entry.description)
    definitions = schema.pop("$defs", {})
    recursive: JsonObject = {}
    schema = _inlined(schema, definitions, recursive)
    return Tool(name, schema | ({"$defs": recursive} if recursive else {}), description_of(function))


def invoke(function: Function, arguments: JsonObject, caller: Caller) -> Any:
    """Calls `function` with `arguments` as the types that it declares, or raises Unfit."""
    parameters, model = _reader(function if isinstance(function, Hashable) else function.__call__)
    given = copy.deepcopy(arguments)  # the function may change what it is given, and the record must not
    for parameter in parameters:
        if parameter.default is None and given.get(parameter.name, ...) is None:  # as in `note: str = None`
            del given[parameter.name]
    try:
        read = model.model_validate(given, strict=False)  # JSON has no dates, enums or tuples to be strict about
    except pydantic.ValidationError as error:
        raise Unfit(tuple(map(_problem, error.errors()))) from None
    values = dict(read.model_extra or {})
    for parameter in parameters:
        if _takes_caller(parameter):
            values[parameter.name] = caller
        elif _field(parameter) in read.model_fields_set or isinstance(parameter.default, FieldInfo):
            values[parameter.name] = getattr(read, _field(parameter))
    positional = [values.pop(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_ONLY]
    return function(*positional, **values)


def name_of(function: Function) -> str:
    origin = _origin(function)
    return str(getattr(origin, "__name__", type(origin).__name__))


def description_of(function: Function) -> str:
    """The docstring, without its sections on arguments, results and exceptions."""
    return (_docstring(function).description or "").strip()


def _origin(function: Function) -> Any:
    """What is left of `function` under its decorators and partials."""
    function = inspect.unwrap(function)
    return _origin(function.func) if isinstance(function, functools.partial) else function


def _docstring(function: Function) -> docstring_parser.Docstring:
    origin = _origin(function)
    if inspect.isfunction(type(origin).__call__) and origin.__call__.__doc__:
        origin = origin.__call__
    # The empty first line keeps the indentation of a docstring that opens with its `Args:`.
    return docstring_parser.parse("\n" + (inspect.getdoc(origin) or ""))


def _parameters(function: Function) -> list[inspect.Parameter]:
    # What a partial has bound, such as a connection or a key, is not the model's to see or set.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind is not p.VAR_POSITIONAL and p.name not in bound]


def _resolved(parameter: inspect.Parameter, function: Function) -> inspect.Parameter:
    """Each annotation is evaluated alone, so that one which is not needed may be imported for type checkers only."""
    if parameter.annotation is parameter.empty:
        return parameter.replace(annotation=Any)
    origin = _origin(function)
    code = origin if inspect.isroutine(origin) else origin.__call__
    names = getattr(code, "__globals__", None) or getattr(inspect.getmodule(origin), "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        hint = typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except NameError as error:
        raise NameError(f'the type of "{parameter.name}" is not known at the top of its module ({error})') from None
    return parameter.replace(annotation=_adapted(hint))


def _adapted(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """`hint` as pydantic takes it: a string in `Annotated` is a description, and 3.11's TypedDict is the later one."""
    if typing.is_typeddict(hint) and sys.version_info < (3, 12) and hint not in within:
        members = typing.get_type_hints(hint, include_extras=True)
        for key, member in members.items():
            member = _adapted(member, (*within, hint))
            if typing.get_origin(member) not in (typing.Required, typing.NotRequired):
                member = typing.Required[member] if key in hint.__required_keys__ else typing.NotRequired[member]
            members[key] = member
        return typing_extensions.TypedDict(hint.__name__, members)  # type: ignore[operator]
    origin: Any = typing.get_origin(hint)
    parts = tuple(
        pydantic.Field(description=part) if origin is Annotated and isinstance(part, str) else _adapted(part, within)
        for part in typing.get_args(hint)
    )
    if parts == typing.get_args(hint):
        return hint
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[parts if len(parts) > 1 else parts[0]]


def _takes_caller(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Caller, Caller | None)


def _field(parameter: inspect.Parameter) -> str:
    """A prefix keeps parameters such as `schema`, `model_id` and `_id` clear of pydantic's own names."""
    return f"arg_{parameter.name}"


def _model(parameters: list[inspect.Parameter]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {
        _field(p): (p.annotation, ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind is not p.VAR_KEYWORD
    }
    names = {_field(p): p.name for p in parameters}
    config = pydantic.ConfigDict(
        alias_generator=lambda field: names.get(field, field),
        arbitrary_types_allowed=True,
        regex_engine="python-re",
        # Dataclasses and TypedDicts inherit this, so a misspelt key in one is re-asked and not dropped.
        extra="forbid" if len(fields) == len(parameters) else "allow",
    )
    return pydantic.create_model("Arguments", __config__=config, **fields)


@functools.lru_cache(maxsize=4096)
def _reader(function: Function) -> tuple[list[inspect.Parameter], type[pydantic.BaseModel]]:
    parameters = []
    for parameter in _parameters(function):
        try:
            parameters.append(_resolved(parameter, function))
        except NameError:  # the parameter is injected, or the tool's schema was given outright
            parameters.append(parameter.replace(annotation=Any))
    return parameters, _model([p for p in parameters if not _takes_caller(p)])


def _problem(fault: Mapping[str, Any]) -> Problem:
    got = f"one that it refuses ({fault['msg']})"
    return Problem("schema", spelled(fault["loc"]), "a value that the tool accepts", got)


class _Terse(GenerateJsonSchema):
    """Leaves out what a model has no use for, such as titles that repeat a name and defaults of null."""

    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonObject:
        return {key: item for key, item in super().default_schema(schema).items() if (key, item) != ("default", None)}

    def tagged_union_schema(self, schema: Any) -> JsonObject:
        # `discriminator` is OpenAPI's, and points into the definitions that are about to be inlined.
        return {key: item for key, item in super().tagged_union_schema(schema).items() if key != "discriminator"}


def _schema(parameters: list[inspect.Parameter]) -> JsonObject:
    try:
        schema = _model(parameters).model_json_schema(schema_generator=_Terse)
    except pydantic.PydanticUserError as error:
        if len(parameters) == 1:
            raise TypeError(f'"{parameters[0].name}" has no JSON form ({error.message.rstrip(".")})') from None
        for parameter in parameters:  # find the one at fault
            _schema([parameter])
        raise
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return schema


def _inlined(node: Json, definitions: JsonObject, recursive: JsonObject, within: tuple[str, ...] = ()) -> Json:
    """`node` with its references written out, since not every model follows them. Collects those that must stay."""
    if isinstance(node, list):
        return [_inlined(item, definitions, recursive, within) for item in node]
    if not isinstance(node, dict):
        return node
    members = {key: _inlined(item, definitions, recursive, within) for key, item in node.items()}
    name = str(node.get("$ref")).removeprefix("#/$defs/")
    if "$ref" not in node or name not in definitions or name in recursive:
        return members
    if name in within:
        recursive[name] = {}
        recursive[name] = _inlined(definitions[name], definitions, recursive)
        return members
    del members["$ref"]
    return _inlined(definitions[name], definitions, recursive, (*within, name)) | members
