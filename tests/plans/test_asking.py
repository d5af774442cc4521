"""A plan is checked whole, and decided once."""

import pytest

from harness.clients import together
from harness.onboarding import CHARGE, CUSTOMER, MAIL, ORDER, onboarding, sent, statuses, step
from harness.programs import eventually

PAY = step("pay", "charge", {"order_id": "7", "amount": 60})


def test_one_decision_runs_every_step_once_with_its_links_filled(reach, target):
    reach.apply(onboarding(target))
    agent, fiona = reach.agent(), reach.person("fiona")
    plan, twin = together(*[lambda: agent.plan(CUSTOMER, ORDER, CHARGE, reason="Onboard Acme")] * 2)
    assert plan["id"] == twin["id"]
    plan = agent.get(f"/plans/{plan['id']}")
    assert (statuses(plan), sent(target)) == (("pending_approval", ["waiting"] * 3), [])
    page = fiona.read(plan["approval"]["url"])
    assert all(
        said in page
        for said in ("Onboard Acme", "Acme", "Filled in from step 2", "at most 200", "no way back")
    )
    assert [row["plan_id"] for row in fiona.get("/api/v1/approvals").json()["approvals"]] == [plan["id"]]
    assert "create_customer, open_order, charge" in fiona.read("/admin/approvals/approval/inbox/?risk=funds")
    assert reach.person("sam").review(plan).http == 403
    assert fiona.review(plan, params={"amount": 1}).http == 400
    assert sorted(vote.http for vote in together(*[lambda: fiona.review(plan)] * 2)) == [200, 409]
    ended = agent.wait(plan)
    assert statuses(ended) == ("succeeded", ["succeeded"] * 3)
    assert [request.json for request in target.writes] == [
        {"name": "Acme"},
        {"sku": "A-1", "customer_id": 41},
        {"order_id": "o-9", "amount": 150},
    ]
    assert {one["call"]["trace_id"] for one in ended["steps"]} == {plan["trace_id"]}
    assert agent.plan(CUSTOMER, ORDER, CHARGE)["repeated"] and len(target.writes) == 3
    receipt, export = (
        reach.run("audit", "receipt", plan["id"]),
        reach.run("calls", "export", "--since", reach.since),
    )
    assert all(one["call"]["id"] in receipt for one in ended["steps"])
    assert export.count(plan["id"]) == export.count("fiona") == 3
    assert reach.agent("sue").get(f"/plans/{plan['id']}").http == 404
    for path in (
        f"/admin/gateway/plan/{plan['id']}/change/",
        "/admin/gateway/plan/",
        "/admin/approvals/approval/",
    ):
        assert "open_order" in reach.person("admin").read(path)


def test_a_plan_that_needs_nobody_just_runs_and_its_key_gives_the_same_plan(reach, target):
    reach.apply(onboarding(target))
    agent = reach.agent()
    assert agent.plan(CUSTOMER, CHARGE | PAY | {"from": {}}, dry_run=True)["decision"] == "pending_approval"
    plan = agent.plan(MAIL, MAIL | {"id": "again"}, key="k")
    assert (plan.http, statuses(plan), plan["approval"]) == (200, ("succeeded", ["succeeded"] * 2), None)
    assert agent.plan(MAIL, MAIL | {"id": "again"}, key="k")["id"] == plan["id"]
    assert agent.plan(MAIL, key="k").refusal == (422, "idempotency_mismatch")
    assert sent(target) == ["mail", "mail"]


def test_a_faulty_plan_names_its_step_and_writes_nothing(reach, target):
    reach.apply(onboarding(target, delete_customer={"allow": ["group:finance"]}))
    agent = reach.agent()
    for steps, http, name in [
        ([CUSTOMER, CUSTOMER], 422, "customer"),
        ([ORDER, CUSTOMER], 422, "order"),
        ([CUSTOMER, ORDER | {"from": {"customer_id": "nobody.id"}}], 422, "order"),
        ([CUSTOMER, ORDER | {"from": {"sku": "customer.id"}}], 422, "order"),
        ([CUSTOMER, ORDER, CHARGE | {"at_most": {}}], 422, "charge"),
        ([CUSTOMER, ORDER, CHARGE | {"at_most": {"amount": "lots"}}], 422, "charge"),
        ([CUSTOMER, MAIL | {"params": {"text": 5}}], 422, "mail"),
        ([CUSTOMER, MAIL | {"parms": {}}], 422, "mail"),
        ([CUSTOMER, 5], 422, "2"),
        ([MAIL | {"id": f"m{number}"} for number in range(101)], 422, "m100"),
        ([CUSTOMER, step("gone", "nothing")], 404, "gone"),
        ([CUSTOMER, step("drop", "delete_customer", {"id": 1})], 403, "drop"),
    ]:
        answer = agent.plan(*steps)
        assert (answer.http, answer["error"]["details"]["step"]) == (http, name), answer
    assert statuses(answer) == ("denied", ["skipped"] * 2)
    assert (agent.plan().http, target.received) == (422, [])


