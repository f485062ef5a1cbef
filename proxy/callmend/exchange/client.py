"""What an exchange needs of the client's connection."""

from typing import Protocol

from callmend.wire.errors import Headers

REQUEST_HEADER = "x-callmend-request-id"
OUTCOME_HEADER = "x-callmend-outcome"
PENDING_HEADER = "x-callmend-pending"


class Downstream(Protocol):
    status: int  # 0 until the response has begun
    headers: dict[str, str]  # the request's, in lower case
    own_headers: dict[str, str]  # added to the response, if they are set before it begins

    async def start_events(self, headers: Headers) -> None: ...

    async def write(self, data: bytes, more: bool = True) -> None: ...

    async def send_json(self, status: int, headers: Headers, body: bytes) -> None: ...
