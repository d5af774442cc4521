import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, schema, shop
from reach_platform.gateway.sources.evidence import Evidence, values_to_ground

NOW = datetime(2026, 3, 18, 9, tzinfo=ZoneInfo("Asia/Shanghai"))  # a Wednesday


def grounded(words, value, **declared):
    return not Evidence(NOW).hear(words).unexplained(values_to_ground(schema(x=declared), {"x": value}))


@pytest.mark.parametrize(
    ("words", "right", "wrong"),
    [
        ("pay 1,200.50", 1200.5, 1200),
        ("at 5%", 0.05, 0.5),
        ("two tickets", 2, 3),
        ("two hundred and five", 205, 200),
        ("about 1.5 million", 1_500_000, 1.5),
        ("a budget of 20k", 20_000, 2000),
        ("退三百二十五元", 325, 320),
        ("转1.5万", 15_000, 1.5),
        ("一万五", 15_000, 10_005),
        ("退款８０元", 80, 8),
        ("订单7，300元", 300, 7300),
        ("百分之五", 0.05, 100),
        ("帮我查一下订单8", 8, 1),
        ("it is -5 outside", -5, 5),
        ("from 5-10", 10, -10),
        ("order 9007199254740993", "9007199254740993", "9007199254740992"),
        ("order 1001", "SO-1001", "100"),
        ("refund 80", "We refunded 80.", "We refunded 800."),
        ("twelve dollars and fifty cents", 12.5, 12),
        ("refund 50 cents", 0.5, 50),
        ("refund €1.200,50", 1200.5, 1.2),
        ("12,50 euros", 12.5, 50),
        ("one and a half million", 1_500_000, 1_000_000),
        ("a couple of hundred", 200, 2),
        ("退十二块五", 12.5, 12),
        ("退9块9毛9", 9.99, 9),
        ("三块零五分", 3.05, 3.5),
        ("退五毛钱", 0.5, 5),
        ("退200块3件", 200, 200.3),
        ("退 1.5 万", 15_000, 1.5),
        ("退2w", 20_000, 2000),
        ("5千克", 5, 5000),
        ("两个半小时", 2.5, 2),
        ("退一半", 0.5, 1),
        ("一万一千", 11_000, 1000),
        ("订单幺零零幺", "1001", "100"),
        ("a week ago", "2026-03-11", "2026-03-18"),
        ("in 3 days", "2026-03-21", "2026-03-24"),
        ("by the end of the month", "2026-03-31", "2026-03-30"),
        ("next Fri", "2026-03-27", "2026-03-26"),
        ("25-Dec-2026", "2026-12-25", "2026-12-24"),
        ("大后天", "2026-03-21", "2026-03-20"),
        ("三天之后", "2026-03-21", "2026-03-23"),
        ("下下周一", "2026-03-30", "2026-03-23"),
        ("下周五", "2026-03-27", "2026-03-23"),
        ("去年6月3日", "2025-06-03", "2025-06-04"),
        ("2026 年 5 月 1 日", "2026-05-01", "2026-05-02"),
        ("tomorrow at half past three", "2026-03-19T15:30", "2026-03-19T15:00"),
        ("in 2 hours", "2026-03-18T11:00", "2026-03-18T12:00"),
        ("明晚八点", "2026-03-19T20:00", "2026-03-19T08:00"),
        ("下周三十点一刻", "2026-03-25T10:15", "2026-03-25T10:01"),
        ("明天两点二十分", "2026-03-19T14:20", "2026-03-19T14:02"),
        ("on March 4th", "2026-03-04", "2026-04-03"),
        ("March 4-8", "2026-03-08", "2026-03-09"),
        ("6月3日", "2026-06-03", "2026-06-04"),
        ("六月三号到五号", "2026-06-05", "2026-06-06"),
        ("last month", "2026-02-28", "2026-02-14"),
        ("last month", "2026-02", "2026-01"),
        ("上个月", "2026-02-01", "2026-01-01"),
        ("next Friday", "2026-03-27", "2026-03-26"),
        ("下周五", "2026-03-27", "2026-03-20"),
        ("the past 7 days", "2026-03-11", "2026-03-10"),
        ("3 nights from May 12, 2026", "2026-05-15", "2026-05-16"),
        ("tomorrow at 8pm", "2026-03-19T20:00:00", "2026-03-19T08:00:00"),
        ("明天下午三点半", "2026-03-19T07:30:00Z", "2026-03-19T15:00:00"),
    ],
)
def test_a_value_is_recognised_and_its_neighbour_is_not(words, right, wrong):
    assert (grounded(words, right), grounded(words, wrong)) == (True, False)


