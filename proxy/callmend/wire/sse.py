"""Server-sent events."""

from callmend.jsontext import Json, dumps


class Decoder:
    """Takes bytes, split anywhere, and gives (event name, data). Comments are dropped."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._mark = b"\xef\xbb\xbf"  # a byte order mark, which only the first line may have
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        # A carriage return at the very end may be half of a line ending.
        cut = len(chunk) if chunk.endswith(b"\n") else max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        lines, rest = chunk[:cut], chunk[cut:]
        if lines and self._unfinished:
            lines, self._unfinished = b"".join([*self._unfinished, lines]), []
        if rest:
            self._unfinished.append(rest)
        if self._mark and lines:
            lines, self._mark = lines.removeprefix(self._mark), b""
        events = []
        for line in lines.splitlines():
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif not line:
                # Between JSON tokens a space does for a line break, and it keeps the event on one line.
                if data := b" ".join(self._data):
                    events.append((self._name, data))
                self._name, self._data = b"", []
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # not in the standard, but llama.cpp reports errors so
                self._name = b"error"
                self._data.append(line[6:].strip())
        return events

    def finish(self) -> list[tuple[bytes, bytes]]:
        """A last event that lacks its blank line."""
        return self.feed(b"\n\n")


def frame(data: Json, name: str = "") -> bytes:
    data = data if isinstance(data, bytes) else dumps(data)
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data) if name else b"data: %s\n\n" % data
