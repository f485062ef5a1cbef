"""Why a command is outside."""

from typing import Literal

from callmend.policy.shell.values import shown

MAX_WORD = 120  # characters that a message quotes

Effect = Literal["network", "install", "destroy", "system", "secret", "unknown"]

EFFECTS: dict[str, str] = {
    "network": "reaches beyond this machine",
    "install": "installs or removes software",
    "destroy": "can destroy work",
    "system": "acts on the machine, or on its other processes",
    "secret": "can reveal a secret",
    "unknown": "has effects that callmend cannot work out",
}


class Concern(Exception):
    """`word` is the part of the command that is at fault, and `why` ends a sentence about it, or is one."""

    def __init__(self, word: str, why: str = EFFECTS["unknown"]) -> None:
        super().__init__(word, why)
        self.word = shown(word)
        self.why = why

    def __str__(self) -> str:
        if not self.word:
            return f"{self.why}."
        word = " ".join(self.word.split())
        if len(word) > MAX_WORD:
            word = f"{word[: MAX_WORD // 2]}…{word[-MAX_WORD // 2 :]}"
        return f"`{word}` {self.why}."
