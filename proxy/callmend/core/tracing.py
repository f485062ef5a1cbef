"""The trace that a request belongs to, as the W3C headers that carry it from one service to the next.

The client's trace is always passed on. Spans are made only once `observe/otel.py` has given a tracer to `use`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, Protocol

Attributes = dict[str, str | int | float | bool | None]  # an empty value is left out of the span
Headers = Mapping[str, str]
SpanKind = Literal["server", "client", "internal"]

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    attributes: Attributes  # read when the span ends. One that has `error.type` has failed.
    kind: SpanKind = "internal"
    past: tuple[float, float] | None = None  # its start and end in seconds since the epoch, if it is already over


class Tracer(Protocol):
    def open(self, span: Span, parent: Headers) -> AbstractContextManager[Headers]:
        """Records the span while it is entered, and gives the headers that name it."""


_current: ContextVar[Headers | None] = ContextVar("trace", default=None)
_tracer: Tracer | None = None


def use(tracer: Tracer | None) -> None:
    global _tracer
    _tracer = tracer


def is_recording() -> bool:
    return _tracer is not None


def join(sent: Headers) -> None:
    """Makes this task, and the tasks that it starts, part of the trace that `sent` names, if it names one."""
    carried = {}
    if _TRACEPARENT.fullmatch(sent.get("traceparent", "")):
        carried["traceparent"] = sent["traceparent"]
        if _TRACESTATE.fullmatch(sent.get("tracestate", "")):
            carried["tracestate"] = sent["tracestate"]
    _current.set(carried)


def headers() -> Headers:
    """For whatever this task calls next."""
    return _current.get() or {}


def trace_id() -> str:
    return headers().get("traceparent", "")[3:35]


def span(
    name: str, attributes: Attributes, kind: SpanKind = "internal", past: tuple[float, float] | None = None
) -> AbstractContextManager[Attributes]:
    """A span inside the current one. Entering it gives `attributes`, to add to."""
    if _tracer is None:
        return nullcontext(attributes)
    return _recorded(_tracer, Span(name, attributes, kind, past))


@contextmanager
def _recorded(tracer: Tracer, new: Span) -> Iterator[Attributes]:
    with tracer.open(new, headers()) as own:
        before = _current.set(own)
        try:
            yield new.attributes
        except BaseException as error:
            new.attributes.setdefault("error.type", type(error).__name__)  # its text may quote an argument
            raise
        finally:
            _current.reset(before)
