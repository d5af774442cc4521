"""No outbound request without a committed event, and no change to the log without a trace."""

import hashlib
import sqlite3
import time
from functools import partial

import psycopg
import pytest

from harness.clients import together
from harness.programs import eventually
from harness.shared import call_page
from harness.shop import ORDER, REFUND, SNAPSHOT, direct_write, get_order, refund_order, shop
from harness.tampering import TABLES, drop_triggers


def test_an_export_that_finds_nothing_says_so(reach):
    done = reach.attempt("audit", "export", "--user", "Sam")
    assert (done.returncode, done.stdout) == (0, "") and "No event matches" in done.stderr


def test_the_event_is_committed_before_the_request_leaves(reach, target):
    def look(request):
        request.reply(200, reach.sql("SELECT kind FROM audit_event WHERE call_id != '' ORDER BY seq")[-1])

    target.routes["GET"] = look
    reach.apply(shop(target))
    assert reach.agent().result("get_order", ORDER) == ["call.running"]


def test_nothing_is_sent_when_the_log_cannot_be_written(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    agent.tools()
    reach.sql("ALTER TABLE audit_body RENAME TO audit_gone")
    try:
        refused = agent.call("get_order", ORDER, key="k")
    finally:
        reach.sql("ALTER TABLE audit_gone RENAME TO audit_body")
    assert (refused.refusal, target.received) == ((503, "audit_unavailable"), [])
    assert agent.call("get_order", ORDER, key="k").http == 200
    reach.begin_test()  # the sweep may have logged the outage


def test_a_queued_write_is_not_reported_as_unsent_when_the_database_then_fails(reach, target):
    def answer_during_an_outage(request):
        reach.sql("ALTER TABLE gateway_call RENAME TO gateway_gone")
        time.sleep(0.5)
        reach.sql("ALTER TABLE gateway_gone RENAME TO gateway_call")
        request.reply(200, {})

    target.routes["POST"] = answer_during_an_outage
    reach.apply(shop(target, direct_write(slow=True)))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)
    eventually(lambda: agent.get(f"/calls/{call['id']}").get("status") == "succeeded")
    # 200 if the waiting request happened to read its call just before the outage, and next after it.
    assert call.http in (200, 202) and len(target.writes) == 1
    reach.begin_test()  # the sweep may have logged the outage


@pytest.mark.parametrize("statement", ["UPDATE audit_event SET actor = 'x'", "DELETE FROM audit_body"])
def test_the_database_refuses_changes(reach, statement):
    with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
        reach.sql(statement)


def test_each_kind_of_tampering_is_found_and_located(installation, target):
    installation.add_user("sam", "--group", "support")
    installation.write(shop(target, get_order(), direct_write(snapshot=SNAPSHOT)))
    installation.serve("--workers", "2")
    agent = installation.agent()
    agent.result("refund_order", REFUND)
    assert {call.http for call in together(*[partial(agent.call, "get_order", ORDER)] * 20)} == {200}
    installation.stop()
    assert "OK" in installation.run("audit", "verify")

    drop_triggers(installation)
    installation.sql(*(f"CREATE TABLE kept_{table} AS SELECT * FROM audit_{table}" for table in TABLES))
    [(last,)] = installation.sql("SELECT max(seq) FROM audit_event")

    def found(*statements):
        installation.sql(*statements)
        verified = installation.attempt("audit", "verify")
        for table in TABLES:
            installation.sql(
                f"DELETE FROM audit_{table}", f"INSERT INTO audit_{table} SELECT * FROM kept_{table}"
            )
        assert verified.returncode == 1
        return verified.stdout

    assert "Event 20 was altered" in found("UPDATE audit_body SET text = '{}' WHERE event_id = 20")
    assert "Event 21 was altered" in found("UPDATE audit_event SET actor = 'someone' WHERE seq = 21")
    assert "Event 1 is missing" in found("DELETE FROM audit_event WHERE seq = 1")
    assert "snapshot" in found("UPDATE audit_historicalsnapshot SET data = '1'")
    cover_up = [
        "DELETE FROM audit_checkpoint",
        "UPDATE audit_head SET seq = (SELECT max(seq) FROM audit_event)",
    ]
    assert f"Event {last - 1} is known" in found(
        f"DELETE FROM audit_event WHERE seq >= {last - 1}", *cover_up
    )

    [(chain,)] = installation.sql("SELECT hash FROM audit_event WHERE seq = 29")
    relink = ["DELETE FROM audit_event WHERE seq = 30", "DELETE FROM audit_body WHERE event_id = 30"]
    for seq, digest in installation.sql("SELECT seq, digest FROM audit_event WHERE seq > 30 ORDER BY seq"):
        chain = hashlib.sha256((chain + digest).encode()).hexdigest()
        relink.append(f"UPDATE audit_event SET seq = {seq - 1}, hash = '{chain}' WHERE seq = {seq}")
        relink.append(f"UPDATE audit_body SET event_id = {seq - 1} WHERE event_id = {seq}")
    assert "at or before event 30" in found(*relink, *cover_up)
    (installation.folder / "logs/reach-audit.log").unlink()
    assert "signed checkpoint" in found(*relink, cover_up[1])


