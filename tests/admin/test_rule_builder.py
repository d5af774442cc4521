"""The rule builder's conditions mean what they say."""

import html
import json
import re

import pytest
from django.http import QueryDict
from django.utils import timezone

from harness.shop import (
    ORDER_FACT,
    REFUND,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)
from reach_platform.admin.rules import conditions
from reach_platform.admin.rules.form import RuleForm
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.schema import Rule
from reach_platform.manifest.validation.policies import draft_policy, validate_policy
from reach_platform.manifest.validation.rule_advice import rule_warnings

RULE = "/admin/gateway/policy/rule/"
GONE = object()
PARAMETERS = schema(
    "order_id",
    "amount",
    order_id="string",
    amount="number",
    note="string",
    price="string",
    urgent="boolean",
    count={"type": ["integer", "null"]},
    size={"anyOf": [{"type": "string", "enum": ["Small", "Large"]}, {"type": "null"}]},
    tags={"type": "array", "items": {"type": "string"}},
    lines={"type": "array", "items": {"type": "integer"}},
    to=schema(city="string"),
    anything={},
)
ORDER = {"status": "paid", "paid": "250.00", "refunded": 0, "gift": False, "flags": ["a"], "reason": None}

NUMBERS = {
    ">": ("1,000", [1000.01], [1000]),
    ">=": ("1000", [1000], [999.99]),
    "<": ("¥1,000", [999.99], [1000]),
    "<=": ("1000", [1000], [1000.01]),
    "==": ("1,000", [1000], [1, 0]),
    "in": ("1,000, 6,000", [1000, 6000], [1, 0, 6]),
}
AMOUNT_TEXTS = {
    operator: (typed, *([f"{number:.2f}" for number in side] for side in sides))
    for operator, (typed, *sides) in NUMBERS.items()
}
NAMES = {
    "==": ("a", ["a"], ["ab"]),
    "in": ("a, b,c、d", ["a", "b", "c", "d"], ["ab"]),
    "includes": ("a", ["cab"], ["b"]),
}
LISTS = {
    "==": ("a", [["b", "a"]], [["ab"], []]),
    "in": ("a, b", [["a"], ["c", "b"]], [["c"], []]),
    "includes": ("a", [["b", "a"]], [["ab"], []]),
    "present": ("", [["a"]], [[]]),
}
YES_OR_NO = {"==": ("yes", [True], [False]), "in": ("no", [False], [True])}
TEXTS = AMOUNT_TEXTS | NAMES | {"present": ("", ["a"], [""])}
UNTYPED = AMOUNT_TEXTS | {
    "==": ("250", [250, "250.00"], [25, "25"]),
    "in": ("a, 7", ["a", "7"], ["b"]),
    "includes": ("a", ["cab", ["a"]], ["b", ["cab"]]),
    "present": ("", [0, False], [""]),
}


def also_false_of(cases, *values, present=None, order_too=True):
    cases = cases | ({"present": ("", present, [])} if present else {})
    return {
        operator: (typed, true, [*false, *(values if order_too or operator not in conditions.ORDER else ())])
        for operator, (typed, true, false) in cases.items()
    }


def of_a_fact(cases, present=None):
    cases = also_false_of(cases, None, present=present, order_too=False)
    return cases | {"present": ("", cases["present"][1], [*cases["present"][2], GONE])}


# By subject and operator: what is typed, values for which it is true, and values for which it is false.
# An operator that is not listed must be refused. Each negative operator is tried with its partner's values.
CASES = {
    "params.order_id": TEXTS | {"==": ("007", ["007"], ["7"])},
    "params.amount": NUMBERS,
    "params.note": also_false_of(TEXTS, GONE),
    "params.price": also_false_of(AMOUNT_TEXTS | {"==": ("250", ["250.00"], ["25"])}, GONE, present=["0"]),
    "params.urgent": also_false_of(YES_OR_NO, GONE, present=[False]),
    "params.count": also_false_of(NUMBERS, GONE, None, present=[0]),
    "params.size": also_false_of(
        NAMES | {"==": ("small", ["Small"], ["Large"])}, GONE, None, present=["Small"]
    ),
    "params.tags": also_false_of(LISTS, GONE),
    "params.lines": also_false_of(
        LISTS | {name: ("7", [[1, 7]], [[17]]) for name in ("==", "in", "includes")}, GONE
    ),
    "params.to": {"present": ("", [{"city": "a"}], [GONE])},
    "params.to.city": also_false_of(TEXTS, GONE),
    "params.anything": also_false_of(UNTYPED, GONE, None),
    "facts.order": {"present": ("", [ORDER], [None])},
    "facts.order.status": of_a_fact(TEXTS),
    "facts.order.paid": of_a_fact(AMOUNT_TEXTS | {"==": ("250", ["250.00", 250], ["25"])}, present=["0.00"]),
    "facts.order.refunded": of_a_fact(NUMBERS | {">": AMOUNT_TEXTS[">"]}, present=[0]),
    "facts.order.gift": of_a_fact(YES_OR_NO, present=[False]),
    "facts.order.flags": of_a_fact(LISTS),
    "facts.order.reason": of_a_fact(UNTYPED),
    "total": NUMBERS,
    "user.name": NAMES | {"==": ("SAM", ["sam"], ["sue"])},
    "user.department": NAMES | {"present": ("", ["a"], [""])},
    "agent.id": NAMES,
    **dict.fromkeys(conditions.FIXED_LISTS, LISTS),
}


