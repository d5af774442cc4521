"""Answering an auditor: finding calls by what they did, and exporting them."""

import csv
import io
import json
import re

import pytest

from harness.shop import ORDER, SNAPSHOT, get_order, keep_accounts, refund_order, shop

CALLS = "/admin/gateway/call/"


@pytest.fixture
def calls(reach, target):
    keep_accounts(target).update(customer="张伟明 Okafor-Ødegård", card="6222000011112222", city="Tromsø")
    reach.apply(
        shop(target, get_order(sensitive=["card"]), refund_order(snapshot=SNAPSHOT, sensitive=["note"]))
    )
    agent = reach.agent()
    made = {"read": agent.call("get_order", ORDER)}
    for name, amount, approver in [("small", 120.5, "fiona"), ("large", 480, "frank")]:
        made[name] = agent.call("refund_order", ORDER | {"amount": amount, "note": "hushed 77341"})
        reach.person(approver).review(made[name])
        agent.wait(made[name])
    return made


def found(person, calls, **query):
    page = person.client.get(CALLS, params=query)
    assert page.status_code == 200 and not page.history
    return {name for name, call in calls.items() if call["id"] in page.text}


def test_calls_are_found_by_their_data_and_filtered(reach, calls):
    action = reach.page_of("action", "get_order").split("/")[4]
    for query, expected in [
        ({"q": "okafor"}, {"read"}),
        ({"q": "伟明"}, {"read"}),
        ({"q": '"ØDEGÅRD okafor" sam'}, {"read"}),
        ({"q": "order_id=7 amount > 200"}, {"large"}),
        ({"q": "amount=120.50 refund_o"}, {"small"}),
        ({"q": calls["small"]["id"][:8]}, {"small"}),
        ({"parameter": "amount=100..480"}, {"small", "large"}),
        ({"approver": "frank"}, {"large"}),
        ({"effect": "read"}, {"read"}),
        ({"action__id__exact": action}, {"read"}),
        ({"q": "=%\\' \" <"}, set()),
    ]:
        assert found(reach.person("audrey"), calls, **query) == expected, query
    assert [found(reach.person(name), calls, q="order_id=7") for name in ("frank", "otto")] == [
        {"small", "large"},
        set(),
    ]


def test_no_call_is_found_by_a_masked_value_even_one_masked_later(reach, target, calls):
    audrey = reach.person("audrey")
    assert [found(audrey, calls, q=query) for query in ("6222000011112222", "77341", "hushed", "tromsø")] == [
        set(),
        set(),
        set(),
        {"read"},
    ]
    reach.apply(
        shop(
            target, get_order(sensitive=["card", "city"]), refund_order(snapshot=SNAPSHOT, sensitive=["note"])
        )
    )
    assert [found(audrey, calls, q=query) for query in ("tromsø", "okafor")] == [set(), {"read"}]


def test_the_admin_and_the_command_export_parameters_approvers_and_changes(reach, calls):
    listed = reach.person("audrey").read(f"{CALLS}?approver=frank")
    assert "amount: 480" in listed and re.search(r"field-decided_by[^>]*>\s*frank", listed)
    command = reach.run(
        "calls", "export", "--since", reach.since, "--approver", "frank", "--search", "amount>200"
    )
    in_admin = reach.person("audrey").get(f"{CALLS}csv/export/?q={calls['large']['id']}").text
    [row], same = (list(csv.DictReader(io.StringIO(text.lstrip("\ufeff")))) for text in (command, in_admin))
    assert ([row], row["approvers"], json.loads(row["params"])["note"]) == (same, "frank", "***")
    assert json.loads(row["changes"]) == [{"field": "refunded", "from": "120.5", "to": "600.5"}]
