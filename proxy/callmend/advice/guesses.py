"""What names suggest about a tool. A description is never read for this: whoever wrote it may wish to be trusted."""

import re

from callmend.jsontext import JsonObject

_READING = frozenset("check count describe fetch find get list look lookup query read search show view".split())  # noqa: SIM905
_ACTING = frozenset(
    """add and apply approve cancel charge clear commit create delete deploy drop edit eval exec execute in insert
    install kill modify move or out pay post publish purge push put remove rename replace reset restart revoke run save
    send set start stop then transfer update upload write""".split()  # noqa: SIM905
)
_SECRET = re.compile(
    r"(.*_)?(password|passwd|passphrase|secret|credentials?|cvv|cvc|otp|(api|private|secret|access)_?key|card_number"
    r"|(access|refresh|auth|api|bearer|session)_token)|token"
)
_IDENTITY = re.compile(r"(user|customer)_id")
_BOUNDARIES: list[tuple[str, JsonObject]] = [
    (r"(.*_)?(paths?|file_?(name|path)|dir|directory|folder|patch)|files?", {"within": ["/srv/project"]}),
    (r"(.*_)?ur[li]s?", {"hosts": ["example.com"]}),
    (r"commands?|cmd|argv", {"programs": ["ls", "git status"], "else": "approve"}),
    (r"(.*_)?sql(_.*)?|statement", {"statements": ["select"]}),
]


def only_reads(tool: str) -> bool:
    words = _words(tool.rpartition(".")[2].rpartition("__")[2])
    return bool(words) and words[0] in _READING and not _ACTING.intersection(words)


def is_secret(argument: str) -> bool:
    return bool(_SECRET.fullmatch("_".join(_words(argument))))


def is_identity(argument: str) -> bool:
    return bool(_IDENTITY.fullmatch("_".join(_words(argument))))


def is_code(argument: str) -> bool:
    return _words(argument) in (["code"], ["script"], ["expression"])


def boundary(tool: str, argument: str) -> JsonObject | None:
    """An example of the boundary that suits the argument, if any does."""
    name = "_".join(_words(argument))
    if name == "query" and {"sql", "db", "database", "query"}.intersection(_words(tool)):
        name = "sql"
    return next((example for pattern, example in _BOUNDARIES if re.fullmatch(pattern, name)), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower())
