"""The routes under /admin/api."""

import os
import secrets
from typing import Literal

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from callmend.core.ports import StoreError
from callmend.jsontext import loads
from callmend.ledger.queue import ApprovalQueue
from callmend.server.admin.decisions import answer
from callmend.server.admin.record import record_routes
from callmend.server.admin.replies import invalid, json_reply, refusal
from callmend.server.admin.token import OFF, admin_token
from callmend.server.config import ADMIN
from callmend.server.runtime import Runtime
from callmend.store import Store
from callmend.wire.errors import ApiError, bad_request

_MAX_BODY = 64 * 1024


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decision: Literal["approve", "deny"]
    reason: str | None = Field(default=None, max_length=2000)
    approver: str | None = Field(default=None, max_length=200)


def add_api(app: FastAPI, runtime: Runtime) -> None:
    store = runtime.store
    queue = ApprovalQueue(store)
    api = APIRouter(prefix="/admin/api", dependencies=[Depends(_Guard(store))])

    api.include_router(record_routes(runtime))

    @api.get("/me")
    async def me() -> Response:
        return json_reply({"name": ADMIN, "admin": True})

    @api.get("/approvals")
    async def approvals() -> Response:
        return json_reply({"data": [question.public() for question in await queue.pending()]})

    @api.post("/approvals/{approval_id}")
    async def decide(approval_id: str, request: Request) -> Response:
        said = await _decision(request)
        approve = said.decision == "approve"
        return json_reply(
            (await answer(queue, approval_id, approve, said.approver or "admin", said.reason or "")).public()
        )

    @api.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def other() -> Response:
        raise ApiError(404, "not_found", "The admin API has GET calls, totals and approvals, and POST approvals/{id}.")

    app.include_router(api)
    for kind in (ApiError, StoreError, RequestValidationError):
        app.add_exception_handler(kind, refusal)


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
        raise invalid(error.errors()) from None
