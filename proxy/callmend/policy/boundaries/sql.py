"""`statements`: the kind of every statement in a piece of SQL, nested ones included."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError

MAX_SQL = 256 * 1024
MAX_TOKENS = 10_000

# Its warnings quote the SQL, which may be a secret.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
# Dialects disagree on where strings and comments end. Without any of these signs, they all see the same statements.
_DIALECT_SIGNS = re.compile(r"[\\#$`\[]|/\*|--")
# MySQL runs what is in these comments, and PostgreSQL decodes escapes in these names.
_DISGUISED = re.compile(r'/\*M?!|\bU&"|\x00', re.IGNORECASE)
_EXPLAIN = re.compile(
    r"\s*EXPLAIN\b(?:\s+(?:ANALY[SZ]E|VERBOSE|QUERY\s+PLAN|FORMAT\s*=\s*\w+)\b|\s*\((?!\s*SELECT)[\w\s,]*\))*", re.I
)
_WRITES: dict[type, str] = {
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.Merge: "merge",
    exp.Create: "create",
    exp.Alter: "alter",
    exp.Drop: "drop",
    exp.TruncateTable: "truncate",
}
_EFFECTS = (exp.Into, exp.Lock, exp.NextValueFor, exp.Command)
# Built-in functions that write, lock, stall or reach outside the database.
_FUNCTIONS = re.compile(
    r"nextval|setval|set_config|lo_\w+|lowrite|dblink\w*|query_to_xml\w*|ts_stat|ts_rewrite|load_extension|load_file"
    r"|readfile|writefile|sleep|benchmark|get_lock|openrowset|openquery|opendatasource|xp_\w+|sys_exec|sys_eval"
    r"|pg_(?:terminate|cancel|reload|rotate|advisory|try_advisory|sleep|notify|read|ls|file|stat_file|stat_reset"
    r"|stat_statements_reset|create|drop|switch|promote|backup|logical|replication|wal_replay)(?:_\w+)?"
)


def inside(text: str, allowed: Collection[str], excepted: Sequence[str], dialect: str | None) -> bool:
    """With no `dialect`, the text must be inside however the common databases would read it."""
    if len(text) > MAX_SQL or _DISGUISED.search(text):
        return False
    if "explain" in allowed and (prefix := _EXPLAIN.match(text)):
        text = text[prefix.end() :]
    parsed, doubted = False, False
    for reader in map(Dialect.get_or_raise, [dialect] if dialect else _DIALECTS):
        try:
            tokens = reader.tokenize(text)
        except TokenError:  # an unclosed string or comment: only a statement before it could run
            doubted = doubted or ";" in text.rstrip("; \t\r\n")
            continue
        if len(tokens) > MAX_TOKENS:
            return False
        try:
            # The parser backtracks, and would take exponential time over a row of joins with no ON.
            found = reader.parser(max_nodes=5 * len(tokens) + 1000).parse(tokens, text)
        except (ParseError, RecursionError):
            doubted = doubted or not _harmless(tokens, allowed, excepted)
            continue
        trees = [tree for tree in found if tree and not isinstance(tree, exp.Semicolon)]
        if not trees or not all(_tree_inside(tree, allowed, excepted) for tree in trees):
            return False
        if not _DIALECT_SIGNS.search(text):
            return True
        parsed = True
    return parsed and not doubted


def _tree_inside(tree: exp.Expr, allowed: Collection[str], excepted: Sequence[str]) -> bool:
    if isinstance(tree, exp.Show) or (isinstance(tree, exp.Command) and tree.name.upper() == "SHOW"):
        return "show" in allowed and not excepted and "(" not in tree.sql()
    if not all(kind in allowed for kind in _kinds(tree)):
        return False
    functions = (node.name if isinstance(node, exp.Anonymous) else node.sql_name() for node in tree.find_all(exp.Func))
    names = [name.lower() for name in functions]
    if any(map(_FUNCTIONS.fullmatch, names)):
        return False
    for table in tree.find_all(exp.Table):
        names += [table.name, f"{table.db}.{table.name}"]
    return not any(_is_excepted(name, excepted) for name in names)


def _kinds(tree: exp.Expr) -> Iterator[str]:
    if isinstance(tree, exp.Query | exp.Values):
        yield "select"
    elif type(tree) not in _WRITES:
        yield "describe" if isinstance(tree, exp.Describe) else "other"
    for node in tree.walk():
        if type(node) in _WRITES:
            yield _WRITES[type(node)]
        if isinstance(node, _EFFECTS) or (
            isinstance(node, exp.Column) and node.table and node.name.lower() == "nextval"
        ):
            yield "other"
        if isinstance(node, exp.OnConflict) and node.expressions:
            yield "update"
        if node.args.get("alternative") == "REPLACE" or node.args.get("overwrite"):
            yield "delete"
        if isinstance(node, exp.Create) and node.args.get("replace"):
            yield "drop"


def _harmless(tokens: list[Token], allowed: Collection[str], excepted: Sequence[str]) -> bool:
    """A database may accept what sqlglot cannot parse, so the words that its dialect sees must hide nothing."""
    words = [token.text.lower() for token in tokens if token.token_type != TokenType.STRING]
    barred = {";", "exec", "execute", *_WRITES.values()}.difference(allowed)
    if "insert" not in allowed:
        barred.add("into")
    calls = (word for word, after in pairwise(words) if after == "(")
    if barred.intersection(words[:-1]) or any(map(_FUNCTIONS.fullmatch, calls)):
        return False
    return not any(_is_excepted(word, excepted) for word in words)


def _is_excepted(name: str, excepted: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in excepted)
