"""Plans over MCP, in the client, as an event, and on a phone."""

import json

from playwright.sync_api import expect

from agent_reach import Client, verify_event
from harness.browser import sign_in
from harness.onboarding import CHARGE, CUSTOMER, MAIL, ORDER, onboarding, sent
from harness.programs import eventually
from harness.target import Target
from harness.workload import SECRET

STEPS = [CUSTOMER, ORDER, CHARGE]


def test_over_mcp_with_an_event_at_the_end(reach, target):
    with Target() as receiver:
        reach.apply(onboarding(target), events={"url": receiver.url, "secret": SECRET})
        agent = reach.agent()
        assert (
            agent.tool("reach_run_plan", {"steps": [CUSTOMER] * 2})["error"]["details"]["step"] == "customer"
        )
        plan = agent.tool("reach_run_plan", {"steps": STEPS, "reason": "Onboard Acme"})
        reach.person("fiona").review(plan)
        assert agent.tool("reach_get_plan", {"id": plan["id"], "wait": 20})["status"] == "succeeded"
        [posted] = eventually(lambda: receiver.received)
    event = verify_event(posted.body, posted.headers, SECRET)
    assert (event.type, event.plan.id, event.plan.steps[0].call.result) == (
        "plan.ended",
        plan["id"],
        {"id": 41},
    )


def test_from_the_client_and_as_a_models_tool_call(reach, target):
    reach.apply(onboarding(target))
    with Client(reach.url, reach.agent().key) as client:
        plan = client.plan(STEPS, reason="Onboard Acme")
        assert not client.wait_plan(plan.id, 0.1).finished
        assert client.cancel_plan(plan.id).status == "cancelled"
        asked = {
            "type": "tool_use",
            "id": "t1",
            "name": "reach_run_plan",
            "input": {"steps": [CUSTOMER, MAIL]},
        }
        told, _ = [json.loads(client.run_tool_call(asked)["content"][0]["content"]) for _ in range(2)]
    assert told["steps"][0] == {"id": "customer", "status": "succeeded", "result": {"id": 41}}
    assert sent(target) == ["create_customer", "mail"]


def test_it_is_decided_on_a_phone(reach, target, page):
    reach.apply(onboarding(target))
    plan = reach.agent().plan(*STEPS, MAIL, reason="Onboard Acme")
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, plan["approval"]["url"], "fiona")
    expect(page.locator(".step:has(#no-way-back) .what")).to_have_text("charge")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_role("button", name="Approve the plan").click()
    expect(page.locator("#status")).to_have_text("Succeeded")
