"""Fuzzes the reading of calls in text. Needs atheris, and runs outside CI.

python -m tests.fuzz.text_calls -max_total_time=120
"""

import re
import sys

import atheris

with atheris.instrument_imports(include=["callmend.repair.text"]):
    from tests.support.text_calls import MARKED, QUOTED, REASKED, TOOLBOX, UNMARKED, scan

EXAMPLES = [example for _, example in MARKED + UNMARKED + REASKED + QUOTED]
PARTS = sorted({part for example in EXAMPLES for part in re.findall(r"<[^<>]*>|\w+|`+|\W", example)})
PARTS += ["save", "patch", "bash", "anything", "items", "\\", "'''", "#", "/*", "\r", "\t", "~~~", "\0", "\ud800", "1e"]


def reply(data):
    """Examples from the docs, edited: random bytes alone would seldom spell a marker."""
    text = ""
    while data.remaining_bytes():
        at, kind = data.ConsumeIntInRange(0, len(text)), data.ConsumeIntInRange(0, 4)
        if kind == 0:
            text += data.PickValueInList(EXAMPLES)
        elif kind == 1:
            text = text[:at] + text[at + data.ConsumeIntInRange(1, 64) :]
        else:
            text = text[:at] + (data.ConsumeUnicode(3) if kind == 2 else data.PickValueInList(PARTS)) + text[at:]
    return text


def check(raw):
    data = atheris.FuzzedDataProvider(raw)
    size, beside_calls, text = data.ConsumeIntInRange(1, 9), data.ConsumeBool(), reply(data)
    shown, calls = scan([text], beside_calls)
    assert scan((text[at : at + size] for at in range(0, len(text), size)), beside_calls) == (shown, calls), text
    assert calls or shown == text, text
    for call in calls:
        assert call.written, text
        for verdict in TOOLBOX.check(call):
            if verdict.action == "allow":
                assert verdict.tool.kind != "builtin", text
                assert not TOOLBOX.validate(verdict.name, verdict.arguments), text


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-max_len=96", *sys.argv[1:]], check)
    atheris.Fuzz()