def test_the_schema_supplies_defaults_and_units():
    assert grounded("list them", 20, default=20)
    assert grounded("refund $12.50", 1250, description="Amount in cents")
    assert not grounded("refund $12.50", 1250)


PIECES = [*"0123456789-/.:,%万点十三年月日 \0\ud800", "9999", "may", "days ago", "e9", "周"]


@given(
    st.lists(
        st.sampled_from(PIECES),
        max_size=30,
    )
)
def test_any_text_is_read_and_accounts_for_itself(pieces):
    words = f"say {''.join(pieces)} now"
    assert grounded(words, words)


@pytest.mark.parametrize("piece", ["1", "1,", "1.", "1-", "²", "\ufdfa", "一万", "one "])
def test_long_words_are_read_in_linear_time(piece):
    words, started = (piece * 16_000)[:16_000], time.process_time()
    Evidence(NOW).hear(words).see(words)
    assert time.process_time() - started < 1.5


def test_an_invented_number_becomes_a_question_in_the_users_language(reach, target):
    reach.apply(shop(target, direct_write()))
    agent = reach.agent()

    english = agent.call("refund_order", REFUND, utterance="Refund order 7", key="k")
    chinese = agent.tool("refund_order", REFUND, **{"reach/utterance": "订单7退款八十元"})

    assert (english.refusal, english["error"]["details"]["params"]) == (
        (422, "needs_clarification"),
        ["amount"],
    )
    assert english["error"]["details"]["question"] == "Could you tell me: Amount in CNY?"
    assert chinese["error"]["details"]["question"].startswith("请问")
    assert not target.received
    assert agent.call("refund_order", REFUND, utterance="订单7退款一百元", key="k").http == 200


def test_one_number_cannot_stand_in_for_another_that_was_said(reach, target):
    reach.apply(
        shop(
            target,
            direct_write(parameters=schema(order_id="integer", amount="number") | {"required": ["order_id"]}),
        )
    )
    call = reach.agent().call(
        "refund_order", {"order_id": 70, "amount": 70}, utterance="Refund 7 on order 70"
    )
    assert call.refusal == (422, "needs_clarification")


@pytest.mark.parametrize(
    ("words", "asked"),
    [
        ("Refund order 70", ["amount"]),
        ("给订单七十退款", ["amount"]),
        ("Look up order #70, then refund 30 on order 70", ["amount"]),
        ("Refund 70", ["order_id", "amount"]),
        ("Refund 70 on order 70", None),
    ],
)
def test_an_identifier_is_not_an_amount_even_when_a_result_has_it(reach, target, words, asked):
    reach.apply(shop(target, get_order(), direct_write()))
    agent = reach.agent()
    agent.result("get_order", {"order_id": "70"})
    call = agent.call("refund_order", {"order_id": "70", "amount": 70}, utterance=words)
    assert (call["error"] and call["error"]["details"]["params"]) == asked


def test_results_and_notes_count_only_in_their_own_session(reach, target):
    reach.apply(shop(target))
    target.answer("GET", 200, {"paid": "100.00", "at": "2026-12-26T10:11:00Z"})
    agent, other = reach.agent(), reach.agent("sue")
    words = "Refund order 7 in full"
    agent.result("get_order", ORDER)
    other.client.put("/notes/agreed", json={"value": "we agreed on sixty"})

    def status(who, amount):
        return who.call("refund_order", ORDER | {"amount": amount}, utterance=words).http

    assert [status(other, 100), status(agent, 60), status(agent, 26)] == [422, 422, 422]
    assert [status(agent, 100), status(other, 60)] == [202, 202]


def test_a_waiting_call_is_not_grounded_again_and_its_words_are_shown(reach, target):
    reach.apply(shop(target, refund_order(require_utterance=True)))
    agent = reach.agent()
    assert agent.call("refund_order", REFUND).refusal == (422, "needs_clarification")
    agent.client.put("/notes/amount", json={"value": 100})
    call = agent.call("refund_order", REFUND, utterance="Refund order 7 as noted")
    agent.client.delete("/notes/amount")

    assert "as relayed by the agent" in reach.person("fiona").read(call["approval"]["url"])
    reach.person("fiona").review(call)
    assert agent.wait(call)["status"] == "succeeded"


def test_today_is_the_users_own(reach, target):
    reach.apply(shop(target, get_order()))
    name = reach.new_user("--group", "support", "--time-zone", "Pacific/Kiritimati")
    agent, today = reach.agent(name), datetime.now(ZoneInfo("Pacific/Kiritimati")).date()
    answers = [
        agent.call("get_order", ORDER | {"note": str(day)}, utterance="order 7 as of today").http
        for day in (today, today - timedelta(1))
    ]
    assert answers == [200, 422]
