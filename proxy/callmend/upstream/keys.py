"""Finds the keys of a request, and takes them out of what a server says."""

from collections.abc import Iterable, Mapping

KEY_HEADERS = ("authorization", "api-key", "x-api-key")

_SHORTEST = 8  # below that it is a local server's placeholder, and may be part of any word


def keys_in(headers: Mapping[str, str]) -> list[str]:
    return [headers[name].rpartition(" ")[2] for name in KEY_HEADERS if name in headers]


def redacted(data: bytes, keys: Iterable[bytes]) -> bytes:
    """The longest first, since one key may hold another."""
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST:
            data = data.replace(key, b"***")
    return data
