"""Managers, escalation and stand-ins. None lets anyone approve their own call or vote twice."""

from datetime import UTC, datetime, timedelta

import pytest

from approvals.models import Absence
from harness.clients import Answer
from harness.programs import eventually
from harness.shop import REFUND, refund_order, shop
from harness.target import Target
from harness.vendors import Vendors

STAND_INS = "/admin/approvals/absence/"


def asked(reach, target, user="sam", **keys):
    reach.apply(shop(target, refund_order(**keys)))
    agent = reach.agent(user)
    return agent, agent.call("refund_order", REFUND)


def waiting_for(person, **query):
    return Answer(person.client.get("/api/v1/approvals", params=query))


@pytest.fixture
def away(reach):
    def name(person, stand_in, days=(-1, 1)):
        first, last = (str(datetime.now(UTC).date() + timedelta(days=day)) for day in days)
        return reach.person(person).post(STAND_INS, stand_in=stand_in, first_day=first, last_day=last)

    yield name
    Absence.objects.all().delete()


def test_the_manager_from_the_import_approves(reach, target):
    worker, loner, boss = (
        reach.new_user("--group", "support"),
        reach.new_user("--group", "support"),
        reach.new_user(),
    )
    rows = f"username,email,Reports to\n{worker},,{boss.upper()}@example.com\n{loner},,{loner}\n{boss},{boss}@example.com,\n"
    (sheet := reach.folder / "staff.csv").write_text(rows)
    assert f"{worker}: manager null → {boss}" in reach.run("user", "import", str(sheet), "--dry-run")
    done = reach.attempt("user", "import", str(sheet))
    assert f"{loner} got no manager" in done.stdout + done.stderr
    agent, call = asked(reach, target, worker, approvers=["manager"])
    assert [reach.person(name).review(call).http for name in ("fiona", worker, boss)] == [403, 403, 200]
    assert agent.wait(call)["status"] == "succeeded"
    assert reach.agent(loner).call("refund_order", REFUND)["error"]["details"] == {"reason": "no_approver"}


def test_escalation_adds_people_after_its_time_but_never_the_requester(reach, target):
    agent, call = asked(reach, target, escalate={"after": "2s", "to": ["user:otto", "group:support"]})
    otto = reach.person("otto")
    assert waiting_for(otto)["approvals"] == []
    eventually(lambda: waiting_for(otto)["approvals"], timeout=40)
    assert "call.escalated" in [event["kind"] for event in reach.events_of(call)]
    assert [reach.person("sam").review(call).http, otto.review(call).http] == [403, 200]
    assert agent.wait(call)["status"] == "succeeded"


def test_an_actions_escalation_does_not_widen_a_rules_own_approvers(reach, target):
    reach.write_policy({"id": "risk", "then": "approve", "approvers": ["user:frank"]})
    agent, call = asked(reach, target, escalate={"after": "1s", "to": ["user:otto"]})
    eventually(lambda: reach.person("otto").review(call).http == 200)
    assert agent.status(call) == "pending_approval"


def test_a_vote_does_not_come_back_with_its_author(reach, target):
    voter = reach.new_user("--group", "finance")
    agent, call = asked(reach, target, quorum=2)
    reach.person(voter).review(call)
    reach.run("user", "disable", voter)
    reach.person("admin").save(reach.page_of("user", voter), is_active="on")
    assert reach.person("fiona").review(agent.get(f"/calls/{call['id']}"))["status"] == "pending_approval"


def test_a_stand_in_casts_the_absent_persons_one_vote(reach, target, away):
    agent, call = asked(reach, target, quorum=2)
    fiona, frank, otto = map(reach.person, ("fiona", "frank", "otto"))
    away("fiona", "otto", days=(1, 2))
    assert otto.review(call).http == 403
    away("fiona", "otto")
    away("frank", "otto")
    away("otto", "sue")
    assert [entry["id"] for entry in waiting_for(otto)["approvals"]] == [call["approval"]["id"]]
    assert "as the stand-in of Fiona Field" in otto.read(call["approval"]["url"])
    assert [person.review(call).http for person in (reach.person("sue"), otto, otto, fiona)] == [
        403,
        200,
        409,
        409,
    ]
    assert (waiting_for(otto)["approvals"], waiting_for(fiona)["approvals"], agent.status(call)) == (
        [],
        [],
        "pending_approval",
    )
    assert frank.review(call).http == 200
    assert "standing in for fiona" in frank.read(call["approval"]["url"])


def test_a_stand_in_s_standing_approval_ends_with_them_and_neither_comes_back(reach, target, away):
    absent = reach.new_user("--group", "finance")
    agent, call = asked(reach, target, standing_approvals={"for": "8h", "calls": 9})
    otto, terms = reach.person("otto"), {"caps": {"amount": 100}}

    def refund(amount):
        return agent.call("refund_order", REFUND | {"amount": amount})

    away(absent, "otto")
    assert (otto.review(call, standing=terms).http, refund(1).http) == (200, 200)
    otto.post(f"{STAND_INS}{Absence.objects.get().pk}/do/end/")
    away(absent, "otto")
    assert (waiting := refund(2)).http == 202

    assert (otto.review(waiting, standing=terms).http, refund(3).http) == (200, 200)
    reach.run("user", "disable", absent)
    reach.person("admin").save(reach.page_of("user", absent), is_active="on")
    assert ((waiting := refund(4)).http, otto.review(waiting).http) == (202, 403)


def test_a_new_stand_in_is_told_of_what_waits_and_the_absent_person_of_their_vote(reach, target, away):
    with Target() as server:
        vendors = Vendors(server)
        reach.apply(shop(target, refund_order(quorum=2), notify_via="chat"), vendors.probe("feishu_app"))
        call = reach.agent().call("refund_order", REFUND)
        eventually(lambda: vendors.sent)
        away("fiona", "admin")
        eventually(lambda: len(vendors.sent) == 2)
        assert (vendors.sent[1][0], call["approval"]["url"] in vendors.sent[1][1]) == (
            "admin@example.com",
            True,
        )
    reach.person("admin").review(call)
    assert "as your stand-in" in reach.person("fiona").review(call)["error"]["message"]


def test_a_stand_in_is_no_way_to_approve_ones_own_call(reach, target, away):
    away("fiona", "sam")
    away("sam", "otto")
    _, call = asked(reach, target, approvers=["group:finance", "user:sam"])
    assert [reach.person(name).review(call).http for name in ("sam", "otto")] == [403, 403]
    _, confirmation = asked(reach, target, auth_level=2)
    assert reach.person("otto").review(confirmation).http == 403
    assert (
        "Name another person" in away("sam", "sam").text and "Nobody has this" in away("sam", "nobody").text
    )


def test_the_api_lists_what_a_person_may_decide_page_by_page(reach, target):
    reach.apply(shop(target, refund_order(summary="Refund {amount} on {order_id}")))
    agent, fiona = reach.agent(), reach.person("fiona")
    calls = [agent.call("refund_order", REFUND | {"amount": amount}) for amount in (1, 2, 3, 4)]
    agent.post(f"/calls/{calls[0]['id']}/cancel", {})
    first = waiting_for(fiona, limit=2)
    fiona.review(calls[2])
    rest = waiting_for(fiona, cursor=first["next"])
    assert [entry["summary"] for entry in first["approvals"] + rest["approvals"]] == [
        f"Refund {n} on 7" for n in (4, 3, 2)
    ]
    assert (rest["next"], waiting_for(reach.person("sam"))["approvals"], agent.get("/approvals").http) == (
        None,
        [],
        403,
    )
