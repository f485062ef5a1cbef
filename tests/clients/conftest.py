"""Real clients, unchanged but for their base URL, each through a repair, a re-ask and a second turn."""

import os
from dataclasses import dataclass, field

import pytest

from tests.support.model import Model
from tests.support.native import BAD, SLOPPY
from tests.support.replies import Says, calls, new_id

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@dataclass
class Hotel:
    model: Model
    url: str
    questions: list = field(default_factory=lambda: [new_id("Book room 12. "), "Now book room 7."])
    booked: list = field(default_factory=list)

    def book(self, room: str, nights: int = 1) -> str:
        """Books a room."""
        self.booked.append((room, nights))
        return "booked"

    def check(self, answers):
        assert answers == ["Room 12 is yours.", "So is room 7."]
        assert self.booked == [("12", 2), ("7", 3)]
        assert len(self.model.requests) == 5
        assert sum("booked" in str(result) for result in self.model.requests[-1].results) == 2


@pytest.fixture
def hotel(proxy, model):
    """No client's own validation could pass these calls: the first is not JSON, and the second lacks its room."""
    replies = [
        calls("functions.book", str(SLOPPY)),
        Says("Room 12 is yours."),
        calls("book", BAD, text="One moment."),
        calls("book", {"room": "7", "nights": 3}),
        Says("So is room 7."),
    ]
    model.play(*(Says(reply.text, reply.calls, thinks="Let me think.") for reply in replies))
    return Hotel(model, proxy.url)


@pytest.fixture(params=[False, True], ids=["plain", "stream"])
def stream(request):
    return request.param
