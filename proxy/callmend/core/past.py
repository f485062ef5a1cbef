"""The past of a conversation in neutral form: who said what, and each call with its result."""

from dataclasses import dataclass
from typing import Literal

# `attachment` is a document or file in a message. `callmend` is what callmend itself told the model.
Speaker = Literal["system", "user", "model", "attachment", "callmend"]


@dataclass(frozen=True, slots=True)
class Said:
    speaker: Speaker
    text: str


@dataclass(frozen=True, slots=True)
class Called:
    id: str
    tool: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Returned:
    """The result of the call with that id. `tool` is empty if the conversation no longer has the call."""

    id: str
    tool: str
    text: str
    failed: bool = False


Moment = Said | Called | Returned
