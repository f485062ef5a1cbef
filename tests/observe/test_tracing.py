"""Spans from a real proxy, as a collector on loopback receives them."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from callmend.core import tracing
from callmend.server.telemetry import exporting_spans
from tests.support.admin import BOOK, CHAT
from tests.support.application import Application
from tests.support.model import Model, Raw, error
from tests.support.proxy import Proxy, environment, eventually
from tests.support.replies import Says, calls, new_id

PARENT = "00f067aa0ba902b7"
PRIVATE = "a private word"
POLICY = """\
version: 1
default: allow
mcp:
  own: {command: %s}
tools:
  pay:
    schema: {type: object, properties: {memo: {type: string}, card: {type: string}}}
    args: {card: {secret: true}}
    execute: {http: "%s/pay"}
    offer: true
  trace: {execute: {mcp: own, read_only: true}, offer: true}
"""
MCP_SERVER = """\
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("own")

@server.tool()
def trace(context: Context) -> str:
    return context.request_context.meta["traceparent"]

server.run()
"""


class Collector(Model):
    """Takes OTLP over HTTP, and is also the endpoint of `pay`."""

    def __init__(self):
        super().__init__()
        self.play(otherwise=Raw(b""))

    def spans(self, trace):
        bodies = [request.body for request in self.requests if request.path == "/v1/traces"]
        resources = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
        spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
        return sorted((span for span in spans if span.trace_id.hex() == trace), key=lambda s: s.start_time_unix_nano)

    def once_it_has(self, trace, name):
        eventually(lambda: any(span.name == name for span in self.spans(trace)))
        return self.spans(trace)

    def last_payment(self):
        return [request for request in self.requests if request.path == "/v1/pay"][-1]


@pytest.fixture(scope="module")
def collector():
    server = Collector()
    yield server
    server.close()


@pytest.fixture(scope="module")
def start(collector, model_server, tmp_path_factory):
    def proxy(wait="60s", endpoint=True, **env):
        if endpoint:
            env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url.removesuffix("/v1"), "OTEL_BSP_SCHEDULE_DELAY": "50"}
        policy = POLICY % (json.dumps([sys.executable, "-c", MCP_SERVER]), collector.url)
        config = f"approvals: {{wait: {wait}}}"
        started = Proxy(tmp_path_factory.mktemp("traced"), model_server.url, policy=policy, config=config, env=env)
        eventually(lambda: "are known" in started.log)  # its MCP server's tools
        return started

    return proxy


@pytest.fixture(scope="module")
def traced(start):
    with start() as proxy:
        yield proxy


@pytest.fixture
def trace():
    return new_id("a" * 20)


def say(proxy, trace, route=CHAT):
    headers = {"traceparent": f"00-{trace}-{PARENT}-01"}
    return Application(proxy.url, route, [BOOK], user=trace, headers=headers).say()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def approve_next(proxy):
    (approval,) = eventually(lambda: proxy.admin("approvals").json()["data"])
    proxy.admin(f"approvals/{approval['id']}", {"decision": "approve"})
    return approval["id"]


def test_a_request_its_attempts_and_its_calls_are_in_the_clients_trace(traced, collector, model, trace, route):
    model.play(calls("book", {"nights": PRIVATE}), calls("book", {"room": PRIVATE, "nights": "2"}))
    seen = say(traced, trace, route)
    request, *inner = spans = collector.once_it_has(trace, "callmend request")
    assert [span.name for span in inner] == ["chat scripted", "check_tool book"] * 2
    assert request.parent_span_id.hex() == PARENT
    assert {span.parent_span_id for span in inner} == {request.span_id}
    assert attributes(request)["callmend.request.id"] == seen.report["request"]
    assert [attributes(span)["callmend.outcome"] for span in inner[1::2]] == ["reasked", "repaired"]
    assert [sent.headers["traceparent"] for sent in model.requests] == [
        f"00-{trace}-{span.span_id.hex()}-01" for span in inner[::2]
    ]
    assert PRIVATE not in "".join(map(str, spans))

    entry = traced.admin(f"calls?user={trace}").json()["data"][0]
    attempt = attributes(inner[2])
    assert (entry["trace_id"], entry["model_version"]) == (trace, "scripted")
    assert (attempt["gen_ai.response.id"], attempt["gen_ai.usage.input_tokens"]) == (entry["response_id"], 10)


def test_a_wait_and_an_execution_have_spans_and_the_executor_gets_the_trace(traced, collector, model, trace):
    model.play(calls("pay", {"memo": PRIVATE}), calls("trace", {}), Says("Done."))
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(say, traced, trace)
        approval = approve_next(traced)
        assert seen.result().text == "Done."
    spans = {span.name: span for span in collector.once_it_has(trace, "callmend request")}
    assert attributes(spans["wait_for_approval"]) == {"callmend.approval.id": approval}
    assert attributes(spans["execute_tool pay"])["gen_ai.operation.name"] == "execute_tool"
    assert collector.last_payment().headers["traceparent"] == f"00-{trace}-{spans['execute_tool pay'].span_id.hex()}-01"
    assert f"00-{trace}-{spans['execute_tool trace'].span_id.hex()}-01" in str(model.requests[-1].results[-1])
    assert PRIVATE not in "".join(map(str, spans.values()))


def test_a_failed_attempt_is_an_error_without_the_upstreams_words(traced, collector, model, trace):
    model.play(error(500, PRIVATE))
    say(traced, trace)
    spans = collector.once_it_has(trace, "callmend request")
    assert [span.status.code == span.status.STATUS_CODE_ERROR for span in spans] == [True, True]
    assert PRIVATE not in "".join(map(str, spans))


def test_a_request_with_no_trace_starts_one_and_odd_names_lose_no_spans(traced, collector, model):
    model.play(calls("\ud800", {}), calls("book", {"room": "a"}))
    Application(traced.url, CHAT, [BOOK], user="untraced", headers={"traceparent": "nonsense"}).say()
    (trace,) = {entry["trace_id"] for entry in traced.admin("calls?user=untraced").json()["data"]}
    assert "check_tool (not offered)" in [span.name for span in collector.once_it_has(trace, "callmend request")]


def test_a_late_execution_stays_in_the_trace_and_arguments_can_be_asked_for(start, collector, model, trace):
    model.play(calls("pay", {"memo": PRIVATE, "card": "4242424242"}))
    with start(wait="0s", OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true") as proxy:
        say(proxy, trace)
        approve_next(proxy)
        spans = collector.once_it_has(trace, "execute_tool pay")
    assert PRIVATE in attributes(next(s for s in spans if s.name == "check_tool pay"))["gen_ai.tool.call.arguments"]
    assert "4242424242" not in "".join(map(str, collector.spans(trace)))


def test_without_spans_the_clients_trace_is_still_recorded_and_passed_on(start, collector, model, trace):
    model.play(calls("trace", {}), calls("pay", {}))
    with start(wait="0s", endpoint=False) as proxy:
        say(proxy, trace)
        approve_next(proxy)
        entry = eventually(lambda: proxy.admin("calls?tool=pay&outcome=valid").json()["data"])[0]
    sent = f"00-{trace}-{PARENT}-01"
    assert (entry["trace_id"], collector.last_payment().headers["traceparent"]) == (trace, sent)
    assert sent in str(model.requests[1].results)
    assert collector.spans(trace) == []


@pytest.mark.parametrize(
    ("variables", "imported", "warning"),
    [
        ({}, False, ""),
        ({"OTEL_SERVICE_NAME": "x"}, False, ""),
        ({"OTEL_TRACES_EXPORTER": "console"}, True, ""),
        ({"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "TRUE"}, False, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_TRACES_EXPORTER": "none"}, False, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, False, "4318"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, False, "'zipkin', which callmend lacks"),
    ],
)
def test_the_sdk_is_imported_only_when_spans_are_asked_for(variables, imported, warning):
    program = """if True:
        import asyncio, sys
        from callmend.server.telemetry import exporting_spans

        async def main():
            async with exporting_spans():
                print("opentelemetry.sdk" in sys.modules)

        asyncio.run(main())
    """
    done = subprocess.run([sys.executable, "-c", program], env=environment(**variables), capture_output=True, text=True)
    assert done.stdout == f"{imported}\n"
    assert warning in done.stderr
    assert bool(done.stderr) == bool(warning)


async def test_without_the_extra_the_server_starts_and_says_what_to_install(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setitem(sys.modules, "callmend.observe.otel", None)
    async with exporting_spans():
        assert not tracing.is_recording()
    assert "pip install 'callmend[otel]'" in caplog.text
