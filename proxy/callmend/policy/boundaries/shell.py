"""`programs`: every command of a command line. Only a small part of the shell's grammar is inside."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_COMMAND = 64 * 1024
MAX_SHELLS = 4  # `bash -c` inside `bash -c`

_BASH = Language(tree_sitter_bash.language())
_GROUPS = {"program", "list", "pipeline", "subshell", "negated_command", "redirected_statement"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")", "!"}
_HARMLESS_REDIRECT = re.compile(r"[012]?>&[12]|(?:[012]?>>?|&>>?|<) ?/dev/null")
_SHELL = re.compile(r"(?:(?:/usr)?/bin/)?(?:ba|z|da|k)?sh")
_SHELL_FLAGS = re.compile(r"-[celux]+")

# The grammar and bash disagree on where some words end, mostly around backslashes. So the text between its nodes
# must be plain white space, and each word must be one word by this second, much narrower reading.
_BETWEEN_WORDS = re.compile(rb"[ \t]+(?:\\\n[ \t]*)*")
_BETWEEN_COMMANDS = re.compile(rb"(?:[ \t]\\\n|[ \t\n])*+")
_PIECE = re.compile(
    r"""(?P<bare>[^ \t\n'"\\$`;&|<>()]+|\$\Z)|\\(?P<escaped>.)|'(?P<single>[^']*)'"""
    r"""|"(?P<double>(?:[^"\\$`]|\\.|\$(?=[" ]))*+)\""""
)
_BRACES = re.compile(r"\{[^{]*?(?:,|\.\.)|\{[^}]*\{")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class _Outside(Exception):
    pass


def line_inside(line: str, allowed: Sequence[str], excepted: Sequence[str], depth: int = 0) -> bool:
    if len(line) > MAX_COMMAND or depth > MAX_SHELLS or _CONTROL.search(line):
        return False
    try:
        commands = list(commands_of(line))
    except _Outside:
        return False
    return bool(commands) and all(argv_inside(words, allowed, excepted, depth) for words in commands)


def argv_inside(words: Sequence[str], allowed: Sequence[str], excepted: Sequence[str], depth: int = 0) -> bool:
    if words[0] in ("eval", "trap", "alias") or re.search(r"[*?[=]", words[0]):
        return False
    if any(_holds_in_order(words, pattern.split()) for pattern in excepted):
        return False
    shell = next((index for index, word in enumerate(words) if _SHELL.fullmatch(word.rpartition("/")[2])), None)
    if shell is not None and any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in words[shell + 1 :]):
        *flags, script = words[shell + 1 :]
        if not all(map(_SHELL_FLAGS.fullmatch, flags)) or not line_inside(script, allowed, excepted, depth + 1):
            return False
        if shell == 0 and _SHELL.fullmatch(words[0]):
            return True
    return any(pattern == "*" or list(words[: len(pattern.split())]) == pattern.split() for pattern in allowed)


def commands_of(line: str) -> Iterator[list[str]]:
    """The words of each command, unquoted."""
    source = line.encode()
    root = Parser(_BASH).parse(source).root_node
    if root.has_error:
        raise _Outside
    nodes = [root]
    while nodes:
        node = nodes.pop()
        if node.type == "command":
            _require_gaps(node, source, _BETWEEN_WORDS)
            yield [_word(_text(child, source)) for child in node.children]
        elif node.type in _GROUPS:
            _require_gaps(node, source, _BETWEEN_COMMANDS)
            nodes += node.children
        elif not _is_inert(node, source):
            raise _Outside


def _is_inert(node: Node, source: bytes) -> bool:
    if node.type == "file_redirect":
        return bool(_HARMLESS_REDIRECT.fullmatch(_text(node, source)))
    if node.type == "comment":
        return source[node.start_byte - 1 : node.start_byte] in (b"", b" ", b"\t", b"\n")
    return node.type in _OPERATORS


def _require_gaps(node: Node, source: bytes, gap: re.Pattern[bytes]) -> None:
    start, end = (0, len(source)) if node.type == "program" else node.byte_range
    edges = [start, *(edge for child in node.children for edge in child.byte_range), end]
    gaps = [source[one:other] for one, other in zip(edges[::2], edges[1::2], strict=True)]
    if not all(map(gap.fullmatch, gaps[1:-1])) or not all(map(_BETWEEN_COMMANDS.fullmatch, (gaps[0], gaps[-1]))):
        raise _Outside


def _text(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()


def _word(text: str) -> str:
    pieces: list[re.Match[str]] = []
    while (start := pieces[-1].end() if pieces else 0) < len(text):
        if not (piece := _PIECE.match(text, start)):
            raise _Outside
        pieces.append(piece)
    if text.startswith("#") or _BRACES.search("".join(piece["bare"] or "" for piece in pieces)):
        raise _Outside
    return "".join(
        piece["bare"] or piece["escaped"] or piece["single"] or re.sub(r'\\([$`"\\])', r"\1", piece["double"] or "")
        for piece in pieces
    )


def _holds_in_order(words: Sequence[str], pattern: list[str]) -> bool:
    rest = iter(words)
    return all(any(_means(word, wanted, index == 0) for word in rest) for index, wanted in enumerate(pattern))


def _means(word: str, wanted: str, first: bool) -> bool:
    """Whether a program could take `word` for the excepted word `wanted`."""
    if wanted.startswith("--"):  # also as --name=value, or cut short
        name = word.partition("=")[0]
        return fnmatchcase(word, wanted) or (len(name) > 2 and wanted.startswith(name))
    if re.fullmatch(r"-[A-Za-z]{1,3}", wanted) and (flags := re.match(r"-([A-Za-z0-9]+)", word)):
        return set(wanted[1:]) <= set(flags[1])
    if first:
        return any(fnmatchcase(name.casefold(), wanted.casefold()) for name in (word, word.rpartition("/")[2]))
    return fnmatchcase(word, wanted) or (len(word) < 256 and "/" not in word and fnmatchcase(wanted, word))
