"""Gives a request back what earlier turns kept from its client, and keeps what this one does."""

from typing import Any

from callmend.jsontext import JsonObject, dumps
from callmend.turn.journal import Progress
from callmend.turn.loop import Ending
from callmend.turn.memory import Awaited, Memory, Remembered
from callmend.wire.codec import Codec
from callmend.wire.history import History


class Recall:
    def __init__(self, codec: Codec[Any, Any], memory: Memory) -> None:
        self._codec, self._memory = codec, memory
        self._history: History = codec.request.history
        self._awaited: list[Awaited] = []
        self._note, self._told = "", list[str]()

    async def restore(self, policy_remembers: bool, upstream_remembers: bool) -> None:
        history, memory = self._history, self._memory
        wanted = self._codec.wanted()
        self._awaited = self._codec.adopt(await memory.look_up(wanted) if wanted else {}, upstream_remembers)
        if (policy_remembers or history.signed.search(history.raw)) and await memory.in_use():
            memories = await memory.recall([name for name, _ in history.replies()])
            history.restore(memories)
            told = {approval for remembered in memories.values() for approval in remembered.told}
            self._awaited += [
                call for found in memories.values() for call in found.awaited if call.approval not in told
            ]
        if self._awaited:
            self._awaited = list({call.approval: call for call in self._awaited}.values())
            self._note, self._told = await memory.news(self._awaited)
        if self._note:
            history.add_note(len(history.items), self._note)
            history.changed = True

    async def keep(self, ending: Ending, visible: list[JsonObject], progress: Progress, again: bool) -> None:
        codec, history = self._codec, self._history
        awaited = [call for call in self._awaited if call.approval not in self._told] + progress.awaited
        others = codec.to_keep(ending, awaited, changed=progress.report.eventful)
        anchors, items = [], []
        rearranged = codec.hidden or codec.attempts[-1].found
        if progress.memorable or self._note or (rearranged and history.signed.search(dumps(visible))):
            anchors = history.anchors_of_next(visible)
            items = codec.transcript(ending)
        if anchors or others:
            remembered = Remembered(items, self._note, progress.reads, progress.awaited, self._told)
            await self._memory.keep(anchors, remembered, others, again)
