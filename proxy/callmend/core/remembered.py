"""What callmend and the model exchanged behind one reply, as it is kept for the conversation's next request."""

from dataclasses import dataclass, field

from callmend.jsontext import JsonObject

MAX_RESTORED_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class Awaited:
    """A call whose end the model has yet to be told of."""

    approval: str  # the id of the approval that it waits for, if any
    tool: str
    call_id: str
    expires: float  # when that approval expires
    call: str = ""  # a digest, by which the same call is known if the model makes it again
    write: str = ""  # the key of its execution record, if callmend runs it
    held: bool = False  # the approval is that of another call of its reply
    arguments: str = ""  # only for a call that is missing from the transcript, because its turn broke off
    batch: str = ""  # only for a write. A later batch has a greater id.

    @property
    def name(self) -> str:
        return self.write or self.approval


@dataclass(slots=True)
class Remembered:
    """The native items that really stood where the client has one reply."""

    items: list[JsonObject]  # empty for an exchange that is too old to fit under the cap
    note: str = ""  # callmend's words, which were added to the message before the items
    reads: list[str] = field(default_factory=list)  # ids of the calls whose results may be shortened
    awaited: list[Awaited] = field(default_factory=list)
    told: list[str] = field(default_factory=list)  # the names of the awaited calls whose end the model has learnt
    shortened: bool = False  # the results of `reads` have been shortened

    def followed_by(self, later: "Remembered") -> "Remembered":
        return Remembered(
            self.items + later.items,
            self.note or later.note,
            self.reads + later.reads,
            self.awaited + later.awaited,
            self.told + later.told,
        )
