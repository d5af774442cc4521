"""Starting, stopping and dying."""

import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from harness.blank import database_for
from harness.clients import Agent, Person, http, together
from harness.installation import Installation, descendants, is_running
from harness.programs import PgBouncer, Redis, TlsRedis, eventually, free_port, is_listening
from harness.shared import call_page
from harness.shop import ORDER, REFUND, SNAPSHOT, TOKEN, direct_write, get_order, refund_order, shop
from harness.target import Target


@pytest.fixture
def site(installation):
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    return installation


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
    [worker] = [pid for pid, command in descendants(server.pid).items() if "reach-worker" in command]
    site.person("fiona").review(call)
    eventually(lambda: target.writes)
    os.kill(worker, signal.SIGKILL)
    assert agent.wait(call)["status"] == "unknown"
    assert (agent.call("refund_order", REFUND)["id"], len(target.writes)) == (call["id"], 1)


def test_forked_children_work_are_replaced_and_end_with_their_parent(site, target):
    site.write(shop(target))
    server = site.serve("--workers", "3")
    agent, fiona = site.agent(), site.person("fiona")

    def children():
        found = descendants(server.pid).items()
        return {pid: command for pid, command in found if re.search("reach-(web|worker)", command)}

    def refund(amount):
        call = agent.call("refund_order", REFUND | {"amount": amount})
        fiona.review(call)
        return agent.wait(call)["status"]

    forked = children()
    assert ["--workers 3" in command for command in forked.values()] == [sys.platform == "linux"] * 3
    assert refund(1) == "succeeded"
    for pid in forked:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(children().keys() - forked.keys()) == 3)
    assert (refund(2), len(target.writes)) == ("succeeded", 2)

    server.kill()
    eventually(lambda: not is_listening(site.port))
    server = site.serve("--workers", "3")
    left = descendants(server.pid)
    server.kill()
    eventually(lambda: not any(map(is_running, left)), timeout=30)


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


def test_the_demo_works_as_printed_and_ctrl_c_leaves_nothing(installation):
    installation.variables["REACH_SECRET_KEY"] = "a key of the platform"
    demo = installation.spawn("demo", "--port", "0")
    eventually(lambda: "Ctrl-C" in installation.log.read_text(), timeout=installation.patience)
    said = installation.log.read_text()
    url = re.search(r"Admin: (\S+)/admin/", said)[1]
    agent = Agent(url, re.search(r"Bearer (\S+)'", said)[1])
    read = json.loads(re.search(r"-d '(.+)'", said)[1])
    calls = agent.get("/calls")["calls"]
    waiting, denied, automatic = [call for call in calls if not call["plan"]][:3]
    assert (automatic["status"], denied["error"]["details"]) == ("succeeded", {"rule": "within-paid"})
    fiona = Person(url, "fiona", re.search(r"fiona +(\w{12}) ", said)[1])
    fiona.review(waiting)
    for plan_id in set(re.findall(r"/plan/([\w-]{36})/change", fiona.read("/admin/gateway/plan/"))):
        fiona.review(agent.get(f"/plans/{plan_id}"))
    plans = eventually(
        lambda: len(ids := {call["plan"] for call in agent.get("/calls")["calls"]} - {None}) == 2 and ids
    )
    assert {agent.get(f"/plans/{plan_id}", wait=30)["status"] for plan_id in plans} == {
        "succeeded",
        "rolled_back",
    }
    assert agent.wait(waiting)["status"] == "succeeded"
    assert agent.post("/calls", read)["result"]["refunded"] == 80
    fiona.review(undo := agent.post(f"/calls/{waiting['id']}/undo", {}))
    assert (agent.wait(undo)["status"], agent.post("/calls", read)["result"]["refunded"]) == ("succeeded", 0)
    assert http(url).get("/static/reach/admin.css").status_code == 200

    installation.variables |= {"REACH_HOME": re.search(r"REACH_HOME=(\S+)", said)[1], "REACH_SECRET_KEY": ""}
    installation.variables |= {"DATABASE_URL": "", "REACH_PUBLIC_URL": "https://reach.example.com"}
    assert "the demo's people" in installation.attempt("serve", "--port", "0").stderr

    children = descendants(demo.pid)
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait(30) == 0
    eventually(lambda: not any(map(is_running, children)), timeout=2)
    assert not Path(re.search(r"REACH_HOME=(\S+)", said)[1]).exists()
    assert installation.log.read_text() == said


