"""Starting, stopping and dying."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness.clients import Agent, Person, http
from harness.installation import descendants, is_running
from harness.programs import eventually
from harness.shop import REFUND, refund_order, shop


@pytest.fixture
def site(own):
    own.add_user("sam", "--group", "support")
    own.add_user("fiona", "--group", "finance")
    return own


def test_waiting_calls_survive_a_restart_unless_they_expire(site, target):
    site.write(shop(target, refund_order(), refund_order(name="brief", approval_ttl="2s")))
    server = site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    kept, brief = agent.call("refund_order", REFUND), agent.call("brief", REFUND)
    children = descendants(server.pid)
    server.kill()
    eventually(lambda: not any(map(is_running, children)), timeout=30)
    time.sleep(2)

    site.serve()
    assert [fiona.review(call).http for call in (kept, brief)] == [200, 409]
    assert [agent.wait(call)["status"] for call in (kept, brief)] == ["succeeded", "expired"]
    assert len(target.writes) == 1


def test_a_worker_killed_after_sending_leaves_the_call_unknown(site, target):
    target.hang("POST")
    site.write(shop(target, timeout="3s"))
    server = site.serve()
    agent = site.agent()
    call = agent.call("refund_order", REFUND)
    [worker] = [pid for pid, command in descendants(server.pid).items() if command.endswith(" worker")]
    site.person("fiona").review(call)
    eventually(lambda: target.writes)
    os.kill(worker, signal.SIGKILL)
    assert agent.wait(call)["status"] == "unknown"
    assert (agent.call("refund_order", REFUND)["id"], len(target.writes)) == (call["id"], 1)


def test_with_a_broker_a_separate_worker_checks_again_before_running(site, target, broker):
    site.variables["REACH_BROKER_URL"] = broker.url
    site.write(shop(target, refund_order(), refund_order(name="withdrawn")))
    site.serve()
    agent = site.agent()
    calls = [agent.call(name, REFUND) for name in ("refund_order", "withdrawn")]
    assert {site.person("fiona").review(call)["status"] for call in calls} == {"queued"}
    site.apply(shop(target, refund_order(), refund_order(name="withdrawn", allow=[])))
    site.spawn("worker")
    site.spawn("scheduler")
    assert [agent.wait(call)["status"] for call in calls] == ["succeeded", "denied"]
    assert len(target.writes) == 1


def test_the_demo_works_as_printed_and_ctrl_c_leaves_nothing(own):
    own.variables["REACH_SECRET_KEY"] = "a key of the platform"
    demo = own.spawn("demo", "--port", "0")
    eventually(lambda: "Ctrl-C" in own.log.read_text(), timeout=90)
    said = own.log.read_text()
    url = re.search(r"Admin: (\S+)/admin/", said)[1]
    agent = Agent(url, re.search(r"Bearer (\S+)'", said)[1])
    read = json.loads(re.search(r"-d '(.+)'", said)[1])
    [waiting] = agent.get("/calls", status="pending_approval")["calls"]
    Person(url, "fiona", re.search(r"fiona +(\w{12}) ", said)[1]).review(waiting)
    assert agent.wait(waiting)["status"] == "succeeded"
    assert agent.post("/calls", read)["result"]["refunded"] == 80
    assert http(url).get("/static/reach/admin.css").status_code == 200

    own.variables |= {"REACH_HOME": re.search(r"REACH_HOME=(\S+)", said)[1], "REACH_SECRET_KEY": ""}
    own.variables |= {"DATABASE_URL": "", "REACH_PUBLIC_URL": "https://reach.example.com"}
    assert "the demo's people" in own.attempt("serve", "--port", "0").stderr

    children = descendants(demo.pid)
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait(30) == 0
    eventually(lambda: not any(map(is_running, children)), timeout=2)
    assert not Path(re.search(r"REACH_HOME=(\S+)", said)[1]).exists()
    assert own.log.read_text() == said
