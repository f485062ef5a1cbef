"""Turns spans on where the standard OTEL_ variables ask for them. Otherwise OpenTelemetry is not even imported."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callmend.core import tracing

log = logging.getLogger("callmend")

_EXPORTERS = {"otlp", "console"}


@asynccontextmanager
async def exporting_spans() -> AsyncIterator[None]:
    """The variables are often set for a whole cluster, so those that callmend cannot follow do not stop it."""
    exporters = _wanted_exporters()
    if not exporters:
        yield
        return
    try:
        from callmend.observe.otel import OtelTracer
    except ImportError:
        log.warning("No spans are sent, although OTEL_ variables are set. Run: pip install 'callmend[otel]'")
        yield
        return
    tracer = OtelTracer(exporters)
    tracing.use(tracer)
    try:
        yield
    finally:
        tracing.use(None)
        await asyncio.to_thread(tracer.close)


def _wanted_exporters() -> set[str]:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return set()
    has_endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("OTEL_EXPORTER_OTLP_ENDPOINT")
    listed = _setting("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    wanted = {name.strip() for name in listed.split(",")} - {"none"}
    for name in wanted - _EXPORTERS:
        log.warning("OTEL_TRACES_EXPORTER names %r, which callmend lacks. It has otlp and console.", name)
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("OTEL_EXPORTER_OTLP_PROTOCOL")
    if "otlp" in wanted and protocol not in ("", "http/protobuf"):
        log.warning("No spans are sent over OTLP as %s. Use http/protobuf, which is usually on port 4318.", protocol)
        wanted.remove("otlp")
    return wanted & _EXPORTERS


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
