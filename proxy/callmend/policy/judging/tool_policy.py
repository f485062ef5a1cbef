"""All that a policy says of one offered tool, worked out once: what the model sees, and what a call is held to."""

from dataclasses import replace
from typing import TYPE_CHECKING

from callmend.core.calls import Shaping, Tool
from callmend.jsontext import Json, JsonObject
from callmend.policy import schemas
from callmend.policy.clause import Clause
from callmend.policy.names import fold
from callmend.policy.policy import Policy
from callmend.policy.references import takes
from callmend.schema import SchemaError
from callmend.schema.contract import Contract, compile_contract
from callmend.schema.values import literal

if TYPE_CHECKING:
    from callmend.policy.expressions import Expression
    from callmend.policy.format import Argument


class ToolPolicy:
    def __init__(self, policy: Policy, tool: Tool) -> None:
        self.tool = tool
        self.execution = policy.executions.get(tool.name)
        self.clauses = policy.applying(tool.name)
        self.listed = bool(self.clauses and policy.matching(tool.name))  # a bare name does not lift the default
        self.unknown = next((c.entry.unknown for c in self.clauses if c.entry.unknown), policy.unknown)
        self.conflict = _conflict(self.clauses)

        self._own = policy.own.get(tool.name)
        registered = policy.registered_schemas(tool.name, self.clauses)
        self.undescribed = bool(self.execution and self.execution.mcp and not (registered or self._own))
        # The schema that says which arguments exist. For a tool that callmend runs, a request has no say in that.
        leads = bool(registered and (self.execution or not schemas.declared(tool.schema)))
        self.schema = registered[0] if leads else tool.schema
        self.contract = _contract(tool, self.schema)

        injected = {name for clause in self.clauses for name in clause.entry.inject}
        names = {name for clause in self.clauses for name, _ in clause.arguments()}
        self.spelling = _spelling(names.union(injected, *map(schemas.declared, registered)), self.contract.declared)
        self.hidden = frozenset(self.spelling[name] for name in injected)
        self.injections = self._injections(respell=bool(registered) or self.execution is None)
        beside = registered[1:] if leads and tool.kind != "text" else registered  # free text has a schema of its own
        self.schemas = [schemas.respelled(schema, self.spelling) for schema in beside]
        if leads and tool.schema is not None:
            self.schemas.append(schemas.without(tool.schema, self._refused(tool.schema), declarations=True))

        written = [(self.spelling[name], name, c) for c in self.clauses for name in c.entry.args]
        arguments = [(key, clause.entry.args[name]) for key, name, clause in written]
        self.secrets = tuple(sorted({n for key, rules in arguments if rules.secret for n in (key, *rules.aliases)}))
        self.arguments = [(key, rules) for key, rules in arguments if self.unknown == "keep" or not self.refuses(key)]
        self.checks = {
            key: (check, clause.where("args", name, "check"))
            for key, name, clause in written
            if (check := clause.entry.args[name].check)
        }
        self.defaults = {
            key: rules.default
            for key, rules in sorted(self.arguments, key=lambda pair: pair[0])
            if rules.has_default and key not in self.hidden and not self.refuses(key) and tool.kind != "text"
        }
        self.constraints = [
            {"properties": {key: self._enforced(key, rules)}} for key, rules in self.arguments if rules.keywords
        ]

    @property
    def is_slow(self) -> bool:
        """Whether ruling on a call runs the operator's Python or the SQL parser."""
        entries = [clause.entry for clause in self.clauses]
        has_checks = bool(self.checks) or any(entry.check for entry in entries)
        return has_checks or any(boundary.statements for entry in entries for boundary in entry.only.values())

    def refuses(self, key: str) -> bool:
        return schemas.refuses(self.contract, key)

    def checked(self) -> Tool:
        """The tool as the model's own call is checked: what the policy will fill in is not required of it."""
        filled = self.hidden.union(self.defaults)
        own, *others = (
            schemas.without(schema, filled, declarations=False) if filled else schema
            for schema in (self.schema, *self.schemas)
        )
        shaping = Shaping(
            schemas=(*others, *self.constraints),
            aliases={alias: key for key, rules in self.arguments for alias in rules.aliases},
            split={key: rules.split for key, rules in self.arguments if rules.split},
            unknown=self.unknown,
            injected=self.hidden,
        )
        return replace(self.tool, schema=own, shaping=shaping)

    def shown(self) -> Tool:
        """The tool as the model must see it; the very same object if nothing changes."""
        tool = self.tool
        if tool.kind != "function" or not self.clauses:
            return tool
        constraints = [pair for schema in (self.schema, *self.schemas) for pair in schemas.declared(schema).items()]
        constraints += [(key, rules.keywords) for key, rules in self.arguments]
        constraints += [(key, {"default": value}) for key, value in self.defaults.items()]
        schema = tool.schema if tool.strict or schemas.declared(tool.schema) else self.schema
        own, hidden = schemas.declared(schema), set(map(fold, self.hidden))
        gone = self.hidden.union(self._refused(schema), (name for name in own if fold(name) in hidden))
        news = [(key, new) for key, new in constraints if isinstance(new, dict) and new is not own.get(key)]
        schema = schemas.without(schemas.showing(schema, news, strict=tool.strict), gone, declarations=True)
        description = next((c.entry.description for c in self.clauses if c.entry.description), tool.description)
        description = description or (self._own.description if self._own else "")
        unchanged = (schema, description) == (tool.schema, tool.description)
        return tool if unchanged else replace(tool, schema=schema, description=description)

    def _enforced(self, key: str, rules: "Argument") -> JsonObject:
        keywords = schemas.typed(rules.keywords, schemas.declared(self.schema).get(key))
        return schemas.nullable(keywords) if self.tool.strict else keywords

    def _refused(self, schema: Json) -> set[str]:
        return set(filter(self.refuses, schemas.declared(schema)))

    def _injections(self, respell: bool) -> dict[str, tuple["Expression", str]]:
        def taken(key: str) -> bool:
            if self.execution is None:
                return key in self.contract.declared and self.tool.kind == "function"
            return self.execution.python is None or takes(self.execution.python, key)

        found = [(self.spelling[name] if respell else name, name, c) for c in self.clauses for name in c.entry.inject]
        return {key: (c.entry.inject[name], c.where("inject", name)) for key, name, c in found if taken(key)}


def _contract(tool: Tool, schema: Json) -> Contract:
    try:
        return compile_contract((schema,))
    except SchemaError as error:
        raise SchemaError(f"the schema of tool {literal(tool.name)} is broken: {error}") from None


def _spelling(names: set[str], declared: dict[str, None]) -> dict[str, str]:
    """The policy's name for each argument, and the tool's."""
    keys = {fold(name): name for name in (*sorted(names), *reversed(declared))}
    return {name: name if name in declared else keys[fold(name)] for name in names}


def _conflict(clauses: list[Clause]) -> str:
    """Where two entries disagree. Loading finds this already, except for a name that it could not foresee."""
    seen: dict[tuple[str, ...], object] = {}
    for clause in clauses if len(clauses) > 1 else ():
        for key, value, place in clause.settings():
            if seen.setdefault(key, value) != value and key[0] not in ("execute", "offer", "description"):
                return clause.where(*place)
    return ""
