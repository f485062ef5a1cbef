"""The policy file's format. Validating it also compiles its expressions and finds its Python functions."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from callmend.core.calls import Execution
from callmend.jsontext import Json, JsonObject
from callmend.policy import places, references, tenants
from callmend.policy.boundaries import hosts, paths
from callmend.policy.expressions import Expression
from callmend.policy.paths import is_path
from callmend.policy.shell.concern import Effect
from callmend.policy.shell.format import Program

if TYPE_CHECKING:
    from callmend.policy.shell.limits import Limits

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNITS = r"ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?"


def seconds(value: Json) -> float:
    """A duration such as `30s`, `2m` or a number of seconds."""
    found = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({_UNITS})?", str(value).lower())
    if not found or not float(found[1]):
        raise ValueError("not a duration\nwrite it like 30s, 2m or 1h")
    unit = found[2] or "s"
    return float(found[1]) * _SECONDS[unit if unit == "ms" else unit[0]]


def _rate(value: Json) -> tuple[int | Decimal, int]:
    found = re.fullmatch(rf"(\d{{1,30}}(?:\.\d{{1,30}})?) ?/ ?(\d*) ?(?!ms)({_UNITS})", str(value).lower())
    if not found or not Decimal(found[1]) or not int(found[2] or 1):
        raise ValueError("not a rate\nwrite it like 10/hour, 100/day or 5/30s")
    most = Decimal(found[1]) if "." in found[1] else int(found[1])
    return most, int(seconds((found[2] or "1") + found[3]))


def _per(value: str) -> str:
    if value not in ("user", "caller") and not re.fullmatch(tenants.ATTRIBUTE, value):
        fix = "write user, caller, or an attribute such as caller.tenant"
        if close := get_close_matches(value, ("user", "caller"), n=1, cutoff=0.8):
            fix = f'did you mean "{close[0]}"?'
        raise ValueError(f'unknown value "{value}"\n{fix}')
    return value


def _sum(value: Json) -> Expression:
    expression = Expression(_text(value))
    if not expression.may_be_amount:
        raise ValueError("the expression is no number\nwrite it like args.amount")
    return expression


def _limits(value: Json) -> Json:
    limits = value if isinstance(value, list) else [value]
    return [limit if isinstance(limit, dict) else {"rate": limit} for limit in limits]


def _text(value: Json) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text\nput it in quotes")
    return value


def _condition(value: Json) -> Expression:
    expression = Expression(str(value).lower() if isinstance(value, bool) else _text(value))
    if not expression.is_condition:
        raise ValueError("the expression is neither true nor false\ncompare it with something")
    return expression


def _offer(value: Json) -> bool | Expression:
    if isinstance(value, bool):
        return value
    expression = _condition(value)
    if not expression.variables <= {"caller"}:
        raise ValueError("a tool is offered before any call, so this can read only caller\nput the rest in a rule")
    return expression


def _identity(value: Json) -> Expression:
    expression = Expression(_text(value))
    if "args" in expression.variables:
        raise ValueError("an injected value cannot come from args, which the model writes\nuse caller.user or the like")
    return expression


def _function(value: Json, info: ValidationInfo) -> Callable[..., Any]:
    if callable(value):  # in a policy that is given as a mapping
        function: Callable[..., Any] = value
        return function
    assert info.context is not None
    return references.find(_text(value), info.context.path.parent)


def _host(pattern: str) -> str:
    sample = tenants.with_sample(pattern)
    try:
        hosts.read_pattern(sample)
    except ValueError:
        raise ValueError(f'"{pattern}" is not a host\nwrite example.com, "*.example.com" or 10.0.0.0/8') from None
    return pattern


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http(s) URL")
    if "@" in parts.netloc:
        raise ValueError("a policy holds no secret\nsend credentials with headers_env")
    return url


def _version(value: Json) -> Json:
    if value == "1":
        raise ValueError("expected the number 1, and this is text\nremove the quotes: version: 1")
    return value


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("expected the name of an environment variable\na policy holds no secret: give only the name")
    return name


def _source(source: str) -> str:
    if not all(source.split("/")) or any(character.isspace() or character == "," for character in source.split("/")[0]):
        raise ValueError(f'"{source}" is not a source\nwrite a list of user, system, TOOL and TOOL/FIELD')
    if source.lower() in ("assistant", "model"):
        raise ValueError("the model's own text is never a source\nwrite user, system, TOOL or TOOL/FIELD")
    if source.lower() in ("user", "system", "developer"):
        return source.lower().replace("developer", "system")
    return source


def _one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=list[item] | item)


_STRING = WithJsonSchema({"type": "string"})
_CONDITION = WithJsonSchema({"type": ["string", "boolean"]})
Action = Literal["allow", "approve", "deny"]
Unknown = Literal["reask", "drop", "keep"]
TextCalls = Literal["on", "off"]
Kind = Literal["select", "insert", "update", "delete", "merge", "create", "alter", "drop", "truncate"]
Statement = Annotated[Literal[Kind, "explain", "show", "describe"], BeforeValidator(lambda kind: str(kind).lower())]
Dialect = Literal["postgres", "mysql", "sqlite", "tsql", "oracle", "bigquery", "snowflake", "redshift", "duckdb"]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Annotated[str, Field(pattern=r"\S")]], _one_or_more(str)]
SourceList = Annotated[list[Annotated[str, AfterValidator(_source)]], _one_or_more(str)]
Function = Annotated[Callable[..., Any], PlainValidator(_function), _STRING]
Duration = Annotated[float, PlainValidator(seconds), WithJsonSchema({"type": ["string", "number"]})]
Url = Annotated[str, AfterValidator(_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Headers = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Variable]


def _optional(description: str, default: Any = None, **more: Any) -> Any:
    return Field(default, description=description, **more)


def _rejection(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is empty\nleave the key out for callmend's own text")
    for name in re.findall(r"\{(\w+)\}", text):
        if name not in ("tool", "reason"):
            raise ValueError(f'"{{{name}}}" is not filled in\nuse {{tool}} and {{reason}}')
    return text


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, value: Json, info: ValidationInfo) -> Json:
        # A key with nothing after it is a slip, and must not quietly mean the same as no key.
        if value is None and not (cls is Argument and info.field_name == "default"):
            raise ValueError("has no value\ngive it one, or remove the key")
        return value

    def _exactly_one(self, *names: str) -> None:
        if sum(bool(getattr(self, name)) for name in names) != 1:
            keys = (type(self).model_fields[name].alias or name for name in names)
            raise ValueError(f"needs exactly one of {', '.join(keys)}, and not an empty one")


class Argument(_Section):
    """The shape of one argument. Any JSON Schema keyword may stand beside these keys."""

    model_config = ConfigDict(extra="allow")

    aliases: Texts = _optional("Other names that the model may use for it.", [])
    default: Json = _optional("Delivered when the model leaves the argument out.")
    split: Text | None = _optional("Text is split at this separator into a list, and trimmed.")
    check: Function | None = _optional("`module:function`. Gets the value; returns the one to use or raises ToolError.")
    secret: bool = _optional("Keeps the value out of every log and page.", False)

    @property
    def has_default(self) -> bool:
        return "default" in self.model_fields_set

    @property
    def keywords(self) -> JsonObject:
        return self.model_extra or {}


class Effects(_Section):
    """What a shell command may do. Each of the first three keys is a `within` boundary."""

    reads: "Boundary" = Field(description="What it may read.")
    writes: "Boundary" = Field(description="What it may write and run. Its `base` is the project's folder.")
    removes: "Boundary | None" = _optional("What it may delete as a whole folder, or by a wildcard.")
    allow: Annotated[list[Effect], _one_or_more(Effect)] = _optional("Effects that are inside all the same.", [])
    programs: dict[Text, Program] = _optional("Programs to add to those that callmend knows, or to replace.", {})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not all(part.within for part in (self.reads, self.writes, self.removes) if part):
            raise ValueError("reads, writes and removes each take a within boundary")
        if any(part.depends_on_caller for part in (self.reads, self.writes, self.removes) if part):
            raise ValueError("${caller.…} does not go with effects")
        if not self.writes.base:
            raise ValueError("writes needs a base\ngive the project's folder, in which commands start")
        return self

    @cached_property
    def limits(self) -> "Limits":
        from callmend.policy.shell.limits import Limits

        return Limits(self.reads, self.writes, self.removes, self.allow, self.programs)


class Boundary(_Section):
    """Where one argument must stay, or come from. Takes one of the first eight keys."""

    within: Texts = _optional("Folders that a path, or each path of a patch, must be in.", [])
    hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], _one_or_more(str)] = _optional(
        "Hosts that a URL must be on.", []
    )
    programs: Texts = _optional("What every command of a command line must start with.", [])
    effects: Effects | None = _optional("What a shell command may read, write and do.")
    statements: Annotated[list[Statement], _one_or_more(Statement)] = _optional("Kinds of SQL statement.", [])
    origin: SourceList = _optional(
        "Sources that the value must come from: `user`, `system`, `TOOL` or `TOOL/FIELD`.", [], alias="from"
    )
    links_from: SourceList = _optional("Sources that each URL and e-mail address in a text must come from.", [])
    after: SourceList = _optional("Like `from`, but a result counts even if it only repeats the model's value.", [])
    excepted: Texts = _optional(
        "Paths, hosts, commands, or tables and functions, that are outside.", [], alias="except"
    )
    base: Text | None = _optional("The folder that a relative or absent path starts from.")
    dialect: Dialect | None = _optional("The SQL dialect. Left out, the SQL must be inside in each common one.")
    otherwise: Literal["deny", "approve", "reask"] = _optional("The verdict outside.", "deny", alias="else")
    message: str = _optional("Said to the model, in place of a description of the boundary.", "")

    @field_validator("within", "base", "excepted")
    @classmethod
    def _with_places(cls, value: str | list[str], info: ValidationInfo) -> str | list[str]:
        policy_file = getattr(info.context, "file", None)
        if isinstance(value, str):
            return places.fill(value, policy_file)
        return [places.fill(text, policy_file, is_glob=info.field_name == "excepted") for text in value]

    @property
    def sources(self) -> list[str]:
        """Empty unless this is a rule on where the value came from."""
        return self.origin or self.links_from or self.after

    @cached_property
    def depends_on_caller(self) -> bool:
        return any(map(tenants.has_placeholder, [*self.within, *self.hosts, *self.excepted, self.base or ""]))

    def for_caller(self, caller: Mapping[str, Json]) -> Self:
        """This boundary with each `${caller.NAME}` filled in. Raises tenants.Unusable."""
        fill = partial(tenants.fill, caller=caller, is_path=bool(self.within))
        filled = {name: list(map(fill, getattr(self, name))) for name in ("within", "hosts", "excepted")}
        return self.model_copy(update=filled | {"base": self.base and fill(self.base)})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exactly_one("within", "hosts", "programs", "effects", "statements", "origin", "links_from", "after")
        if self.excepted and self.sources:
            raise ValueError("except does not go with from, links_from or after\nlist only the sources to trust")
        if self.excepted and self.effects:
            raise ValueError("except does not go with effects\nput it under reads, writes or removes")
        if (self.base and not self.within) or (self.dialect and not self.statements):
            raise ValueError("base goes with within, and dialect with statements")
        if any(map(tenants.has_placeholder, self.programs)):
            raise ValueError("${caller.…} goes only in within, base, except and hosts")
        base = self.base and tenants.with_sample(self.base)
        if base and not paths.is_absolute(base):
            raise ValueError("base is not an absolute path\ngive the whole path, as on the client's machine")
        for root in self.within:
            sample = tenants.with_sample(root)
            if not paths.inside(sample, [sample], [], base):
                raise ValueError(f'"{root}" is not a plain absolute path\ngive the whole path, without ~ or variables')
        for pattern in self.excepted:
            sample = tenants.with_sample(pattern)
            if self.hosts:
                _host(pattern)
            elif self.within and (sample.startswith(("~", "$")) or ".." in sample.split("/")):
                raise ValueError(f'"{pattern}" would match no path\nwrite it without ~, variables or ..')
            elif self.within and re.match(r"!.*[/*?]", sample):
                raise ValueError(f'"{pattern}" would spare no file\nafter !, write one name, such as "!.env.example"')
        return self


class Rule(_Section):
    """A verdict that depends on the call."""

    when: Annotated[Expression, PlainValidator(_condition), _CONDITION] = Field(
        description="A CEL condition over `args`, `caller` and `model`."
    )
    action: Action = Field(description="The verdict when it holds.")
    message: str = _optional("Said to the model and the approver.", "")
    shadow: bool = _optional("Records the verdict without enforcing it.", False)


class Rate(_Section):
    """How many calls may pass, or how much they may add up to."""

    rate: Annotated[tuple[int | Decimal, int], PlainValidator(_rate), _STRING] = Field(
        description="Such as `10/hour` or `5/30s`."
    )
    per: Annotated[str, AfterValidator(_per)] = _optional(
        "Whose calls are counted together: `user`, `caller`, or an attribute such as `caller.tenant`.", "user"
    )
    sum: Annotated[Expression, PlainValidator(_sum), _STRING] | None = _optional(
        "A CEL expression, such as `args.amount`, to add up in place of counting calls."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.sum and isinstance(self.rate[0], Decimal):
            raise ValueError("a number of calls has no fraction\nadd sum: args.amount, or use a longer period")
        return self


class ResultEntry(_Section):
    """What is done to an executed tool's result before the model, the record or memory gets it."""

    mask: Texts = _optional("Paths within the result, such as `customer.ssn` or `[].email`, to hide.", [])
    check: Function | None = _optional(
        "`module:function`. Gets `(result)` or `(result, caller)`; returns the result to use or raises ToolError."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.mask and not self.check:
            raise ValueError("needs mask or check")
        for text in self.mask:
            if not is_path(text) or "*" in text or text.startswith("$"):
                raise ValueError(f'"{text}" is no path\nwrite it like customer.ssn, rows[].email or [].email')
        return self


class Execute(_Section):
    """How callmend runs the tool. Takes one of `python`, `http` and `mcp`."""

    python: Function | None = _optional("`module:function`, sync or async.")
    http: Url | None = _optional("A URL that takes the arguments as a JSON POST.")
    mcp: Text | None = _optional("The name of a server under `mcp`.")
    headers_env: Headers = _optional("For `http`: header name to environment variable.", {})
    read_only: bool = _optional("The tool changes nothing, so it needs no approval.", False)
    show: bool = _optional("Puts the result in the response's `callmend` object too.", False)
    timeout: Duration = _optional("Such as `30s`, `2m` or a number of seconds.", Execution().timeout)
    max_result: int = _optional("The largest result, in bytes of JSON.", Execution().max_result, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exactly_one("python", "http", "mcp")
        if self.headers_env and not self.http:
            raise ValueError("headers_env goes with http\nan MCP server's headers go under its own entry in mcp")
        return self


class ToolEntry(_Section):
    """What holds for the tools that a name or a glob matches."""

    action: Action | None = _optional("The verdict when no rule matches: `allow`, or `approve` for an executed write.")
    message: str = _optional("Said to the model and the approver when `action` decides.", "")
    description: str = _optional("Shown to the model in place of the request's.", "")
    registered: Annotated[Json, WithJsonSchema({"type": ["object", "string"]})] = _optional(
        "A JSON Schema that the arguments must fit, or a JSON or YAML file that holds one.", alias="schema"
    )
    args: dict[str, Argument] = _optional("Shapes, by argument. A failure goes back to the model.", {})
    unknown: Unknown | None = _optional("What becomes of an undeclared argument.")
    text_calls: TextCalls | None = _optional("Whether a call to this tool counts when it is written as text.")
    only: dict[str, Boundary] = _optional("Boundaries, by argument.", {})
    rules: list[Rule] = _optional("The strictest one that matches wins.", [])
    check: Function | None = _optional("`module:function`. Gets `(args, caller)`; raises ToolError to deny.")
    limit: Annotated[list[Rate], BeforeValidator(_limits, json_schema_input_type=list[Rate | str] | Rate | str)] = (
        _optional("A rate such as `10/hour`, per user; or `{rate, per, sum}`; or a list of them.", [])
    )
    inject: dict[str, Annotated[Expression, PlainValidator(_identity), _STRING]] = _optional(
        "Arguments that are hidden from the model and set from a CEL expression over `caller`.", {}
    )
    execute: Execute | None = _optional("callmend runs the tool and gives the model its result.")
    result: ResultEntry | None = _optional("Masks and checks an executed tool's result.")
    offer: Annotated[bool | Expression, PlainValidator(_offer), _CONDITION] | None = _optional(
        "Adds the tool to requests that lack it. With a CEL condition over `caller`, only those callers may use it."
    )
    shadow: bool = _optional("Records this entry's verdicts without enforcing them.", False)

    @property
    def offer_condition(self) -> Expression | None:
        return self.offer if isinstance(self.offer, Expression) else None


class Server(_Section):
    """An MCP server. Takes `command` or `url`."""

    command: Text | list[Text] | None = _optional("The program and its arguments. It runs beside the policy file.")
    args: list[str] = _optional("Further arguments of `command`.", [])
    env: list[Variable] = _optional("The names of the environment variables that `command` is given.", [])
    url: Url | None = _optional("A streamable HTTP endpoint.")
    headers_env: Headers = _optional("For `url`: header name to environment variable.", {})

    @field_validator("env", mode="before")
    @classmethod
    def _names_only(cls, value: Json) -> Json:
        if isinstance(value, dict):
            raise ValueError("expected a list of names\na policy holds no secret: set the values in the environment")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exactly_one("command", "url")
        if (self.args or self.env) if self.url else self.headers_env:
            raise ValueError("args and env go with command, and headers_env with url")
        return self


class TestCall(_Section):
    """A call as a model would write it."""

    name: Text = Field(description="The tool.")
    arguments: Annotated[Json, WithJsonSchema({"type": ["object", "string"]})] = _optional(
        "A mapping, or the model's raw text.", {}
    )
    kind: Literal["function", "text", "builtin"] = _optional("`text` for a free-text tool.", "function")


class TestMessage(_Section):
    """One step of a test's conversation. Takes one of `system`, `user`, `assistant` and `tool`."""

    system: str = _optional("The system prompt.", "")
    user: str = _optional("What the user wrote.", "")
    assistant: str = _optional("What the model wrote.", "")
    tool: str = _optional("A tool that the model called.", "")
    arguments: JsonObject = _optional("For `tool`: the arguments of that call.", {})
    result: Json = _optional("For `tool`: what it returned, as text or as data.", "")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exactly_one("system", "user", "assistant", "tool")
        if not self.tool and self.model_fields_set & {"arguments", "result"}:
            raise ValueError("arguments and result go with tool")
        return self


class Test(_Section):
    """One case for `callmend check`."""

    name: str = _optional("Shown when the test fails.", "")
    conversation: list[TestMessage] = _optional("What came before the call.", [])
    call: TestCall = Field(description="The call to judge.")
    offered: JsonObject | None = _optional("The schema that a request would bring.", alias="schema")
    caller: JsonObject = _optional("`name`, `user` and any attributes.", {})
    model: str = _optional("The model's name.", "")
    expect: Literal[Action, "reask"] = Field(description="The verdict that is enforced.")
    shadow: Literal["approve", "deny", "reask"] | None = _optional("The verdict that is only recorded.")
    delivered: JsonObject | None = _optional("The exact arguments after repair, defaults and injection.")


class PolicyFile(_Section):
    """A callmend policy, or one file of a folder that makes one."""

    model_config = ConfigDict(title="callmend policy")

    version: Annotated[Literal[1], BeforeValidator(_version)] = _optional("The version of this format.", 1)
    default: Action | None = _optional("The verdict for tools with no entry. Required, in one file of a folder.")
    attempts: int | None = _optional("Re-asks for each request; 2 when left out.", ge=0)
    steps: int | None = _optional("Rounds of execution for each request; 8 when left out.", ge=1)
    check_timeout: Duration | None = _optional("A `check` function that takes longer denies; `10s` when left out.")
    max_calls: int | None = _optional("Calls in one reply; unlimited when left out.", ge=1)
    on_deny: Literal["explain", "stop"] | None = _optional("Tell the model of a denial (the default), or end the turn.")
    announce: bool | None = _optional("Says in a stream's text that a call waits for approval; off when left out.")
    unknown: Unknown | None = _optional("What becomes of an undeclared argument; `reask` when left out.")
    output: Literal["check", "hold", "off"] | None = _optional(
        "Structured output is checked (the default), checked with every stream held, or passed on unchecked."
    )
    rejection: Annotated[str, AfterValidator(_rejection)] | None = _optional(
        "The text of a final rejection, which may hold `{tool}` and `{reason}`."
    )
    text_calls: TextCalls | None = _optional("Whether a call that is written as text counts; `on` when left out.")
    mcp: dict[str, Server] = _optional("MCP servers, by name.", {})
    tools: dict[str, ToolEntry] = _optional("Entries, by tool name or glob.", {})
    tests: list[Test] = _optional("Cases for `callmend check`.", [])
