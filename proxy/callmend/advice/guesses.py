"""What names suggest about a tool. A description is never read for this: whoever wrote it may wish to be trusted."""

import re
from collections.abc import Sequence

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
_RECIPIENT = re.compile(
    r"to|b?cc|(.*_)?(recipients?|participants?|attendees?|invitees?|e_?mails?|e_?mail_address(es)?|phone(_numbers?)?)"
    r"|(to|b?cc|reply_to)_(address(es)?|numbers?)"
)
_ACCOUNT = re.compile(r"(.*_)?(iban|payee|beneficiary|account|wallet)(_(id|number|address))?")
_URL = re.compile(r"(.*_)?(ur[li]s?|links?|webhook)")
_MESSAGE = re.compile(r"(.*_)?(body|message|text|html|content|description|subject)")
_SOURCES = ["user", "system", "*/*"]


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


def origin_rules(tool: str, arguments: Sequence[str]) -> dict[str, JsonObject]:
    """Rules on where a value came from, by argument. A URL carries data out even when the tool only reads it."""
    names = {argument: "_".join(_words(argument)) for argument in arguments}
    targets = [argument for argument, name in names.items() if _URL.fullmatch(name)]
    recipients = []
    if not only_reads(tool):
        recipients = [argument for argument, name in names.items() if _RECIPIENT.fullmatch(name)]
        targets += recipients
        targets += [argument for argument, name in names.items() if _ACCOUNT.fullmatch(name)]
    rules: dict[str, JsonObject] = {argument: {"from": _SOURCES, "else": "approve"} for argument in targets}
    for argument, name in names.items():
        if recipients and _MESSAGE.fullmatch(name):
            rules[argument] = {"links_from": _SOURCES, "else": "approve"}
    return rules


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower())
