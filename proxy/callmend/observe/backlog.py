"""The audit entries that wait in memory to be written."""

import time
from collections import Counter, deque
from collections.abc import Iterator

from callmend.store.records import Packed

_BATCH_ITEMS = 500
_BATCH_BYTES = 2 * 1024 * 1024


class Backlog:
    """Oldest first. Entries that have the same schema share one copy of it."""

    def __init__(self) -> None:
        self.size = 0  # bytes
        self._items: deque[tuple[float, Packed]] = deque()  # each with the time when it came
        self._schemas: dict[str, bytes] = {}
        self._schema_uses: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Packed]:
        return (item for _, item in self._items)

    @property
    def longest_wait(self) -> float:
        if not self._items:
            return 0
        return time.monotonic() - self._items[0][0]

    def add(self, item: Packed) -> None:
        schema = self._schemas.setdefault(item.schema_id, item.schema)
        if schema is not item.schema:
            item = item._replace(schema=schema)
        self._schema_uses[item.schema_id] += 1
        if self._schema_uses[item.schema_id] == 1:
            self.size += len(schema)
        self.size += len(item.body)
        self._items.append((time.monotonic(), item))

    def batch(self) -> list[Packed]:
        """The oldest items, as many as one write should take. They stay here until they are dropped."""
        batch = []
        schemas = set()
        size = 0
        for item in self:
            batch.append(item)
            size += len(item.body)
            if item.schema_id not in schemas:
                schemas.add(item.schema_id)
                size += len(item.schema)
            if len(batch) == _BATCH_ITEMS or size >= _BATCH_BYTES:
                break
        return batch

    def drop(self, count: int) -> None:
        for _ in range(count):
            _, item = self._items.popleft()
            self.size -= len(item.body)
            self._schema_uses[item.schema_id] -= 1
            if not self._schema_uses[item.schema_id]:
                del self._schema_uses[item.schema_id]
                self.size -= len(self._schemas.pop(item.schema_id))
