"""The routes under /admin/api, and who may use each."""

from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from callmend.core.ports import StoreError
from callmend.server.admin.approvals import approval_routes
from callmend.server.admin.holders import Holder, Holders
from callmend.server.admin.links import Links
from callmend.server.admin.record import record_routes
from callmend.server.admin.replies import json_reply, refusal
from callmend.server.runtime import Runtime
from callmend.wire.errors import ApiError

_ROUTES = "GET me, calls, calls/{id}, totals, approvals and approvals/{id}, and POST approvals/{id}"


def add_api(app: FastAPI, runtime: Runtime) -> None:
    holders = Holders(runtime.store, runtime.config, Links(runtime.store, runtime.options, runtime.config))

    async def identify(request: Request) -> Holder:
        return await holders.identify(request.headers.get("authorization", ""))

    async def admin_only(holder: Annotated[Holder, Depends(identify)]) -> None:
        if not holder.is_admin:
            raise ApiError(403, "admin_only", "That token answers approvals. Only the admin token reads the record.")

    api = APIRouter(prefix="/admin/api", dependencies=[Depends(identify)])
    api.include_router(record_routes(runtime), dependencies=[Depends(admin_only)])
    api.include_router(approval_routes(runtime.store, identify))

    @api.get("/me")
    async def me(holder: Annotated[Holder, Depends(identify)]) -> Response:
        return json_reply({"name": holder.name, "admin": holder.is_admin})

    @api.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def other() -> Response:
        raise ApiError(404, "not_found", f"The admin API has {_ROUTES}.")

    app.include_router(api)
    for kind in (ApiError, StoreError, RequestValidationError):
        app.add_exception_handler(kind, refusal)
