"""Gives a request back what earlier turns kept from its client, and keeps what this one does."""

from functools import cached_property
from typing import Any

from callmend.core.context import Context
from callmend.core.conversation import Ending
from callmend.core.progress import Progress
from callmend.core.remembered import Awaited, Remembered
from callmend.jsontext import JsonObject, dumps
from callmend.ledger.journal import TurnState
from callmend.ledger.memory import Memory
from callmend.ledger.news import News, gather_news
from callmend.ledger.services import Services
from callmend.ledger.traces import Traces
from callmend.wire.cap import shortened
from callmend.wire.codec import Codec
from callmend.wire.history import History
from callmend.wire.landmarks import Landmarks, Setting


class Recall:
    def __init__(self, codec: Codec[Any, Any], services: Services, context: Context) -> None:
        self.memory = Memory(services.state, context)
        self.news = News()
        self.traces = Traces()
        self._codec = codec
        self._history: History = codec.request.history
        self._services = services
        self._context = context
        self._continued: Remembered | None = None  # the memory of an unfinished reply that the model is to go on with

    @cached_property
    def landmarks(self) -> Landmarks:
        """Read it before anything is put into the history."""
        request = self._codec.request
        context = self._context
        setting = Setting(context.caller.attributes, request.previous or "", request.system, context.is_named)
        return Landmarks(self._history, setting)

    async def resolve_references(self, upstream_remembers: bool) -> None:
        """Fills in what the request refers to by id."""
        wanted = self._codec.wanted()
        stored = await self.memory.look_up(wanted, needed=not upstream_remembers) if wanted else {}
        self.news.awaited = self._codec.adopt(stored, upstream_remembers)

    async def restore(self, resumed: bool) -> None:
        """`resumed`: the request goes on with the turn that broke off at its own end, and so needs no word of it."""
        awaited = self.news.awaited
        if self.traces.memory or self.traces.format_1_memory:
            awaited = await self._restore_replies(resumed)
        if not awaited or self._history.unfinished():
            self.news = News(awaited=awaited)
            return
        self.landmarks  # noqa: B018 - before the note changes the history
        self.news = await gather_news(self._services, awaited)
        if self.news.note:
            self._history.add_note(len(self._history.items), self.news.note)
            self._history.changed = True

    async def _restore_replies(self, resumed: bool) -> list[Awaited]:
        """Returns the calls whose end the model has not been told."""
        landmarks = self.landmarks
        places = [place for place in landmarks.latest_places() if not (resumed and place == landmarks.place())]
        old_anchors = landmarks.format_1_anchors(bool(self._context.caller.user)) if self.traces.format_1_memory else []
        memories, broken_off = await self.memory.recall(landmarks.anchors, old_anchors, places)
        if landmarks.unfinished:
            self._continued = memories.get(len(landmarks.anchors) - 1)
        if memories:
            self._history.restore([(memory, landmarks.spans[number]) for number, memory in memories.items()])
        awaited = [*broken_off, *self.news.awaited, *(call for memory in memories.values() for call in memory.awaited)]
        told = {name for memory in memories.values() for name in memory.told}
        return list({call.name: call for call in awaited if call.name not in told}.values())

    async def keep(
        self, ending: Ending, visible: list[JsonObject], progress: Progress, turn: TurnState, again: bool
    ) -> None:
        codec = self._codec
        news = self.news
        rearranged = codec.is_rearranged and self._history.signed.search(dumps(visible))
        differs = rearranged or codec.has_announced
        memorable = bool(progress.memorable or news.note or turn.told or self._continued or differs)
        awaited = [call for call in news.awaited + turn.awaited if call.name not in turn.told]
        if others := codec.to_keep(ending, awaited, changed=memorable or progress.report.eventful):
            await self.memory.put(others)
        if not memorable:
            return
        unfinished = self.landmarks.unfinished
        real = Remembered(codec.transcript(ending), news.note, progress.reads, awaited, news.told + turn.told)
        real = (self._continued or Remembered(unfinished)).followed_by(real)
        await self.memory.keep(self.landmarks.anchors_of([*unfinished, *visible]), real, shortened(real), again)
