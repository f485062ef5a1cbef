"""CEL expressions, kept clear of the library's traps."""

import re
from collections.abc import Mapping

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from callmend.jsontext import Json, JsonObject
from callmend.policy.mistakes import Unevaluable, likely
from callmend.policy.names import fold

_MAP = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
_VARIABLES = {"args": _MAP, "caller": _MAP, "model": cel.Type.STRING}
_ENVIRONMENT = cel.NewEnv(variables=_VARIABLES, extensions=[ext_strings.ExtStrings()])
_EXAMPLE = 'write CEL, such as: args.amount > 500 && caller.role != "admin"'
_UNSAFE = re.compile(r"[\x00\ud800-\udfff]")
_QUIET = re2.Options()
_QUIET.log_errors = False

# The library shows no syntax tree. With its string literals numbered, the text is regular enough to search.
_LITERAL = re.compile(
    r"""//[^\n]*|(?<!\w)[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)""",
    re.DOTALL,
)
_ARGS = r"(?<![\w.])args\b"
_KEY = r"(?:\s*\.\s*(\w+)\b(?!\s*\()|\s*\[\s*#(\d+)\s*\])"
_PRESENT = r"#(\d+)\s*in\s+"
_NUMBER = r"-?\d[\d.]*"
_COMPARED = r"\s*(?:[<>]=?|[=!]=)\s*"


class Expression:
    """A compiled expression, with what can be told from its text. Raises ValueError as "cause\\nfix"."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._program = _compile(source)
        self._literals: list[str] = []
        self._code = code = _LITERAL.sub(self._number, source)
        self._check_patterns()
        self.guarded = self._names(rf"has\s*\(\s*args{_KEY}\s*\)") | self._names(rf"(){_PRESENT}args\b(?!\s*[.\[])")
        self.reads = self.guarded | self._names(_ARGS + _KEY)
        self.reads_all = bool(re.search(_ARGS, re.sub(rf"{_ARGS}{_KEY}|{_PRESENT}args\b(?!\s*[.\[])", "", code)))
        self.numbers = self._compared_with(_NUMBER)
        self.flags = self._compared_with("(?:true|false)")
        inner = self._names(_KEY, re.sub(rf"(?<![\w.])(?:args|caller){_KEY}", "_", code))
        self._inner = {fold(name): name for name in inner | self._names(rf"(){_PRESENT}(?!args\b(?!\s*[.\[]))")}

    @property
    def is_condition(self) -> bool:
        return self._program.return_type() in (cel.Type.BOOL, cel.Type.DYN)

    def value(self, arguments: JsonObject, caller: Mapping[str, Json], model: str) -> Json:
        """Raises Unevaluable."""
        used = arguments if self.reads_all else {name: arguments[name] for name in self.reads if name in arguments}
        data: JsonObject = {"args": {_plain(key, {}): _plain(item, self._inner) for key, item in used.items()}}
        if "caller" in self._code:  # handing a value to the library costs more than most expressions do
            data["caller"] = _plain({key: item for key, item in caller.items() if item is not None}, {})
        if "model" in self._code:
            data["model"] = _plain(model, {})
        result = self._program.eval(data=data)
        if result.type() == cel.Type.ERROR:
            missing = re.search(r"(?:Key not found in map|No such key)\W+(\w+)", result.value())
            if missing and missing[1] in self.source:
                raise Unevaluable(f'it reads "{missing[1]}", which is absent')
            raise Unevaluable("a value is not of the type or size that it expects")
        return result.plain_value()

    def holds(self, arguments: JsonObject, caller: Mapping[str, Json], model: str) -> bool:
        try:
            answer = self.value(arguments, caller, model)
        except Unevaluable:
            if None not in arguments.values():
                raise
            # Strict mode sends null for what is left out, and `has(args.n) && args.n > 5` is meant to cover that.
            answer = self.value({key: item for key, item in arguments.items() if item is not None}, caller, model)
        if not isinstance(answer, bool):
            raise Unevaluable("its result is neither true nor false")
        return answer

    def _number(self, literal: re.Match[str]) -> str:
        if literal[0].startswith("//"):
            return ""
        self._literals.append(literal[0])
        return f"#{len(self._literals) - 1}"

    def _literal(self, number: str) -> str:
        return str(_compile(self._literals[int(number)]).eval().value())

    def _names(self, pattern: str, code: str | None = None) -> frozenset[str]:
        return frozenset(name or self._literal(number) for name, number in re.findall(pattern, code or self._code))

    def _compared_with(self, literal: str) -> frozenset[str]:
        before = self._names(rf"{_ARGS}{_KEY}{_COMPARED}{literal}")
        return before | self._names(rf"{literal}{_COMPARED}{_ARGS}{_KEY}(?![\w.\[])")

    def _check_patterns(self) -> None:
        for number in re.findall(r"\bmatches\s*\((?:[^(),]*,)?\s*#(\d+)\s*\)", self._code):
            try:
                re2.compile(self._literal(number), _QUIET)
            except re2.error as error:
                cause = error.args[0].decode(errors="replace")
                raise ValueError(f"broken regex: {cause}\nwrite it in RE2 syntax, which has no lookaround") from None


def _compile(source: str) -> cel.Expression:
    if _UNSAFE.search(source):
        raise ValueError("broken expression: it holds a NUL character or half a surrogate pair")
    try:
        return _ENVIRONMENT.compile(source)
    except RuntimeError as error:
        cause = re.sub(r"^.*?<input>:\S* | \(in container.*| \[[A-Z_]+\]$", "", str(error).partition("\n")[0])
        unknown = re.search(r"undeclared reference to '(\w+)", cause)
        fix = likely(unknown[1], _VARIABLES) if unknown and f"{unknown[1]}(" not in source else ""
        raise ValueError(f"broken expression: {cause}\n{fix or _EXAMPLE}") from None


def _plain(value: Json, fields: Mapping[str, str]) -> Json:
    """`value` as the library can take it. It would cut a string short at NUL, and miss a key spelt another way."""
    if isinstance(value, str):
        if _UNSAFE.search(value):
            raise Unevaluable("a value holds a NUL character or half a surrogate pair")
    elif isinstance(value, dict):
        for key in value if fields else ():
            if (name := fields.get(fold(key), key)) != key:
                raise Unevaluable(f'the key "{name}" is spelt another way')
        return {_plain(key, {}): _plain(item, fields) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [_plain(item, fields) for item in value]
    return value
