"""Edit, then approve."""

import html

import pytest

from harness.shop import REFUND, refund_order, shop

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
