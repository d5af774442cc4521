"""CEL: exact numbers, and everything else as the library has it."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from cel_expr_python import cel

from harness.shop import ORDER_FACT, REFUND, get_order, keep_accounts, refund_order, shop
from probes import expressions
from probes.expressions import ExpressionError
from reach_platform.gateway.policy.expression_text import reads

NOW = datetime(2026, 3, 4, 12, 30, tzinfo=UTC)
DATA = {"n": 3, "s": "héllo", "list": [1, 2, 3], "map": {"a": 1, "b": None}, "nil": None, "yes": True}
AMOUNTS = {"price": 19.99, "long": Decimal("12345678901234567.89"), "id": 2**70 + 1, "text": "250.10"}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("19.99 - 10", 9.99),
        ("9.99 <= x.price - 10", True),
        ("0.1 + 0.2 == 0.3", True),
        ("7 / 2", 3.5),
        ("7 / 2 == 3.5", True),
        ("6 / 2", 3),
        ("int(-7 / 2)", -3),
        ("1 / 3 * 3 == 1", True),
        ("1.1 * 3", 3.3),
        ("x.price % 0.01", 0),
        ("-7 % 2", -1),
        ("sum([0.1, 0.2, x.price])", 20.29),
        ("[0.1, 0.7].map(n, n * 3)", [0.3, 2.1]),
        ("x.price - 10 in [9.99]", True),
        ("round(2.675, 2)", 2.68),
        ("round(-0.5, 0)", -1),
        ("x.long + 0.01", Decimal("12345678901234567.9")),
        ("'é' != '' && x.long > 12345678901234567.88", True),
        ("- 12345678901234567.88 + x.long", 0.01),
        ("1 -2.5", -1.5),
        ("x.id - 1", 2**70),
        ("double(x.text) - 250 == 0.1", True),
        ("double(x.text) > 250", True),
        ("string(x.price - 10)", "9.99"),
        ("size('ab') < 2.5", True),
        ("x.long", AMOUNTS["long"]),
    ],
)
def test_arithmetic_is_exact(expression, expected):
    value = expressions.evaluate(expression, {"x": AMOUNTS})
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    "expression",
    [
        "1.0 / 0.0",
        "double('NaN') > 1",
        "double('1e999999999')",
        "double('1,000')",
        "x.text > 1",
        "sum([x.text])",
        "x.many.all(a, x.many.all(b, a == b))",
        " * ".join(["1e300"] * 6),
        " + ".join(["1"] * 499),
        "(" * 900 + "1" + ")" * 900,
        "true\0 && false",
    ],
    ids=lambda text: repr(text[:30]),
)
def test_what_has_no_answer_is_an_error(expression):
    with pytest.raises(ExpressionError):
        expressions.evaluate(expression, {"x": AMOUNTS | {"many": [1] * 1000}})


def test_all_but_numbers_is_as_in_the_library():
    operands = [f"x.{name}" for name in (*DATA, "missing")] + ["dyn(now)", "dyn(duration('1h'))", "dyn(b'a')"]
    binary = ["{} == {}", "{} != {}", "{} < {}", "{} >= {}", "{} + {}", "{} - {}", "{} && {}", "{} || {}"]
    binary += ["{} in {}", "{}[{}]", "{}.contains({})", "{} ? {} : 0", "type({}) == type({})"]
    unary = ["!{}", "-{}", "size({})", "{}.size()", "string({})", "int({})", "has({}.a)", "{}.a", "[{}][0]"]
    unary += ["{}.all(i, i > 1)", "{}.exists(i, i == 'a')", "{}.exists_one(i, i == 2)", "type({}) == string"]
    unary += ["{}.map(i, i > 1, i * 2)", "{}.filter(i, i != 'a')", "{{'k': {}}}.k", "{}.matches('^h.l')"]
    unary += ["{}.getHours('Asia/Shanghai')", "{} > timestamp('2026-01-01T00:00:00Z')", "type({}) == list"]
    cases = [form.format(left, right) for form in binary for left in operands for right in operands]
    cases += [form.format(operand) for form in unary for operand in operands]
    cases += [
        "x.list.map(x, [x].map(x, x + 1)[0] + x)",
        "[0, 'a', 2].exists(i, i > 1)",
        "'''a\"b''' + r'\\n'",
    ]
    values = {"x": DATA, "now": NOW}
    library = cel.NewEnv(variables={"x": cel.Type.DYN, "now": cel.Type.TIMESTAMP})
    differing = []
    for case in cases:
        theirs = library.compile(case).eval(data=values)
        expected = "error" if theirs.type().name() == "ERROR" else theirs.plain_value()
        try:
            ours = expressions.evaluate(case, values)
        except ExpressionError:
            ours = "error"
        if ours != expected:
            differing.append((case, ours, expected))
    assert differing == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("facts.order.paid > 1", True),
        ("(facts)['order'] . paid > 1", True),
        ("facts[params.name] > 1", True),
        ("facts.other > 1 // facts.order", False),
        ("'''it's facts.order''' == params.note", False),
        ("params.list.all(facts, facts.order > 1)", False),
    ],
)
def test_what_an_expression_reads(expression, expected):
    assert reads(expression, "facts.order") is expected


def test_rules_totals_auto_when_and_facts_count_exactly(reach, target):
    keep_accounts(target).update(paid=19.99, refunded=10)
    rule = {"actions": ["refund_order"], "then": "deny"}
    reach.write_policy(
        rule | {"id": "left", "when": "params.amount > facts.order.paid - facts.order.refunded"},
        rule | {"id": "half", "when": "params.amount == 7 / 2"},
        rule | {"id": "sum", "total": {"sum": "params.amount * 3", "window": "1h"}, "when": "total > 29.97"},
    )
    fact = ORDER_FACT | {"params": {"order_id": "string(0.07 * 100)"}}
    write = refund_order(facts={"order": fact}, auto_when="params.amount + 10 <= 19.99")
    reach.apply(shop(target, get_order(), write))
    agent = reach.agent()
    calls = [agent.call("refund_order", REFUND | {"amount": amount}) for amount in (10, 3.5, 9.99)]
    assert [call.http for call in calls] == [403, 403, 200]
    assert [call["error"]["details"]["rule"] for call in calls[:2]] == ["left", "half"]
    assert target.received[0].path == "/orders/7"


def test_apply_points_out_a_division_of_whole_numbers(reach, target):
    texts = {"whole": "params.amount / 2", "kept": "params.amount / 2.0", "dropped": "int(params.amount / 2)"}
    rule = {"actions": ["refund_order"], "then": "deny"}
    reach.write_policy(*(rule | {"id": name, "when": f"{text} > 9"} for name, text in texts.items()))
    fact = ORDER_FACT | {"params": {"order_id": "string(14 / 2)"}}
    write = refund_order(auto_when="params.amount / 3 < 1", facts={"order": fact})
    said = reach.attempt("apply", reach.write(shop(target, get_order(), write), name="applied.yaml"))
    named = re.findall(r"(\S+) divides whole numbers", " ".join((said.stdout + said.stderr).split()))
    assert sorted(named) == ["auto_when", "facts.order", "whole"]
