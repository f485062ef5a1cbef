"""Reading a whole body, of a request or a reply, within a limit on its size."""

from collections.abc import AsyncIterable, Callable


async def read_within(chunks: AsyncIterable[bytes], limit: int, too_large: Callable[[int], Exception]) -> bytes:
    """Stops at the first chunk that passes the limit, and raises what `too_large` makes of the limit."""
    read = []
    size = 0
    async for chunk in chunks:
        read.append(chunk)
        size += len(chunk)
        if size > limit:
            raise too_large(limit)
    return b"".join(read)
