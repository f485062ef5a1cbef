"""What a turn needs from the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from callmend.core.events import AuditEntry


class StoreError(Exception):
    """The store cannot be reached or used. The message names the cause and holds no password."""


@dataclass(frozen=True, slots=True)
class Swap:
    """Sets `key` to `new` for `seconds`, provided that it holds `old`. None stands for no value."""

    key: str
    old: bytes | None
    new: bytes | None
    seconds: float


@dataclass(frozen=True, slots=True)
class Take:
    """Uses one of the `count` places that `key` has in any `seconds`."""

    key: str
    count: int
    seconds: float


class State(Protocol):
    """Expiring values, shared by every worker and replica. Each method raises StoreError promptly in an outage."""

    async def get(self, *keys: str) -> list[bytes | None]: ...

    async def put(self, key: str, value: bytes, seconds: float) -> None: ...

    async def scan(self, group: str) -> dict[str, bytes]:
        """The keys that start with `group:`, at a cost that does not depend on the other groups. Only `approval`."""

    async def audited(self, entry_id: str) -> AuditEntry | None:
        """That audit entry, if it is stored whole."""

    async def commit(
        self, swaps: Sequence[Swap], takes: Sequence[Take] = (), entries: Sequence[AuditEntry] = ()
    ) -> Swap | Take | None:
        """Does all of it durably, audit entries included, or none of it. Returns the first step that cannot be done."""
