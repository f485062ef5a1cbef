"""What callmend and the model exchanged behind one reply, as it is kept for the conversation's next request."""

from dataclasses import dataclass, field

from callmend.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class Awaited:
    """A call that the model was told is pending."""

    approval: str
    tool: str
    call_id: str
    expires: float


@dataclass(slots=True)
class Remembered:
    """The native items that really stood where the client has one reply."""

    items: list[JsonObject]
    note: str = ""  # was added to the message before them
    reads: list[str] = field(default_factory=list)  # ids of the calls whose results may be shortened
    awaited: list[Awaited] = field(default_factory=list)
    told: list[str] = field(default_factory=list)  # approvals whose outcome the note gave

    def followed_by(self, later: "Remembered") -> "Remembered":
        return Remembered(
            self.items + later.items,
            self.note or later.note,
            self.reads + later.reads,
            self.awaited + later.awaited,
            self.told + later.told,
        )
