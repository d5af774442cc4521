"""Pruning, archiving, changing keys, and backups."""

import json
import shutil
import signal
import time
from datetime import UTC, datetime

import pytest

from harness.blank import database_for
from harness.clients import Agent
from harness.installation import Installation
from harness.oauth import Provider
from harness.shared import call_page
from harness.shop import ORDER, REFUND, SNAPSHOT, direct_write, get_order, refund_order, shop
from harness.tampering import drop_triggers


def now():
    return datetime.now(UTC).isoformat()


def test_pruning_removes_old_results_and_memory_but_lets_nothing_run_again(reach, target):
    reach.apply(shop(target, get_order(), direct_write(), refund_order(name="held"), cache_ttl="5m"))
    agent = reach.agent(reach.new_user("--group", "support"))
    write, read = agent.call("refund_order", REFUND, key="k"), agent.call("get_order", ORDER)
    held, cut = agent.call("held", REFUND), now()
    recent = agent.call("get_order", {"order_id": "8"})

    assert "Would remove" in reach.run("prune", "--results", cut, "--memory", cut, "--dry-run")
    assert agent.wait(read)["result"] == read["result"]
    reach.run("prune", "--results", cut, "--memory", cut)
    again = agent.call("refund_order", REFUND, key="k")
    assert (again["id"], again["status"], again["result"]) == (write["id"], "succeeded", None)
    assert ("no longer kept" in again["message"], len(target.writes)) == (True, 1)
    assert (agent.wait(recent)["result"], agent.status(held)) == (recent["result"], "pending_approval")
    assert [memory["params"] for memory in agent.get("/memories")["memories"]] == [{"order_id": "8"}]
    assert agent.result("get_order", ORDER) == read["result"]
    assert {
        reach.attempt("prune", "--results", age).returncode for age in ("", "90", "6m", "2999-01-01")
    } == {2}


def test_archived_events_leave_the_database_and_the_chain_still_shows_tampering(installation, target):
    installation.add_user("sam", "--group", "support")
    installation.add_user("admin", "--admin")
    installation.write(shop(target, get_order(), direct_write(snapshot=SNAPSHOT)))
    installation.serve()
    agent, first, second = (
        installation.agent(),
        installation.folder / "1.jsonl",
        installation.folder / "2.jsonl",
    )
    old = agent.call("refund_order", {"order_id": "old-one", "amount": 1})
    exported, cut = installation.run("audit", "export"), now()
    agent.result("refund_order", REFUND)

    installation.run("audit", "archive", first, "--before", cut)
    assert first.read_text() == exported
    kept = [
        installation.sql(f"SELECT * FROM audit_{table}")
        for table in ("body", "snapshot", "historicalsnapshot")
    ]
    assert [("old-one" in str(rows), "/orders/7" in str(rows)) for rows in kept] == [(False, True)] * 3
    assert "archived" in installation.person("admin").read(call_page(old))
    assert "File exists" in installation.attempt("audit", "archive", first, "--before", now()).stderr
    installation.run("audit", "archive", second, "--before", now())
    assert "OK" in installation.run("audit", "verify", "--archive", first, "--archive", second)
    with pytest.raises(Exception, match="append-only"):
        installation.sql("DELETE FROM audit_body")

    agent.result("get_order", ORDER)
    installation.stop()
    drop_triggers(installation)
    [(last,)] = installation.sql("SELECT seq FROM audit_head")
    installation.sql(
        "UPDATE audit_event SET actor = 'x' WHERE seq = 2", f"DELETE FROM audit_body WHERE event_id = {last}"
    )
    second.write_text(second.read_text().replace("100", "10"))
    said = installation.attempt("audit", "verify", "--archive", second).stdout
    assert all(
        part in said for part in ("with 1.jsonl", f"Event {last} has lost", "2.jsonl is not an archive")
    )
    assert (
        "Nothing was archived"
        in installation.attempt("audit", "archive", "3.jsonl", "--before", now()).stderr
    )
    assert not (installation.folder / "3.jsonl").exists()


def test_new_keys_lose_no_secret_token_approval_sign_in_or_history(installation, target):
    def probe(secret):
        auth = provider.probe({"refresh_token": "refresh-0", "client_secret": secret})["auth"]
        return shop(target, get_order(), refund_order(snapshot=SNAPSHOT), auth=auth)

    provider = Provider(target)
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write(probe("the-first"))
    installation.serve()
    agent, fiona = installation.agent(), installation.person("fiona")
    waiting = agent.call("refund_order", REFUND)
    installation.stop()

    old = json.loads((installation.folder / ".reach/keys.json").read_text())
    installation.variables |= {
        "REACH_SECRET_KEY": f"new-secret,{old['secret']}",
        "REACH_ENCRYPTION_KEYS": "new",
    }
    assert "secrets is not in REACH_ENCRYPTION_KEYS" in installation.attempt("reseal").stderr
    installation.variables["REACH_ENCRYPTION_KEYS"] = f"new,{old['encryption']}"
    assert installation.run("reseal").startswith("2 stored")
    installation.variables["REACH_ENCRYPTION_KEYS"] = "new"
    assert "stays" not in installation.run(
        "apply", "--dry-run", installation.write(probe("the-second"), name="next.yaml")
    )
    installation.serve()
    provider.valid = None  # so the stored refresh token is needed
    assert fiona.review(waiting).http == 200
    assert (agent.wait(waiting)["status"], len(provider.issued)) == ("succeeded", 2)
    assert "OK" in installation.run("audit", "verify")


