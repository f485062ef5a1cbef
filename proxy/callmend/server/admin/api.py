"""The routes under /admin/api."""

import os
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from callmend.core.events import Outcome
from callmend.core.ports import StoreError
from callmend.jsontext import Json, dumps, loads
from callmend.server.admin.decisions import answer
from callmend.server.admin.token import OFF, admin_token
from callmend.server.runtime import Runtime
from callmend.store import Filter, Store
from callmend.turn.approvals import pending
from callmend.wire.errors import ApiError, bad_request

_MAX_BODY = 64 * 1024
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Search(BaseModel):
    outcome: Outcome | None = None
    tool: str | None = None
    model: str | None = None
    caller: str | None = None
    user: str | None = None
    request: str | None = None
    limit: int = Field(default=100, ge=1, le=1000)
    before: int | None = Field(default=None, ge=0, le=2**53)
    after: int | None = Field(default=None, ge=0, le=2**53)


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decision: Literal["approve", "deny"]
    reason: str | None = Field(default=None, max_length=2000)
    approver: str | None = Field(default=None, max_length=200)


def add_api(app: FastAPI, runtime: Runtime) -> None:
    store = runtime.store
    api = APIRouter(prefix="/admin/api", dependencies=[Depends(_Guard(store))])

    @api.get("/calls")
    async def calls(search: Annotated[Search, Query()]) -> Response:
        await runtime.recorder.flush()
        return _json(await _calls(store, search))

    @api.get("/totals")
    async def totals(seconds: Annotated[int, Query(ge=1, le=10**9)] = 86400) -> Response:
        await runtime.recorder.flush()
        return _json(await store.totals(Filter(since=time.time() - seconds)))

    @api.get("/approvals")
    async def approvals() -> Response:
        return _json({"data": [approval.public() for approval in await pending(store)]})

    @api.post("/approvals/{approval_id}")
    async def decide(approval_id: str, request: Request) -> Response:
        said = await _decision(request)
        approve = said.decision == "approve"
        return _json((await answer(store, approval_id, approve, said.approver or "admin", said.reason or "")).public())

    @api.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def other() -> Response:
        raise ApiError(404, "not_found", "The admin API has GET calls, totals and approvals, and POST approvals/{id}.")

    app.include_router(api)
    for kind in (ApiError, StoreError, RequestValidationError):
        app.add_exception_handler(kind, _refusal)


class _Guard:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._token: str | None = None

    async def __call__(self, request: Request) -> None:
        self._token = self._token or await admin_token(self._store)
        if self._token is None:
            raise ApiError(503, "admin_off", f"The admin routes are off. {OFF}")
        scheme, _, sent = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        if not (scheme.lower() == b"bearer" and secrets.compare_digest(sent.strip(), os.fsencode(self._token))):
            where = "It is CALLMEND_ADMIN_TOKEN or, if that is unset, the end of the link that `callmend serve` prints."
            raise ApiError(401, "invalid_admin_token", f"Send the admin token as `Authorization: Bearer`. {where}")


async def _calls(store: Store, search: Search) -> Json:
    """Newest first. A poller passes `head` as its next `after`, which spares a rare filter a search of everything."""
    where = Filter(**search.model_dump(exclude={"limit", "before", "after"}))
    if search.after is not None:
        if search.before is not None:
            raise bad_request("Give `before` or `after`, and not both.")
        records, head = await store.following(search.after, where, search.limit)
        if len(records) < search.limit:
            return {"data": [record.as_json() for record in reversed(records)], "head": head}
    head = await store.head()
    records = await store.latest(where, search.limit, head + 1 if search.before is None else search.before)
    return {"data": [record.as_json() for record in records], "head": head}


async def _decision(request: Request) -> Decision:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY:
            raise ApiError(413, "request_too_large", f"The body is larger than the limit of {_MAX_BODY:,} bytes.")
    try:
        sent = loads(body)
    except ValueError:
        sent = None
    if not isinstance(sent, dict):
        raise bad_request('The body must be a JSON object such as {"decision": "approve"}, with each key once.')
    try:
        return Decision.model_validate(sent)
    except ValidationError as error:
        raise _invalid(error.errors()) from None


def _invalid(faults: Sequence[Any]) -> ApiError:
    return bad_request(" ".join(f"{(fault['loc'] or ['body'])[-1]}: {fault['msg']}." for fault in faults))


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = _invalid(error.errors())
    elif not isinstance(error, ApiError):
        error = ApiError(503, "store_unavailable", str(error))
    response = _json(error.render(anthropic=False), error.status)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


def _json(value: Json, status: int = 200) -> Response:
    return Response(dumps(value), status, _HEADERS, "application/json")
