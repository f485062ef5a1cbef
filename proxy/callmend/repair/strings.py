"""Reads the inside of quoted strings, and decides whether their backslashes are escapes."""

import re

_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROL = re.compile(r"[\x00-\x1f]")
_SIMPLE = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "\\": "\\"}
# What Python or JavaScript reads as an escape, and JSON does not, or the reverse.
_DISPUTED = {'"': "'xU\n", "'": "/av01234567\n"}
# Once decoded, the remains of a path or a pattern: `\b`, `\f`, `C:\new`, `docs\readme`.
_MISREAD = re.compile(r"[\b\f]|\A[A-Za-z]:[\n\r\t]|\A[^ \n\r\t]*+[\n\r\t][^ ]*[^ \n]\Z")
# Before decoding: an escape that was far more likely meant as a backslash and a letter.
_UNLIKELY_ESCAPE = re.compile(
    r"""\\(?<!\\\\)(?:[bf][A-Za-z]|r[a-z])                          # \begin, \frac, docs\readme
    | (?:["'][c-zC-PR-Z]|[ =][C-H]):\\(?:[nt][a-z0-9]|x\w|u00[2-7])  # C:\temp, and C:\x64 in Python or respelt
    | ["'](?:\.\.?|~|%\w++%|\\\\[\w.-]++)\\[nt][a-z0-9]              # ..\new, %HOME%\temp, \\server\tmp
    | ["'][A-Za-z]:(?:\\\\[\w.-]++)++\\[nt][a-z]{2}                  # C:\\Users\temp
    | ["'][\w-]++(?:\\[nt][a-z][\w-]*+)++\.\w{1,4}["']               # src\test.py
    """,
    re.VERBOSE,
)


def misreads_backslash(text: str) -> bool:
    """Whether JSON or Python `text` holds a path or a pattern whose single backslashes all happen to be escapes."""
    return "\\" in text and _UNLIKELY_ESCAPE.search(text) is not None


class TwoReadings(Exception):
    """Some backslashes can only be literal, so those that look like escapes may be literal too."""


class Escapes:
    """Decodes the strings of one text, since a stray backslash in one casts doubt on the escapes of another."""

    def __init__(self) -> None:
        self.rules: list[str] = []
        self._misread = False

    def decode(self, body: str, quote: str) -> str:
        """Raises TwoReadings, or UnicodeError for half a surrogate pair."""
        if "raw_newline" not in self.rules and _CONTROL.search(body):
            self.rules.append("raw_newline")
        if "\\" not in body:
            return body
        meanings = {escape: _meaning(escape, quote) for escape in set(_ESCAPE.findall(body))}
        text = _ESCAPE.sub(lambda match: meanings[match[0]], body)
        escapes = {escape for escape, meaning in meanings.items() if meaning != escape}
        if len(escapes) < len(meanings):
            if escapes - {"\\" + quote}:  # the string would have ended at a quote that was not escaped
                raise TwoReadings
            if "stray_backslash" not in self.rules:
                self.rules.append("stray_backslash")
        elif escapes & {"\\b", "\\f", "\\n", "\\r", "\\t"} and _MISREAD.search(text):
            self._misread = True
        if self._misread and "stray_backslash" in self.rules:
            raise TwoReadings
        return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _meaning(escape: str, quote: str) -> str:
    """The character that `escape` stands for, or `escape` itself when it stands for none."""
    letter = escape[1]
    digits = escape[2:]
    if letter in _DISPUTED[quote] and (digits or letter not in "xU"):
        raise TwoReadings
    if digits:
        return chr(int(digits, 16))
    return letter if letter in "\"'/" else _SIMPLE.get(letter, escape)