@pytest.fixture
def agent(reach, target):
    keep_accounts(target).update(ORDER)
    reach.apply(shop(target, get_order(), direct_write(parameters=PARAMETERS, facts={"order": ORDER_FACT})))
    agent = reach.agent()
    for amount in range(1, 11):  # the builder takes types from the latest calls
        assert agent.call("refund_order", REFUND | {"amount": amount, "price": "9.90"}).http == 200
    return agent


def row(subject, operator, value="", other="", **more):
    fields = {"id": "built", "actions": "refund_order", "then": "deny", "step": "try"}
    return fields | {"subject_0": subject, "operator_0": operator, "value_0": value, "other_0": other} | more


def form_for(fields):
    posted = QueryDict(mutable=True)
    posted.update(fields | ({"total_window": "1h"} if "total" in fields.values() else {}))
    return RuleForm({}, posted, validate=True)


def is_true(when, **values):
    params, facts = dict(REFUND), {"order": dict(ORDER)}
    context = PolicyContext(params, {}, "", {}, 1, "", "", timezone.now(), facts)
    variables = context.variables()
    for path, value in values.items():
        *holders, name = path.split(".")
        holder = variables
        for step in holders:
            holder = holder.setdefault(step, {})
        holder.pop(name, None) if value is GONE else holder.update({name: value})
    return context.value_of(when, **variables)


def test_every_subject_with_every_operator(agent):
    assert form_for(row("", "")).subjects.keys() >= CASES.keys()
    assert {path for path in form_for(row("", "")).subjects if not path.startswith("facts.")} <= CASES.keys()
    for subject, cases in CASES.items():
        rules = []
        for operator in conditions.OPERATORS:
            case = cases.get(conditions.NEGATES.get(operator, operator))
            form = form_for(row(subject, operator, case[0] if case else "1", id=operator))
            assert form.is_valid() == bool(case), (subject, operator, form.errors)
            if not case:
                continue
            rules.append(rule := form.entry())
            true, false = case[:0:-1] if operator in conditions.NEGATES else case[1:]
            outcomes = [is_true(rule["when"], **{subject: value}) for value in true + false]
            assert outcomes == [True] * len(true) + [False] * len(false), (subject, operator, rule["when"])
            reopened = RuleForm(rule, None, validate=False).initial
            assert (reopened.get("subject_0"), reopened["when"]) == (subject, ""), rule["when"]
        validate_policy(draft_policy({"id": "built", "rules": rules}).row)
        assert [warning for rule in rules for warning in rule_warnings(Rule.model_validate(rule))] == []


def test_one_subject_with_another(agent):
    for subject, operator, other, true, false in [
        ("params.amount", ">", "facts.order.paid", [(251, "250.00")], [(30, "250.00")]),
        ("params.price", "<=", "facts.order.paid", [("30.00", "250.00")], [("1000", "250.00"), (GONE, "1")]),
        ("params.amount", "==", "params.price", [(5, "5.00")], [(5, "50"), (5, GONE)]),
        ("params.note", "!=", "user.name", [("a", "b"), (GONE, "b")], [("a", "a")]),
        ("params.note", "in", "user.groups", [("a", ["a"])], [("a", ["b"]), (GONE, ["a"])]),
        ("user.groups", "not_in", "params.tags", [(["a"], ["b"]), (["a"], GONE)], [(["a", "b"], ["b"])]),
        ("user.groups", "==", "facts.order.status", [(["a"], "a")], [(["a"], "b"), (["a"], None)]),
        ("params.note", "includes", "user.name", [("by sam", "sam")], [("by sue", "sam")]),
    ]:
        form = form_for(row(subject, operator, other=other))
        assert form.is_valid(), form.errors
        when = form.entry()["when"]
        outcomes = [is_true(when, **{subject: one, other: two}) for one, two in true + false]
        assert outcomes == [True] * len(true) + [False] * len(false), when
        assert RuleForm(form.entry(), None, validate=False).initial["when"] == "", when
    for subject, operator, other in [
        ("params.note", "==", "user.groups"),
        ("params.note", "in", "user.name"),
        ("params.amount", "in", "params.tags"),
        ("params.amount", ">", "user.name"),
        ("params.urgent", "==", "params.note"),
    ]:
        assert "cannot be compared" in str(form_for(row(subject, operator, other=other)).errors)
    for typed in ("1,500", "100,200,300", "1,2", "1, 000", "1,000,6,000", "100 200"):
        assert "can be read in two ways" in str(form_for(row("params.amount", "in", typed)).errors), typed
    assert not is_true(cel_for(row("facts.order.status", "present")), **{"facts.order": None})
    when = cel_for(row("params.note", "in", "1,000, 6,000"))
    assert [is_true(when, **{"params.note": note}) for note in ("6000.00", "6", "000")] == [
        True,
        False,
        False,
    ]