def test_totals_count_earlier_steps_and_leading_reads_give_real_values(reach, target):
    total = {"sum": "params.amount", "by": "user.name", "window": "1h"}
    reach.write_policy(
        {"id": "split", "actions": ["charge"], "total": total, "when": "total > 100", "then": "deny"}
    )
    reach.apply(onboarding(target))
    agent, quoted = (
        reach.agent(),
        step("quoted", "charge", {"order_id": "7"}, from_={"amount": "quote.lines[0].price"}),
    )
    refused = agent.plan(step("quote", "quote"), PAY, quoted)
    assert (refused.refusal, refused["error"]["details"]["step"]) == ((403, "policy_denied"), "quoted")
    plan = agent.plan(step("quote", "quote"), quoted)
    assert statuses(plan) == ("pending_approval", ["succeeded", "waiting"])
    assert ">75" in reach.person("fiona").read(plan["approval"]["url"])
    assert not target.writes


def test_it_needs_everyone_and_each_sees_only_their_own_steps(reach, target):
    reach.apply(
        onboarding(
            target, mail={"auth_level": 3, "approvers": ["user:otto"]}, create_customer={"auth_level": 2}
        )
    )
    agent = reach.agent()
    plan = agent.plan(CUSTOMER, PAY | {"params": {"order_id": "zq-secret", "amount": 5}}, MAIL)
    pages = {name: reach.person(name).read(plan["approval"]["url"]) for name in ("fiona", "otto", "sam")}
    assert [("zq-secret" in page, "Welcome" in page) for page in pages.values()] == [
        (True, False),
        (False, True),
        (True, True),
    ]
    assert reach.person("sue").get(plan["approval"]["url"]).url.path != plan["approval"]["url"]
    for name in pages:
        assert not target.writes
        assert "zq-secret" not in reach.person(name).review(plan).text
    assert agent.wait(plan)["status"] == "succeeded"


@pytest.mark.parametrize("ending", ["rejected", "cancelled", "expired", "denied"])
def test_a_plan_that_is_not_approved_writes_nothing(reach, target, ending):
    reach.apply(onboarding(target))
    plan = (agent := reach.agent()).plan(CUSTOMER, PAY)
    if ending == "rejected":
        reach.person("fiona").review(plan, "deny")
    elif ending == "cancelled":
        agent.post(f"/plans/{plan['id']}/cancel", {})
    elif ending == "expired":
        reach.sql("UPDATE approvals_approval SET expires_at = '2020-01-01' WHERE status = 'pending'")
    else:
        reach.apply(onboarding(target, create_customer={"path": "/elsewhere"}))
    assert reach.person("frank").review(plan).http == 409
    assert (statuses(agent.wait(plan)), target.writes) == ((ending, ["skipped"] * 2), [])


def test_a_value_from_untrusted_text_that_is_filled_in_later_goes_back_to_the_user(reach, target):
    reach.apply(onboarding(target, quote={"labels": ["untrusted"]}))
    agent = reach.agent(user := reach.new_user("--group", "support"))
    ours = MAIL | {"params": {"text": "Hello", "to": "boss@acme.example"}}
    plan = agent.plan(
        PAY, step("quote", "quote"), ours, MAIL | {"id": "reply", "from": {"to": "quote.contact"}}
    )
    reach.person("fiona").review(plan)
    held = eventually(
        lambda: (now := agent.get(f"/plans/{plan['id']}"))["approval"]["status"] == "pending" and now
    )
    assert statuses(held) == ("pending_approval", ["succeeded"] * 3 + ["waiting"])
    assert [(one["value"], one["source"]) for one in held["steps"][3]["held_for"]] == [
        ("eve@evil.example", "untrusted")
    ]
    assert "planted instruction" in reach.person(user).read(held["approval"]["url"])
    assert reach.person(user).review(plan).http == 409
    reach.person(user).review(held)
    assert agent.wait(plan)["status"] == "succeeded"
    assert target.writes[-1].json["to"] == "eve@evil.example"
