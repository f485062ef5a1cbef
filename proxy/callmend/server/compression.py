"""Unpacks a compressed request, and never more of it than the limit."""

import gzip
import io
import zlib

from callmend.wire.errors import ApiError, bad_request


def unpacked(body: bytes, encoding: str, at_most: int) -> bytes:
    import zstandard

    try:
        if encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(at_most)
        if encoding == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(at_most)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise bad_request(f"The request body is not valid {encoding}: {error}.") from None
    raise ApiError(415, "unsupported", f"callmend reads gzip and zstd requests, and not {encoding[:40]!r}.")
