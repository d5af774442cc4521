"""Shutdowns, stalled clients, slow receivers and a database that fails under a request."""

import resource
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from harness.blank import database_for
from harness.faults import TERMINATE_CONNECTIONS, files_cannot_grow, signal_every_process
from harness.installation import Installation
from harness.programs import eventually
from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, shop
from harness.target import Target
from harness.tcp_proxy import TcpProxy
from harness.vendors import Vendors
from harness.workload import SECRET

pytestmark = pytest.mark.system
HEAD = b"POST /api/v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50\r\n\r\n"
STALLS = [b"", HEAD[:30], HEAD, HEAD + b"{", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" + HEAD]


def with_people(site):
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance")
    return site


def stalled(stack, port):
    clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30)) for _ in STALLS]
    for client, sent in zip(clients, STALLS, strict=True):
        client.sendall(sent)
    return clients


def wait_until_closed(client):
    with suppress(ConnectionResetError):
        while client.recv(65536):
            pass


def refund(number):
    return {"order_id": str(number), "amount": 1}


def test_sigterm_to_every_process_lets_writes_finish_and_tells_callers_their_ids(installation, target):
    site, may_answer = with_people(installation), threading.Event()
    target.routes["POST"] = lambda request: may_answer.wait(60) and request.reply(200, {})
    site.write(shop(target, direct_write(name="direct"), refund_order(), timeout="50s"))
    server, agent = site.serve(), site.agent()
    site.person("fiona").review(agent.call("refund_order", REFUND))
    plain = {"MCP-Protocol-Version": "2025-11-25"}
    with ThreadPoolExecutor(8) as threads, ExitStack() as stack:
        rest = [threads.submit(agent.call, "direct", refund(number)) for number in range(20, 25)]
        by_sdk = threads.submit(agent.tool, "direct", refund(30))
        direct = threads.submit(agent.rpc, "tools/call", {"name": "direct", "arguments": refund(31)}, plain)
        eventually(lambda: len(target.writes) == 8, timeout=40)
        clients = stalled(stack, site.port)
        signal_every_process(server, signal.SIGTERM)
        for client in clients:
            client.settimeout(5)  # less than they would get without the shutdown
            wait_until_closed(client)
        told = [call.result() for call in (*rest, by_sdk)]
        told.append(direct.result().json()["result"]["structuredContent"])
    assert {call.http for call in told[:5]} == {202}
    assert {call["status"] for call in told} == {"running"} and len({call["id"] for call in told}) == 7
    may_answer.set()
    assert server.wait(30) == 0
    assert site.sql("SELECT status, count(*) FROM gateway_call GROUP BY status") == [("succeeded", 8)]
    assert site.sql("SELECT max(seq) FROM audit_checkpoint") == site.sql("SELECT seq FROM audit_head")
    assert "Traceback" not in site.log.read_text()


def test_what_fails_during_a_shutdown_does_not_count_against_the_target(installation, target):
    site, may_answer = with_people(installation), threading.Event()
    target.routes["POST"] = lambda request: may_answer.wait(60)  # and hangs up
    site.write(shop(target, direct_write(), timeout="50s"))
    server, agent = site.serve(), site.agent()
    with ThreadPoolExecutor(6) as threads, ExitStack() as stack:
        calls = [threads.submit(agent.call, "refund_order", refund(number)) for number in range(6)]
        eventually(lambda: len(target.writes) == 6)
        idle = stalled(stack, site.port)[0]
        server.terminate()
        wait_until_closed(idle)
        may_answer.set()
    assert ({call.result()["status"] for call in calls}, server.wait(30)) == ({"unknown"}, 0)
    assert site.sql("SELECT count(*) FROM audit_event WHERE kind = 'breaker.opened'") == [(0,)]