def test_under_other_keys_nothing_is_written_until_the_old_ones_are_given_up(installation, target):
    installation.write(shop(target))
    installation.run("apply")
    events = installation.events()
    installation.variables |= {"REACH_SECRET_KEY": "another", "REACH_ENCRYPTION_KEYS": "another"}
    for command in (
        ["serve", "--port", "0"],
        ["worker"],
        ["user", "add", "x"],
        ["doctor"],
        ["audit", "verify"],
    ):
        done = installation.attempt(*command)
        assert (done.returncode, "is not in REACH_SECRET_KEY" in done.stdout + done.stderr) == (1, True)
    assert installation.events() == events

    assert "Erased the secrets of: probe shop" in installation.run("reseal", "--lost-keys")
    installation.run("apply")
    assert "Auth: missing" not in installation.attempt("test", "shop").stdout
    assert "Authorization" in target.received[-1].headers


def test_a_sqlite_backup_moves_into_postgresql(tmp_path, postgres, target, request):
    site = Installation(tmp_path, **database_for(tmp_path))
    request.addfinalizer(site.stop)
    target.answer("GET /orders/7", 200, {"id": 9007199254740993, "note": "订单\\\t\n\0"})
    site.add_user("sam", "--group", "support", "--department", "销售")
    site.add_user("fiona", "--group", "finance", "--admin")
    site.write(shop(target, get_order(), refund_order(snapshot=SNAPSHOT)))
    site.serve()
    agent = site.agent()
    read, refund = agent.call("get_order", ORDER), agent.call("refund_order", REFUND, key="k")
    site.person("fiona").review(refund)
    agent.post("/memories", {"text": "Prefers email"})
    before = [agent.wait(read), agent.wait(refund), agent.get("/memories", q="email")]
    site.stop()
    site.run("backup", "moved")
    events, manifest = site.events(), site.run("export")

    site.variables |= database_for(tmp_path, postgres)
    assert "0 write(s)" in site.run("restore", "moved")
    assert (site.events()[:-1], site.run("export")) == (events, manifest)
    site.serve()
    assert [agent.wait(read), agent.wait(refund), agent.get("/memories", q="email")] == before
    assert agent.call("refund_order", REFUND, key="k")["id"] == refund["id"]
    new_user = site.agent(site.add_user("nora", "--group", "support"))
    site.person("fiona").review(again := new_user.call("refund_order", REFUND))
    assert (new_user.wait(again)["status"], len(target.writes)) == ("succeeded", 2)
    assert "OK" in site.run("audit", "verify")
    assert not list(tmp_path.glob("celerybeat*"))


def test_a_backup_restores_whole_and_what_ran_after_it_does_not_run_again(
    installation, target, tmp_path, request
):
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write(shop(target))
    installation.serve()
    agent, backup = installation.agent(), tmp_path / "backup"
    read, refund = agent.call("get_order", ORDER), agent.call("refund_order", REFUND)
    installation.run("backup", backup)
    installation.person("fiona").review(refund)
    assert agent.wait(refund)["status"] == "succeeded"
    installation.stop()
    assert "not empty" in installation.attempt("restore", backup).stderr

    postgres = request.getfixturevalue("postgres") if "DATABASE_URL" in installation.variables else None
    new = Installation(tmp_path / "new", **database_for(tmp_path / "new", postgres))  # migrated, but unused
    request.addfinalizer(new.stop)
    assert "its secret key is not in" in new.attempt("restore", backup).stderr
    shutil.copy(installation.folder / ".reach/keys.json", new.folder / ".reach")
    shutil.copytree(installation.folder / "logs", new.folder / "logs")
    restoring = new.spawn("restore", backup)
    while restoring.poll() is None and not (new.folder / ".reach/restoring").exists():
        time.sleep(0.001)
    restoring.send_signal(signal.SIGSTOP)
    refused = new.attempt("serve", "--port", "0")
    restoring.send_signal(signal.SIGCONT)
    assert "A restore was interrupted" in refused.stderr
    assert (restoring.wait(60), "1 write(s) may have run" in new.log.read_text()) == (0, True)
    new.serve()
    agent = Agent(new.url, agent.key)
    assert agent.wait(read)["result"] == agent.result("get_order", ORDER) == read["result"]
    assert target.received[-1].headers["Authorization"] == target.received[0].headers["Authorization"]
    assert new.person("fiona").review(refund).http == 409
    assert (agent.call("refund_order", REFUND)["status"], len(target.writes)) == ("unknown", 1)
    assert "OK" in new.run("audit", "verify")
    with pytest.raises(Exception, match="append-only"):
        new.sql("DELETE FROM audit_event")
