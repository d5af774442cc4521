import json

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness.programs import eventually
from harness.shop import ORDER, ORDER_FACT, REFUND, TOKEN, get_order, refund_order, shop
from harness.target import Target

TRACE, PARENT = "ab" * 16, "cd" * 8


def received(collector, signal, shape):
    return [shape.FromString(asked.body) for asked in collector.received if asked.path == f"/v1/{signal}"]


def test_spans_and_audit_events_reach_a_collector(installation, target):
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.apply(
        shop(target, get_order(), refund_order(facts={"order": ORDER_FACT}, sensitive=["note"]))
    )

    def spans():
        batches = received(collector, "traces", ExportTraceServiceRequest)
        return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]

    def logged():
        batches = received(collector, "logs", ExportLogsServiceRequest)
        return [line for batch in batches for line in batch.resource_logs[0].scope_logs[0].log_records]

    def children(span_id):
        return {span.name: span for span in spans() if span.parent_span_id == span_id}

    with Target() as collector:
        collector.answer("POST", 200)
        variables = f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\nOTEL_BSP_SCHEDULE_DELAY=100\nOTEL_BLRP_SCHEDULE_DELAY=100\n"
        (installation.folder / ".env").write_text(variables)
        installation.serve()
        agent = installation.agent()
        body = {"action": "refund_order", "params": REFUND | {"note": "private words"}}
        call = agent.post("/calls", body, {"traceparent": f"00-{TRACE}-{PARENT}-01"})
        installation.person("fiona").review(call)
        agent.wait(call)
        read = agent.get(f"/calls/{agent.tool('get_order', ORDER)['id']}")
        agent.call("private words")
        eventually(lambda: len(children(b"")) == 2)
        installation.stop()

    [root] = children(bytes.fromhex(PARENT)).values()
    attributes = {pair.key: pair.value.string_value for pair in root.attributes}
    assert (root.name, root.trace_id.hex()) == ("execute_tool refund_order", TRACE)
    assert (attributes["gen_ai.tool.name"], attributes["gen_ai.tool.call.id"]) == ("refund_order", call["id"])
    steps = children(root.span_id)
    assert steps.keys() == {"facts", "decision", "execute_tool refund_order"}
    assert children(steps["facts"].span_id).keys() == {"target get_order"}
    sent = children(steps["execute_tool refund_order"].span_id)["target refund_order"]
    assert target.writes[0].headers["traceparent"] == f"00-{TRACE}-{sent.span_id.hex()}-01"
    assert children(b"")["tools/call get_order"].trace_id.hex() == read["trace_id"]
    assert "private words" not in str(spans()) and TOKEN not in str(spans()) + str(logged())
    exported = [json.loads(line.body.string_value) for line in logged() if line.trace_id.hex() == TRACE]
    assert sorted(e["seq"] for e in exported) == [
        e["seq"] for e in installation.events() if e["trace_id"] == TRACE
    ]
    assert "private words" not in str(exported)