def test_stalled_clients_are_dropped_but_not_a_slow_upload_or_a_long_call(reach, target):
    may_answer = threading.Event()
    target.routes["GET"] = lambda request: may_answer.wait(60) and request.reply(200, {})
    reach.apply(shop(target, timeout="50s"))
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        reading = threads.submit(reach.agent().call, "get_order", ORDER)
        eventually(lambda: target.received)
        upload = stack.enter_context(socket.create_connection(("127.0.0.1", reach.port), timeout=30))
        upload.sendall(HEAD.replace(b"50", b"900001") + b" " * 900_000)
        clients = stalled(stack, reach.port)
        with pytest.raises(ConnectionError):  # a byte now and then does not keep it open
            for _ in range(150):
                clients[1].sendall(b"a")
                time.sleep(0.2)
        for client in clients:
            wait_until_closed(client)
        upload.sendall(b" ")
        assert upload.recv(12) == b"HTTP/1.1 401"
        may_answer.set()
    assert reading.result()["status"] == "succeeded"


def test_a_channel_that_hangs_holds_up_no_write_and_no_event(reach, target):
    with Target() as channel, Target() as receiver:
        chat, in_flight, may_answer = (
            Vendors(channel).probe("webhook_bot"),
            threading.Semaphore(0),
            threading.Event(),
        )
        channel.routes.clear()
        channel.hang("POST")
        receiver.routes["POST"] = lambda r: (in_flight.release(), may_answer.wait(60), r.reply(200))
        actions = refund_order(notify_via="chat"), refund_order(name="quiet")
        reach.apply(shop(target, *actions), chat, events={"url": receiver.url, "secret": SECRET})
        agent = reach.agent()
        calls = [
            agent.call("refund_order", refund(number)) for number in range(70)
        ]  # more than a worker's threads
        reach.person("fiona").review(approved := agent.call("quiet", REFUND))
        assert agent.wait(approved)["status"] == "succeeded"
        assert in_flight.acquire(timeout=20) and len(channel.received) < 20

        for call in calls[:40]:
            agent.post(f"/calls/{call['id']}/cancel", {})
        eventually(lambda: len(receiver.received) == 4)
        may_answer.set()
        eventually(lambda: len(receiver.received) == 41)  # four for each sweep would take far longer
        assert len({event.headers["webhook-id"] for event in receiver.received}) == 41


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_database_file_that_cannot_grow(tmp_path, target, request):
    site = with_people(Installation(tmp_path, **database_for(tmp_path)))
    request.addfinalizer(site.stop)
    site.write(shop(target, get_order(), direct_write(name="direct"), refund_order()))
    server, agent, fiona = site.serve(), site.agent(), site.person("fiona")
    waiting = agent.call("refund_order", REFUND)
    with ExitStack() as full:
        target.routes["POST"] = lambda r: (full.enter_context(files_cannot_grow(server)), r.reply(200, {}))
        assert agent.call("direct", REFUND).refusal == (504, "outcome_unknown")
        assert agent.call("get_order", ORDER).refusal == (503, "audit_unavailable")
        assert fiona.review(waiting).refusal == (503, "audit_unavailable")
        assert fiona.post("/admin/language/", language="en").status_code == 503
        assert fiona.get("/readyz").status_code == 503
    assert (fiona.get("/readyz").status_code, agent.call("get_order", ORDER).http) == (200, 200)


def test_a_vote_or_a_write_that_loses_the_database(tmp_path, postgres, target, request):
    url = database_for(tmp_path, postgres)["DATABASE_URL"]
    proxy, observer = TcpProxy(postgres.port), Installation(tmp_path, DATABASE_URL=url)
    site = Installation(tmp_path, DATABASE_URL=url.replace(f":{postgres.port}/", f":{proxy.port}/"))
    request.addfinalizer(proxy.remove)
    request.addfinalizer(site.stop)
    with_people(site).write(shop(target, direct_write(name="direct"), refund_order()))
    site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    waiting = agent.call("refund_order", REFUND)
    with ThreadPoolExecutor() as threads:
        proxy.flowing.clear()
        vote = threads.submit(fiona.review, waiting)
        time.sleep(1)  # its first query, for the session, is under way
        proxy.cut()
        proxy.flowing.set()
    assert vote.result().refusal == (503, "audit_unavailable")
    target.routes["POST"] = lambda r: (observer.sql(TERMINATE_CONNECTIONS), r.reply(200, {}))
    assert eventually(lambda: agent.call("direct", REFUND, key="1").get("status")) == "succeeded"
    assert len(target.writes) == 1
