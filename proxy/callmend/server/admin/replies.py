"""How the admin API answers, and how it refuses."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

from callmend.jsontext import Json, dumps
from callmend.wire.errors import ApiError, bad_request

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def json_reply(value: Json, status: int = 200) -> Response:
    return Response(dumps(value), status, _HEADERS, "application/json")


def invalid(faults: Sequence[Any]) -> ApiError:
    """`faults` are pydantic's."""
    return bad_request(" ".join(f"{(fault['loc'] or ['body'])[-1]}: {fault['msg']}." for fault in faults))


async def refusal(_: Request, error: Exception) -> Response:
    """For an ApiError, a StoreError or a RequestValidationError."""
    if isinstance(error, RequestValidationError):
        error = invalid(error.errors())
    elif not isinstance(error, ApiError):
        error = ApiError(503, "store_unavailable", str(error))
    response = json_reply(error.render(anthropic=False), error.status)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