def test_a_server_that_stalls_past_the_deadline_sends_nothing(site, target):
    site.add_user("root", "--admin")
    auth = {
        "type": "oauth2",
        "token_endpoint": f"{target.url}/token",
        "client_id": "c",
        "client_secret": TOKEN,
    }
    site.write(shop(target, direct_write(), timeout="1s", auth=auth))
    stalling, other = site.serve(), site.serve(port=(port := free_port()))
    issued = {"access_token": "an-access-token", "expires_in": 3600}
    target.routes["POST /token"] = lambda r: (stalling.send_signal(signal.SIGSTOP), r.reply(200, issued))
    with ThreadPoolExecutor() as background:
        asking = background.submit(site.agent().call, "refund_order", REFUND)
        try:
            unknown = "SELECT id FROM gateway_call WHERE status = 'unknown'"
            [(call_id,)] = eventually(lambda: site.sql(unknown), timeout=45)
            admin = Person(f"http://127.0.0.1:{port}", "root")
            admin.post(call_page({"id": call_id}) + "../do/resolve/", took_effect="no")
        finally:
            stalling.send_signal(signal.SIGCONT)
        assert (asking.result()["status"], other.poll()) == ("failed", None)
    assert {request.path for request in target.received} == {"/token"}


def test_a_job_that_hangs_in_the_shared_sandbox_leaves_other_writes_alone(reach, target):
    os.mkfifo(pipe := reach.folder / "never-written.pem")
    with Target() as other:
        target.routes["POST"] = lambda request: (time.sleep(5), request.reply(201, {}))
        hanging = shop(
            other,
            get_order(),
            id="stuck",
            base_url=other.url.replace("http", "https"),
            tls={"ca_file": str(pipe)},
            timeout="1s",
        )
        reach.apply(shop(target, direct_write(), timeout="20s"), hanging)
        agent = reach.agent()
        write, read = together(
            partial(agent.call, "refund_order", REFUND),
            lambda: eventually(lambda: target.writes) and agent.call("get_order", ORDER),
        )
    assert (write["status"], read["status"]) == ("succeeded", "failed")


def test_a_scheduler_outlives_its_broker_and_a_new_one_catches_up(site, target, request):
    redis = Redis()
    request.addfinalizer(redis.remove)
    site.variables["REACH_BROKER_URL"] = redis.url
    site.write(shop(target, refund_order(), refund_order(name="brief", approval_ttl="1s")))
    site.serve()
    agent = site.agent()
    redis.stop()
    scheduler, lost = site.spawn("scheduler"), agent.call("refund_order", REFUND)
    assert site.person("fiona").review(lost)["status"] == "queued"  # and its message is lost
    eventually(lambda: "The scheduler is starting" in site.log.read_text())
    time.sleep(6)  # one whole period of the sweep
    redis.start()
    site.spawn("worker")
    assert (agent.wait(lost)["status"], scheduler.poll()) == ("succeeded", None)

    scheduler.kill()
    brief, kept = agent.call("brief", REFUND), agent.call("refund_order", REFUND | {"amount": 5})
    site.person("fiona").review(kept)
    assert agent.wait(kept)["status"] == "succeeded"  # approvals need no scheduler
    site.spawn("scheduler")
    eventually(
        lambda: site.sql("SELECT status FROM gateway_call WHERE action_name = 'brief'") == [("expired",)]
    )
    assert (site.person("fiona").review(brief).http, len(target.writes)) == (409, 2)


def test_a_broker_s_certificate_is_verified(installation, request):
    redis = TlsRedis()
    request.addfinalizer(redis.remove)
    for query, state in (("", "FAIL"), (f"?ssl_ca_certs={redis.folder}/ca.pem", "ok")):
        installation.variables["REACH_BROKER_URL"] = f"rediss://127.0.0.1:{redis.port}/0{query}"
        assert re.search(rf"^{state} +Broker", installation.attempt("doctor").stdout, re.M)


def test_behind_pgbouncer_in_transaction_mode(tmp_path, postgres, target, request):
    bouncer = PgBouncer(postgres)
    request.addfinalizer(bouncer.remove)
    url = bouncer.in_front_of(database_for(tmp_path, postgres)["DATABASE_URL"])
    site = Installation(tmp_path, DATABASE_URL=url, REACH_PREPARED_STATEMENTS="false")
    request.addfinalizer(site.stop)
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance", "--auditor")
    site.write(shop(target, get_order(rate_limit="20/m"), refund_order(snapshot=SNAPSHOT)))
    site.serve()
    agent = site.agent()
    reads = together(*(partial(agent.call, "get_order", {"order_id": str(n)}) for n in range(30)))
    assert sorted(read.http for read in reads) == [200] * 20 + [429] * 10
    call = agent.call("refund_order", REFUND)
    site.person("fiona").review(call)
    assert (agent.wait(call)["status"], len(target.writes)) == ("succeeded", 1)
    assert site.person("fiona").read("/admin/gateway/call/jsonl/export/").count("\n") == 21
    site.stop()
    assert "OK" in site.run("audit", "verify") and "Traceback" not in site.log.read_text()