def test_sensitive_fields_are_masked_in_the_log_but_not_for_the_approver(reach, target):
    card = "4111 1111 1111 1111"
    target.answer("POST", 200, {"note": card, "said": f"charged {card}"})
    reach.apply(shop(target, refund_order(sensitive=["note"])))
    agent, fiona = reach.agent(), reach.person("fiona")
    call = agent.call("refund_order", REFUND | {"note": card}, reason=f"refund to {card}")
    assert card in fiona.read(call["approval"]["url"])
    assert card not in reach.person("audrey").read(call["approval"]["url"])
    fiona.review(call)
    assert agent.wait(call)["result"]["note"] == target.writes[0].json["note"] == card
    assert reach.events_of(call)[0]["body"]["params"]["note"] == "***"
    assert card not in str(reach.events()) + fiona.read(call_page(call)) + fiona.read(call["approval"]["url"])


def test_hostile_text_stays_text(reach, target):
    text = "<script>alert(1)</script> \0 \x1b[2J \u202egnp.exe =cmd()"
    target.answer("POST", 200, {"echo": f"{text}\ud800"})
    reach.apply(shop(target))
    agent, fiona = reach.agent(), reach.person("fiona")
    call = agent.call("refund_order", REFUND | {"note": text}, reason=f"{text}\ud800")
    pages = [fiona.get(call["approval"]["url"]).text]
    assert "[U+202E]gnp.exe" in pages[0]
    fiona.review(call)
    assert (agent.wait(call)["result"], target.writes[0].json["note"]) == ({"echo": f"{text}\ud800"}, text)
    pages.append(fiona.get(call_page(call)).text)
    assert not [page for page in pages if "<script>alert" in page]
    printed = [
        reach.run(*command)
        for command in (["trace", "--request-id", call["id"]], ["logs"], ["audit", "export"])
    ]
    assert not set("".join(pages + printed)) & set("\0\x1b\u202e")


def test_configuration_changes_are_logged_and_verdicts_name_the_one_in_force(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    reach.apply(shop(target, timeout="5 seconds", allow=["group:support", "user:otto"]))
    change = [event for event in reach.events() if event["kind"] == "config.changed"][-1]
    assert change["actor"].startswith("cli:")
    assert change["body"]["changes"] == {
        "timeout": {"from": "", "to": "5s"},
        "allow": {"from": ["group:support"], "to": ["group:support", "user:otto"]},
    }
    checks = reach.events_of(agent.call("get_order", ORDER))[0]["body"]["checks"]
    assert {check["revision"] for check in checks} == {change["seq"]}


def test_export_filters_and_carries_snapshots(reach, target):
    reach.apply(shop(target, get_order(), direct_write(snapshot=SNAPSHOT)))
    reach.agent("sue").result("refund_order", REFUND)
    reach.agent("sam").result("get_order", ORDER)
    events = reach.events("--user", "sue", "--probe", "shop")
    assert {(event["user"], event["format"]) for event in events} == {("sue", 1)}
    assert [event["snapshot"] for event in events if "snapshot" in event] == [{"path": "/orders/7"}] * 2
