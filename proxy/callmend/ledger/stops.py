"""Finds the calls of a turn whose client has only the start of its reply, or none of it, as after a press of Stop.

Memory finds a reply by all its words, so it misses such a one. Each place of a conversation therefore lists the turns
that began there. Several conversations can share a place, and a turn that is not surely this one's is left untold.

| At the place, the request has | It is told of                                                             |
|-------------------------------|---------------------------------------------------------------------------|
| a reply that memory knows     | nothing                                                                   |
| its end                       | nothing: it is a retry, or a turn of its own                              |
| its `previous_response_id`    | the unanswered turns whose client has left                                |
| anything else                 | the one turn that fits the words of its reply; nothing, if several do     |
"""

from collections.abc import Sequence
from dataclasses import dataclass

from callmend.core.remembered import Awaited
from callmend.ledger.leases import Leases

WORDS_KEPT = 200  # characters
_MOST_TURNS = 16


@dataclass(frozen=True, slots=True)
class PastTurn:
    id: str
    calls: list[Awaited]  # its writes, and the calls that asked for approval
    words: str | None = None  # the start of what its client was sent. None while it runs, and after a crash.
    answered: bool = False


def with_turn(turns: Sequence[PastTurn], turn: PastTurn) -> list[PastTurn]:
    """The list of a place, with `turn` as it now stands. From a full list, the oldest answered turn goes first."""
    others = [other for other in turns if other.id != turn.id]
    if len(others) >= _MOST_TURNS:
        others.remove(next((other for other in others if other.answered), others[0]))
    return [*others, turn]


def is_answered(turns: Sequence[PastTurn], turn_id: str) -> bool:
    return any(turn.id == turn_id and turn.answered for turn in turns)


async def left_unanswered(turns: Sequence[PastTurn], leases: Leases) -> list[PastTurn]:
    """Those that got no answer, and whose client has left."""
    unanswered = [turn for turn in turns if not turn.answered]
    present = await leases.alive([turn.id for turn in unanswered])
    return [turn for turn in unanswered if turn.id not in present]


async def stopped_at(turns: Sequence[PastTurn], words: str, is_named: bool, leases: Leases) -> list[PastTurn]:
    """The turn of which a client has kept only `words`, if there is just one that it can be."""
    words = words[:WORDS_KEPT]
    answered = [turn for turn in turns if turn.answered and (turn.words or "").startswith(words)]
    if is_named:
        # A client may have put words of its own in the place of the reply.
        unanswered = [turn for turn in turns if not turn.answered]
        fitting = [turn for turn in unanswered if turn.calls or _may_have_said(turn, words)] or answered
    else:
        fitting = [turn for turn in await left_unanswered(turns, leases) if _may_have_said(turn, words)]
        if words:
            fitting += answered
    return fitting if len(fitting) == 1 else []


def _may_have_said(turn: PastTurn, words: str) -> bool:
    """A client may have lost the end of what it was sent, or added words of its own, such as an error's."""
    sent = turn.words or ""
    return sent.startswith(words) or words.startswith(sent)
