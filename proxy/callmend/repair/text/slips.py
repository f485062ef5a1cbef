"""Finds a tag inside a value that was meant to end it, or to open the next argument, and is misspelt or misplaced."""

import re
from collections import Counter
from collections.abc import Collection

_OF_AN_ARGUMENT = r"(?:\w{1,16}[:|_])?(?i:para?m[a-z]{0,6}|arg_(?:key|value))"
_AFTER_A_CLOSER = re.compile(r"[ \t]{0,16}(?:[\r\n<]|\Z)")
_BEFORE_A_MENTION = (" ", '"', "'", "`", "(")


def has_slipped_tag(value: str, key: str, missing: Collection[str]) -> bool:
    """`missing` are the arguments that may still come. A tag with its pair, or within a sentence, is no slip."""
    names = "|".join(map(re.escape, [key, *missing]))
    tags = list(re.finditer(rf"<(/?)({_OF_AN_ARGUMENT}|{names})([ =][^<>\n]{{0,200}}[^<>\n/])?>", value))
    surplus: Counter[str] = Counter()  # of opening tags over closing ones
    for tag in tags:
        surplus[tag[2]] += -1 if tag[1] else 1
    for tag in tags:
        is_closer, name, attributes = tag.groups("")
        before = value[tag.start() - 1 : tag.start()]
        if is_closer:
            slipped = surplus[name] < 0 and name not in missing and _AFTER_A_CLOSER.match(value, tag.end()) is not None
        elif surplus[name] <= 0:
            slipped = False
        elif name in missing:
            slipped = before == "\n" and not attributes
        elif attributes:
            slipped = any(word in missing for word in re.findall(r"[\w.-]+", attributes))
        else:
            slipped = "arg_" in name and before not in _BEFORE_A_MENTION
        if slipped:
            return True
    return False
