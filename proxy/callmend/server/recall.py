"""Gives a request back what earlier turns kept from its client, and keeps what this one does."""

from typing import Any

from callmend.core.conversation import Ending
from callmend.core.remembered import Awaited, Remembered
from callmend.jsontext import JsonObject, dumps
from callmend.turn.journal import Progress
from callmend.turn.memory import Memory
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
        stored = await memory.look_up(wanted, needed=not upstream_remembers) if wanted else {}
        self._awaited = self._codec.adopt(stored, upstream_remembers)
        if (policy_remembers or history.is_signed()) and history.may_have_replies() and await memory.in_use():
            await self._restore_replies()
        self._awaited = list({call.approval: call for call in self._awaited}.values())
        if self._awaited and not history.unfinished():
            self._note, self._told = await memory.news(self._awaited)
        if self._note:
            history.add_note(len(history.items), self._note)
            history.changed = True

    async def _restore_replies(self) -> None:
        replies = self._history.replies()
        if memories := await self._memory.recall([name for name, _ in replies]):
            self._history.restore([(memories[name], span) for name, span in replies if name in memories])
            told = {approval for found in memories.values() for approval in found.told}
            awaited = (*self._awaited, *(call for found in memories.values() for call in found.awaited))
            self._awaited = [call for call in awaited if call.approval not in told]

    async def keep(self, ending: Ending, visible: list[JsonObject], progress: Progress, again: bool) -> None:
        codec, history = self._codec, self._history
        rearranged = (codec.hidden or codec.attempts[-1].found) and history.signed.search(dumps(visible))
        memorable = bool(progress.memorable or self._note or history.continued or rearranged)
        awaited = [call for call in self._awaited if call.approval not in self._told] + progress.awaited
        if others := codec.to_keep(ending, awaited, changed=memorable or progress.report.eventful):
            await self._memory.put(others)
        if memorable:
            real = Remembered(codec.transcript(ending), self._note, progress.reads, progress.awaited, self._told)
            await self._memory.keep(*history.file(visible, real), again)
