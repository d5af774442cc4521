"""Monitoring, logs, facing a network, and stopping."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from harness.clients import http
from harness.programs import Postgres, eventually, is_listening
from harness.shop import ORDER, REFUND, TOKEN, direct_write, get_order, refund_order, shop

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_readiness_follows_the_database_and_liveness_does_not(installation):
    database = Postgres()
    try:
        installation.variables["DATABASE_URL"] = database.new_database()
        installation.serve()
        balancer = http(installation.url, headers={"Host": "10.0.0.7:8000"})
        assert balancer.get("/readyz").json() == {"status": "ok"}
        database.stop()
        assert [balancer.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        database.start()
        eventually(lambda: balancer.get("/readyz").status_code == 200)
        assert balancer.get("/api/v1/tools").status_code == 400
    finally:
        installation.stop()
        database.remove()


def test_metrics_need_their_token_and_cover_every_process(installation, reach, target):
    assert http(reach.url).get("/metrics", headers={"Authorization": "Bearer"}).status_code == 401
    installation.variables["REACH_METRICS_TOKEN"] = "for-prometheus"
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write(shop(target))
    installation.serve("--workers", "2")
    agent = installation.agent()

    def scraped():
        text = http(installation.url).get("/metrics", headers={"Authorization": "Bearer for-prometheus"}).text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    assert agent.client.get(f"{installation.url}/metrics").status_code == 401
    agent.result("get_order", ORDER)
    call = agent.call("refund_order", REFUND)
    before = scraped()
    assert (
        before["reach_calls_total", "shop", "succeeded"]
        == before["reach_open_calls", "pending_approval"]
        == 1
    )
    assert (before["reach_breaker_open", "shop"], before["reach_target_seconds", "shop", "0.95"] > 0) == (
        0,
        True,
    )
    installation.person("fiona").review(call)
    agent.wait(call)
    assert {scraped()["reach_calls_total", "shop", "succeeded"] for _ in range(6)} == {2}


def test_a_call_is_logged_as_json_with_its_trace_id_by_server_and_worker(reach, target):
    reach.apply(shop(target))
    agent, parent = reach.agent(), {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    call = agent.post("/calls", {"action": "refund_order", "params": REFUND | {"note": "private"}}, parent)
    reach.person("fiona").review(call)
    agent.post("/calls", {"action": "no\nsuch"}, parent)
    eventually(lambda: reach.new_log.count(TRACE) == 3)
    lines = [json.loads(line) for line in reach.new_log.splitlines() if TRACE in line]
    assert {(line["trace_id"], line.get("call_id"), line["status"]) for line in lines} == {
        (TRACE, call["id"], "pending_approval"),
        (TRACE, call["id"], "succeeded"),
        (TRACE, None, "refused"),
    }
    assert not any(secret in reach.new_log for secret in ("private", TOKEN, agent.key))


def test_behind_https_django_s_deployment_check_is_clean_and_no_variable_turns_debug_on(installation):
    installation.variables |= {
        "REACH_PUBLIC_URL": "https://reach.example.com",
        "DEBUG": "1",
        "REACH_DEBUG": "1",
    }
    assert "no issues" in installation.run("manage", "check", "--deploy", "--fail-level", "WARNING")
    installation.serve()
    direct, proxied = http(installation.url), http(installation.url, headers={"X-Forwarded-Proto": "https"})
    assert direct.get("/admin/login/").headers["Location"] == "https://reach.example.com/admin/login/"
    assert "max-age" in proxied.get("/admin/login/").headers["Strict-Transport-Security"]
    assert "URLconf" not in proxied.get("/nowhere").text
    assert direct.get("/readyz").status_code == 200


def test_a_short_key_may_not_face_a_network(installation):
    installation.variables |= {
        "REACH_PUBLIC_URL": "https://reach.example.com",
        "REACH_SECRET_KEY": "changeme",
    }
    refused = installation.attempt("serve", "--port", "0")
    assert (refused.returncode, "REACH_SECRET_KEY is under 32" in refused.stderr) == (1, True)


def test_stopping_lets_running_calls_finish_and_answers_long_polls(installation, target):
    target.routes["POST"] = lambda request: time.sleep(3) or request.reply(200, {"done": True})
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write(shop(target, get_order(), direct_write(name="direct"), refund_order()))
    server, agent = installation.serve("--workers", "2"), installation.agent()
    approved, waiting = (agent.call("refund_order", REFUND | {"amount": n}) for n in (1, 2))
    installation.person("fiona").review(approved)
    eventually(lambda: target.writes)
    with ThreadPoolExecutor() as threads:
        poll, direct = threads.submit(agent.wait, waiting), threads.submit(agent.call, "direct", REFUND)
        eventually(lambda: len(target.writes) == 2)
        server.terminate()
    assert (poll.result()["status"], direct.result()["result"]) == ("pending_approval", {"done": True})
    assert (server.wait(30), is_listening(installation.port)) == (0, False)
    assert installation.sql("SELECT count(*) FROM gateway_call WHERE status = 'succeeded'") == [(2,)]
    assert installation.sql("SELECT max(seq) FROM audit_checkpoint") == installation.sql(
        "SELECT seq FROM audit_head"
    )
