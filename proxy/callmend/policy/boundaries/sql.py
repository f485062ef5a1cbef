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
    r"nextval|setval|set_config|lo_\w+|lowrite|dblink\w*|ts_stat|ts_rewrite|load_extension|load_file|fts3_tokenizer"
    r"|(?:query|table|schema|database|cursor)_to_xml\w*|crosstab\d?|connectby|query_table|system\$\w+|getenv"
    r"|read_(?:csv|json|ndjson|parquet|text|blob|xlsx)\w*|(?:parquet|sqlite|postgres)_scan|sniff_csv"
    r"|utl_(?:http|file|inaddr|tcp|smtp)|dbms_(?:lock|pipe|sql|xmlgen|xmlquery|scheduler)"
    r"|readfile|writefile|sleep|benchmark|get_lock|openrowset|openquery|opendatasource|xp_\w+|sys_exec|sys_eval"
    r"|pg_(?:terminate|cancel|reload|rotate|advisory|try_advisory|sleep|notify|read|ls|file|stat_file|stat_reset"
    r"|stat_statements_reset|create|drop|switch|promote|backup|start_backup|stop_backup|logical|replication|wal_replay)(?:_\w+)?"
)
# PostgreSQL also calls a function that is written as a field, `value.name`. These are no column's name.
_AS_FIELD = re.compile(r"nextval|lo_(?:import|unlink|create?)|pg_\w+")
_NAMING = ("only", "table", "identifier")  # these look like functions, and take the name of a table
_FILE = re.compile(r".*\.(?:[ct]sv|jsonl?|ndjson|parquet|xlsx)(?:\.\w+)?", re.IGNORECASE)  # DuckDB reads it
# SQL Server needs no semicolon: to it, `SELECT 1 DELETE FROM t` is two statements, and not a column with an alias.
_STARTERS = {"exec", "execute", "shutdown", "checkpoint", "reconfigure", "revert", "commit", "rollback", "dbcc", "kill"}
_STARTERS |= set(_WRITES.values())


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
        if dialect in (None, "tsql") and _hides_statement(trees, tokens):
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
    fields = (node.name.lower() for node in tree.find_all(exp.Column, exp.Dot) if node.args.get("table", True))
    packages = (node.this.name.lower() for node in tree.find_all(exp.Dot) if isinstance(node.expression, exp.Func))
    if any(map(_FUNCTIONS.fullmatch, [*names, *filter(_AS_FIELD.fullmatch, fields), *packages])):
        return False
    if any(isinstance(t.this, exp.Anonymous) and t.this.name.lower() == "query" for t in tree.find_all(exp.Table)):
        return False  # DuckDB runs its text
    tables = list(_tables(tree))
    return not any(map(_FILE.fullmatch, tables)) and not any(_is_excepted(name, excepted) for name in names + tables)


def _tables(tree: exp.Expr) -> Iterator[str]:
    """Every name that a database could take for a table's."""
    for node in tree.find_all(exp.Table, exp.Lateral, exp.TableFromRows, exp.In):
        source = node.args.get("field") if isinstance(node, exp.In) else node.this  # SQLite has `x IN table`
        if isinstance(source, exp.Identifier | exp.Column | exp.Dot | exp.Literal):
            yield from (source.name, source.name.partition("@")[0].rpartition(".")[2])
            if owner := node.text("db") or source.text("table"):
                yield f"{owner}.{source.name}"
            if source.name.lower() in ("only", "table"):  # a keyword that this dialect lacks
                yield node.alias
        elif isinstance(source, exp.Func) and (source.name.lower() in _NAMING or source.key == "dynamicidentifier"):
            yield from (inner.name.rpartition(".")[2] for inner in source.find_all(exp.Identifier, exp.Literal))


def _hides_statement(trees: Sequence[exp.Expr], tokens: list[Token]) -> bool:
    bare = _STARTERS.intersection(
        token.text.lower()
        for before, token in pairwise(tokens)
        if before.token_type != TokenType.ALIAS and token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER)
    )
    aliases = (node for tree in trees for node in tree.find_all(exp.Alias, exp.TableAlias))
    return bool(bare) and any((node.alias or node.name).lower() in bare for node in aliases)


def _kinds(tree: exp.Expr) -> Iterator[str]:
    if isinstance(tree, exp.Query | exp.Values):
        yield "select"
    elif type(tree) not in _WRITES:
        yield "describe" if isinstance(tree, exp.Describe) else "other"
    for node in tree.walk():
        if type(node) in _WRITES:
            yield _WRITES[type(node)]
        if isinstance(node, _EFFECTS):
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
    barred = {";", "exec", "execute", "shutdown", *_WRITES.values()}.difference(allowed)
    if "insert" not in allowed:
        barred.add("into")
    calls = (word for word, after in pairwise(words) if after == "(")
    if barred.intersection(words[:-1] if words[-1:] == [";"] else words) or any(map(_FUNCTIONS.fullmatch, calls)):
        return False
    return not any(_is_excepted(word, excepted) for word in words)


def _is_excepted(name: str, excepted: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in excepted)
