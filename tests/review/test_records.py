"""What the lists, the export and a call's page say of votes and results, and how calls are found."""

import csv
import io
from datetime import UTC, datetime

from playwright.sync_api import expect

from approvals.models import Absence
from harness.browser import sign_in
from harness.shared import call_page
from harness.shop import (
    ORDER,
    REFUND,
    SNAPSHOT,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)

CALLS, LOG = "/admin/gateway/call/", "/admin/audit/event/"


def test_the_page_the_list_and_the_export_qualify_a_vote_alike(reach, target, request):
    action = refund_order(quorum=2, editable=["amount"], standing_approvals={"for": "1h", "calls": 1})
    reach.apply(shop(target, action, refund_order(name="tip", quorum=2)))
    agent, leaver = reach.agent(), reach.new_user("--group", "finance")
    fiona, frank, audrey = map(reach.person, ("fiona", "frank", "audrey"))
    calls = [agent.call("refund_order", REFUND | {"amount": amount}) for amount in (11, 12, 13)]
    reach.person(leaver).review(calls[0])
    reach.run("user", "disable", leaver)
    assert (fiona.review(calls[0]).http, frank.review(calls[0]).http) == (200, 200)
    fiona.review(calls[1], params={"amount": 5}, standing={"caps": {"amount": 20}})
    today = str(datetime.now(UTC).date())
    request.addfinalizer(Absence.objects.all().delete)
    frank.post("/admin/approvals/absence/", stand_in="otto", first_day=today, last_day=today)
    reach.person("otto").review(calls[2])
    calls += [agent.call("refund_order", REFUND | {"amount": 14}), agent.call("tip", REFUND)]
    fiona.review(calls[4])
    reach.apply(shop(target, action, refund_order(name="tip", quorum=2, path="/orders/{order_id}/tips")))

    rows = csv.DictReader(io.StringIO(reach.run("calls", "export", "--since", reach.since).lstrip("\ufeff")))
    exported = {row["id"]: row["approvers"] for row in rows}
    expected = [
        (leaver, "may no longer decide; no longer counts"),
        ("fiona", "with an edit"),
        ("otto", "standing in for frank"),
        ("fiona", "by a standing approval"),
        ("fiona", "the call was then voided, and did not run"),
    ]
    for call, (name, note) in zip(calls, expected, strict=True):
        assert f"{name} ({note})" in exported[call["id"]]
        assert exported[call["id"]] in audrey.read(f"{CALLS}?q={call['id']}")
        assert note in audrey.read(call["approval"]["url"])


def test_people_and_order_numbers_are_found_and_typed_filters_stay(reach, target, page):
    reach.apply(shop(target))
    asker = reach.new_user("--group", "support")
    reach.sql(f"UPDATE accounts_user SET display_name = 'Sam Økafor' WHERE username = '{asker}'")
    theirs, other = (
        reach.agent(name).call("refund_order", REFUND | {"order_id": order})
        for name, order in ((asker, "A-880417"), ("sam", "880418"))
    )
    reach.person("fiona").review(theirs, "deny")
    audrey = reach.person("audrey")
    for query in (
        "q=sam+økafor",
        "q=Sam+Økafor+refund_order",
        "q=ØKAFOR",
        "approver=FIONA",
        "approver=Fiona+Field",
    ):
        listed = audrey.read(f"{CALLS}?{query}")
        assert (theirs["id"] in listed, other["id"] in listed) == (True, False), query
    for query, call in (("A-880417", theirs), ("880418", other), ("SAM ØKAFOR", theirs)):
        found = audrey.get(f"{LOG}jsonl/export/?q={query}").text
        assert [one["id"] in found for one in (theirs, other)] == [call is theirs, call is other], query

    sign_in(page, reach.url + CALLS, "audrey")
    page.locator("[x-on\\:click*='filterOpen = true']").first.click()
    page.fill("[name=approver]", "fiona")
    page.fill("[name=parameter]", "order_id=A-880417")
    page.locator("#filter-form").get_by_text("Rejected").click()
    page.get_by_role("button", name="Apply Filters").click()
    expect(page.locator("#result_list .field-outcome")).to_have_text(["Rejected"])
    assert "approver=fiona" in page.url and "status__exact=rejected" in page.url


def test_a_requester_s_pages_show_a_result_as_their_agent_would_get_it_today(reach, target):
    target.answer("POST", 200, {"iban": "DE8937", "receipt": "R-551"})
    reach.apply(shop(target, refund_order()))
    agent = reach.agent()
    reach.person("fiona").review(call := agent.call("refund_order", REFUND))
    agent.wait(call)

    def seen(name):
        pages = [reach.person(name).read(page) for page in (call_page(call), call["approval"]["url"])]
        return [[text for text in ("DE8937", "R-551") if text in page] for page in pages]

    assert seen("sam") == [["DE8937", "R-551"]] * 2
    reach.apply(shop(target, refund_order(result={"mask": ["iban"]})))
    assert seen("sam") == seen("fiona") == [["R-551"]] * 2
    reach.apply(shop(target, refund_order(), allow=["user:sue"]))
    assert (seen("sam"), seen("audrey")) == ([[], []], [["DE8937", "R-551"]] * 2)


def test_an_undo_names_whose_reason_it_has_hides_what_was_not_granted_and_tells_a_conflict(reach, target):
    order = keep_accounts(target)
    order["address"] = "9 Old Lane"
    target.routes["POST"] = lambda request: (order.update(request.seen.json), request.reply(200, {}))
    undo = {"action": "restore", "params": {"order_id": "params.order_id", "address": "before.address"}}
    parameters = schema("order_id", "address", order_id="string", address="string")
    move = direct_write(name="move", parameters=parameters, snapshot=SNAPSHOT, undo=undo)
    reach.apply(
        shop(target, get_order(allow=["user:sue"]), move, refund_order(name="restore", parameters=parameters))
    )
    agent, sam, fiona = reach.agent(), reach.person("sam"), reach.person("fiona")
    write = agent.call("move", ORDER | {"address": "1 New Road"})
    sam.post(f"{CALLS}{write['id']}/do/undo/", reason="Wrong customer")
    [waiting] = agent.get("/calls", status="pending_approval")["calls"]
    url = waiting["approval"]["url"]
    assert (
        "The reason that" in (page := fiona.read(url))
        and "agent's reason" not in page
        and "9 Old Lane" in page
    )
    assert waiting["params"]["address"] == "***"
    assert [page for page in (url, call_page(waiting), CALLS) if "Old Lane" in sam.read(page)] == []

    order["address"] = "5 Third Street"
    fiona.review(waiting)
    assert agent.wait(waiting)["error"]["code"] == "changed_since"
    for page in (url, call_page(waiting), f"{CALLS}?q={waiting['id']}"):
        assert ">Conflict<" in fiona.read(page)


def test_the_page_explains_a_second_time(reach, target):
    reach.apply(shop(target, refund_order(auth_level=2)))
    again = reach.agent().call("refund_order", REFUND | {"reach_again": True})
    assert "a second time" in reach.person("sam").read(again["approval"]["url"])
