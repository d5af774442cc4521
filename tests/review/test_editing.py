"""Edit, then approve."""

import html
import sqlite3
from contextlib import closing

import pytest

from harness.shop import OPEN_TO_SUPPORT, REFUND, refund_order, schema, shop

LARGE = REFUND | {"amount": 5000}


def ask(reach, target, **settings):
    reach.apply(shop(target, refund_order(editable=["amount"], **settings)))
    agent = reach.agent()
    return agent, agent.call("refund_order", LARGE)


def test_the_edited_call_runs_and_both_versions_are_on_record(reach, target):
    agent, call = ask(reach, target)
    assert reach.person("fiona").review(call, params={"amount": 500}).http == 200
    done = agent.wait(call)
    assert (done["status"], done["params"]["amount"]) == ("succeeded", 500)
    assert done["edited"]["by"] == "fiona"
    assert [write.json for write in target.writes] == [{"amount": 500}]
    [edit] = [event["body"] for event in reach.events_of(call) if event["kind"] == "call.edited"]
    assert (edit["params_before"]["amount"], edit["params"]["amount"]) == (5000, 500)


@pytest.mark.parametrize(
    "params",
    [{"amount": 5001}, {"amount": -1}, {"amount": 0}, {"amount": "9"}, {"order_id": "6"}, {"note": "x"}],
)
def test_a_bad_edit_changes_nothing_and_is_no_vote(reach, target, params):
    agent, call = ask(reach, target)
    assert reach.person("fiona").review(call, params=params).refusal == (422, "invalid_params")
    now = agent.get(f"/calls/{call['id']}")
    assert (now["status"], now["params"], now["approval"]) == ("pending_approval", LARGE, call["approval"])


def test_the_preview_and_the_warning_of_twins_follow_an_edit(reach, tmp_path):
    with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
        database.executescript("CREATE TABLE c (id INTEGER PRIMARY KEY, n); INSERT INTO c VALUES (1, 5)")
    action = {"name": "credit", "sql": "UPDATE c SET n = n + :amount", "editable": ["amount"], "quorum": 2}
    action["parameters"] = schema("amount", amount="integer")
    keys = {"target": f"sqlite:///{tmp_path}/crm.db", "permissions": ["update"], "actions": [action]}
    reach.apply({"id": "crm", "type": "database"} | keys | OPEN_TO_SUPPORT)
    call, frank = reach.agent().call("credit", {"amount": 800}), reach.person("frank")
    assert '"new">805<' in frank.read(call["approval"]["url"])
    reach.person("fiona").review(call, params={"amount": 100})
    reach.agent("sue").call("credit", {"amount": 100})
    page = frank.read(call["approval"]["url"])
    assert ('"new">105<' in page, '"new">805<' in page, 'id="twins"' in page) == (True, False, True)


def test_an_edit_is_checked_against_policy_again(reach, target):
    reach.write_policy(
        {"id": "odd", "actions": ["refund_order"], "when": "params.amount == 13", "then": "deny"}
    )
    agent, call = ask(reach, target)
    assert reach.person("fiona").review(call, params={"amount": 13}).refusal == (403, "policy_denied")
    assert (agent.status(call), target.writes) == ("pending_approval", [])


def test_an_edit_resets_the_other_votes(reach, target):
    agent, call = ask(reach, target, quorum=2)
    reach.person("frank").review(call)
    reach.person("fiona").review(call, params={"amount": 500})
    assert (agent.status(call), target.writes) == ("pending_approval", [])
    reach.person("frank").review(agent.get(f"/calls/{call['id']}"))
    assert agent.wait(call)["status"] == "succeeded"
    assert [write.json for write in target.writes] == [{"amount": 500}]


def test_a_vote_from_the_old_page_is_refused_and_the_new_version_shown(reach, target):
    agent, call = ask(reach, target, quorum=2)
    reach.person("fiona").review(call, params={"amount": 500})
    old_page = {"digest": call["approval"]["digest"], "param.amount": "5000"}
    address = f"/admin/approvals/approval/{call['approval']['id']}/do/review/"
    page = html.unescape(reach.person("frank").post(address, decision="approve", **old_page).text)
    assert "has changed since you opened it" in page and "edited by fiona; the agent asked for 5000" in page
    assert (agent.status(call), target.writes) == ("pending_approval", [])