def cel_for(fields):
    form = form_for(fields)
    assert form.is_valid(), form.errors
    return form.entry()["when"]


def text_of(response):
    return html.unescape(response.text)


def test_built_rules_deny_just_what_they_say(reach, agent):
    admin = reach.person("admin")
    for fields, denied, allowed in [
        (row("params.amount", "in", "1,000, 6,000"), {"amount": 6000}, {"amount": 6}),
        (row("params.note", "absent"), {"amount": 20}, {"amount": 20, "note": "late"}),
        (row("params.amount", ">", other="facts.order.paid"), {"amount": 250.01}, {"amount": 250}),
        (row("user.groups", "in", "Support, finance"), {"amount": 21}, None),
        (row("true", ">"), {"amount": 22}, None),
    ]:
        saved = admin.submit_page(admin.submit(RULE, **fields), step="enforce")
        assert "The rule is saved." in saved.text
        assert "forbids" in agent.call("refund_order", REFUND | denied)["error"]["message"]
        assert allowed is None or agent.call("refund_order", REFUND | allowed).http == 200
        admin.submit(f"{RULE}?policy=rules&rule=built", step="remove")
    assert "“suport” is not known" in text_of(admin.submit(RULE, **row("user.groups", "in", "suport")))


def test_no_condition_is_lost_unseen(reach, agent):
    admin, both = reach.person("admin"), "refund_order\nget_order"
    refreshed = admin.submit(RULE, **row("params.amount", ">", "500", actions=both, step="refresh"))
    assert "amount is missing from get_order" in text_of(admin.submit_page(refreshed, step="try"))
    total = {"total_window": "1h", "total_sum": "params.amount"}
    refreshed = admin.submit(RULE, **row("total", ">", "500", actions=both, step="refresh", **total))
    assert "there is no params.amount" in text_of(admin.submit_page(refreshed, step="try"))
    for fields, error in [
        (row("", ">"), "Pick a condition, or pick “always”."),
        (row("", ">", "500"), "Pick what this value is compared with."),
        (row("true", ">", when="params.amount > 1"), "takes no other condition"),
        (row("params.urgent", "==", "yes", actions=both), "urgent is missing from get_order"),
        (row("params.amount", ">", "5", actions=""), "Not every action has amount"),
        (row("total", ">", "5", total_sum="params.amount"), "Say over how long"),
        (row("params.amount", ">", "5", **total), "No condition uses the running total."),
    ]:
        page = text_of(admin.submit(RULE, **fields))
        assert error in page and 'value="enforce"' not in page, error


def test_more_approvers_are_a_change_and_too_few_a_warning(reach, target):
    # The trial replays other tests' calls too, so this action has a name of its own.
    reach.apply(shop(target, refund_order(name="refund_more")))
    for amount in (400, 600123):
        reach.agent().call("refund_more", REFUND | {"amount": amount})
    admin = reach.person("admin")
    fields = row("params.amount", "==", "600123", then="approve", actions="refund_more")
    two, many = (text_of(admin.submit(RULE, **fields, quorum=quorum)) for quorum in (2, 90))
    assert "1 would change" in two and "(1 from group:finance) → needs approval (2 from group:finance)" in two
    warning = r"needs 90 from group:finance for refund_more, but only \d+ can approve"
    assert re.search(warning, many) and "can approve." not in two

    rule = {"id": "many", "actions": ["refund_more"], "then": "approve", "quorum": 90}
    dead = {"id": "dead", "when": 'user.groups in ["support"]', "then": "deny"}
    absent = rule | {"id": "absent", "when": "has(params.note) && params.note == null", "quorum": 1}
    (path := reach.folder / "draft.json").write_text(json.dumps({"rules": [rule, dead, absent]}))
    said = reach.attempt("policy", "replay", str(path), "--since", reach.since).stderr
    assert re.search(warning, said) and "compares user.groups, a list, with a string" in said
    assert "compares params.note, a string, with a null" in said
    assert conditions.read(dead["when"]) is None


def test_a_rule_is_not_saved_into_a_policy_that_is_off(reach, agent):
    Policy.objects.update_or_create(slug="rules", defaults={"is_active": False, "rules": []})
    admin = reach.person("admin")
    tried = admin.submit(RULE, **row("params.amount", ">", "50"))
    refused = admin.submit_page(tried, step="enforce")
    assert "Nothing was saved, because the policy rules is switched off" in refused.text
    assert Policy.objects.get(slug="rules").rules == []
    assert "The rule is saved." in admin.submit_page(refused, step="enforce", switch_on="on").text
    assert agent.call("refund_order", REFUND).http == 403
