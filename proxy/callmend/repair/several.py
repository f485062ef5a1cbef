"""Tells whether a string that was given for a list is one item, or may hold several."""

import re

_NOTHING = ("", "null", "none", "nil", "n/a")
_SEPARATOR = re.compile(r"[,;|，、；｜﹐﹑､،؛፣፤၊·•・\t\n\v\f\r\x85\u2028\u2029]|\\n|  |\s(?:&&?|[+/])\s")
_NOTATION = re.compile(
    r"""\A[\[{("'<] | </\w         # a bracket, a quote or markup
    | \A(?:[-*]|\d\d?[.)])\s       # a bullet
    | \s--?[^\W\d]                 # a command line
    | @[\w.-]*+[^\w@]\S{0,64}?@    # two addresses
    """,
    re.VERBOSE,
)
_CONJUNCTION = re.compile(
    r"""\s(?i:and|or|plus|then|as\ well\ as|und|oder|och|oraz|dan)\s
    | \s(?:et|ou|y|e|o|i|en|og|ja|ve|și|és|và|και|и|і|та|или|أو|और|या|এবং|및)\s
    | \s[وו] | [和与與及或] | [^\Wぁ-ん][とや][^\Wぁ-ん] | [와과]\s | และ
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"[./@#]\w|\w[-_]\d|\A(?:\d+|[A-Z]{3,5})\Z")  # a path, an address, a number or a code


def is_one_item(text: str) -> bool:
    if text.strip().lower() in _NOTHING:
        return False
    if any(sign.search(text.lstrip()) for sign in (_SEPARATOR, _NOTATION, _CONJUNCTION)):
        return False
    words = text.split()
    identifiers = [word for word in words if _IDENTIFIER.search(word)]
    if len(words) > 1 and len(identifiers) == len(words):
        return False
    return sum(not word[0].isdigit() for word in identifiers) < 2
