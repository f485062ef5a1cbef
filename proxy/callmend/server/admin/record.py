"""The admin API's routes that read the audit record. One set of filters serves the list and the totals."""

import math
import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from callmend.core.events import Outcome
from callmend.jsontext import Json
from callmend.server.admin.replies import json_reply
from callmend.server.runtime import Runtime
from callmend.store import Filter, Record, Store
from callmend.wire.errors import ApiError, bad_request


class Filters(BaseModel):
    seconds: int | None = Field(default=None, ge=1, le=10**9)  # how far back the period reaches
    until: float | None = Field(default=None, ge=0, le=2**40)
    outcome: Outcome | None = None
    tool: str | None = None
    made_up: bool = True  # whether `tool` also matches a name that the request did not offer
    model: str | None = None
    caller: str | None = None
    user: str | None = None
    cause: str | None = None
    shadow: str | None = None
    approver: str | None = None
    request: str | None = None

    def as_filter(self) -> Filter:
        values = self.model_dump(include=Filters.model_fields.keys() - {"seconds", "until"})
        until = math.inf if self.until is None else self.until
        since = min(until, time.time()) - self.seconds if self.seconds else 0.0
        return Filter(since=max(since, 0.0), until=until, **values)


class TotalsQuery(Filters):
    seconds: int = Field(default=86400, ge=1, le=10**9)


class CallsQuery(Filters):
    limit: int = Field(default=100, ge=1, le=1000)
    before: int | None = Field(default=None, ge=0, le=2**53)
    after: int | None = Field(default=None, ge=0, le=2**53)


def record_routes(runtime: Runtime) -> APIRouter:
    routes = APIRouter()
    store = runtime.store

    @routes.get("/calls")
    async def calls(query: Annotated[CallsQuery, Query()]) -> Response:
        await runtime.recorder.flush()
        return json_reply(await _calls(store, query))

    @routes.get("/calls/{entry_id}")
    async def call(entry_id: str) -> Response:
        await runtime.recorder.flush()
        record = await store.entry(entry_id)
        if record is None:
            raise ApiError(404, "call_not_found", "The record has no such call. It may have been pruned.")
        return json_reply(record.as_json())

    @routes.get("/totals")
    async def totals(query: Annotated[TotalsQuery, Query()]) -> Response:
        await runtime.recorder.flush()
        return json_reply(await store.totals(query.as_filter()))

    return routes


async def _calls(store: Store, query: CallsQuery) -> Json:
    """Newest first. A poller passes `head` as its next `after`, which spares a rare filter a search of everything."""
    where = query.as_filter()

    def page(records: list[Record], head: int) -> Json:
        period = {"since": where.since} if query.seconds else {}
        return {"data": [record.as_json() for record in records], "head": head, **period}

    if query.after is not None:
        if query.before is not None:
            raise bad_request("Give `before` or `after`, and not both.")
        records, head = await store.following(query.after, where, query.limit)
        if len(records) < query.limit:
            return page(records[::-1], head)
    if query.before is None:
        return page(*await store.newest(where, query.limit))
    head = await store.head()
    return page(await store.latest(where, query.limit, query.before), head)
