"""Risk: rules, totals, networks and time windows."""

import json
from collections import Counter
from functools import partial

import pytest

from harness.blank import database_for
from harness.clients import Agent, together
from harness.programs import free_port
from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, schema, shop

LARGE = {"id": "large", "actions": ["refund_order"], "when": "params.amount > 500", "then": "approve"}
SPLIT = LARGE | {
    "id": "split",
    "total": {"sum": "params.amount", "by": "params.order_id", "window": "24h"},
    "when": "total > 100",
}


def governed(reach, target, *rules, action=None, **keys):
    reach.write_policy(*rules, **keys)
    reach.apply(shop(target, get_order(), action or direct_write()))
    return reach.agent()


def refund(agent, amount, **params):
    return agent.call("refund_order", REFUND | {"amount": amount} | params)


def test_nothing_odd_runs_unreviewed(reach, target):
    agent = governed(
        reach, target, LARGE, action=direct_write(parameters=schema("order_id", order_id="string", amount={}))
    )
    assert agent.call("refund_order", ORDER).refusal == (403, "policy_denied")
    assert [refund(agent, amount).http for amount in ("900", None, True, float("nan"))] == [
        403,
        403,
        403,
        400,
    ]
    assert [refund(agent, amount).http for amount in (500.01, 10**30)] == [202, 202]
    assert target.received == []
    assert refund(agent, 500).http == 200


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"when": "params.amuont > 500"}, "Did you mean 'amount'?"),
        ({"when": "params['amuont'] > 500"}, "Did you mean 'amount'?"),
        ({"when": "user.departmnet == 'x'"}, "Did you mean 'department'?"),
        ({"when": "params.order_id > 5"}, "types do not fit"),
        ({"when": "params.amount"}, "true or false"),
        ({"when": "total > 5"}, "not valid CEL"),
        ({"actions": ["refund"]}, "Did you mean 'refund_order'?"),
        ({"actions": None}, "has()"),
        ({"then": "aprove"}, "Did you mean 'approve'?"),
        ({"total": {"sum": "params.order_id", "window": "1d"}}, "must be a number"),
    ],
)
def test_a_wrong_rule_is_refused_and_changes_nothing(reach, target, rule, said):
    reach.write_policy(LARGE | rule)
    done = reach.attempt("apply", reach.write(shop(target), name="applied.yaml"))
    assert (done.returncode, "policy.json:" in done.stderr, said in done.stderr) == (1, True, True), (
        done.stderr
    )
    assert reach.sql("SELECT 1 FROM probes_probe WHERE slug = 'shop'") == []


def test_rules_see_the_user_agent_and_action_and_leave_their_reason(reach, target):
    forbidden = {
        "id": "no-wire",
        "actions": ["refund_order"],
        "when": "has(params.note) && params.note.contains('wire')",
    }
    careful = {
        "id": "careful",
        "when": "user == 'sue' && 'support' in user.groups && agent.id == 'bot' && action.effect == 'read'",
    }
    agent = governed(reach, target, forbidden | {"then": "deny"}, careful | {"then": "confirm"})
    assert refund(agent, 1, note="x\0 wire")["error"]["details"] == {"rule": "no-wire"}
    assert agent.call("get_order", ORDER).http == 200
    sue = reach.agent("sue")
    call = sue.call("get_order", ORDER)
    assert sue.call("get_order", ORDER)["id"] == call["id"]
    assert "rule careful" in str(reach.events_of(call)[0]["body"]["checks"])
    reach.person("sue").review(call)
    assert sue.wait(call)["status"] == "succeeded"


def test_a_rule_adds_to_the_action_s_approvers_and_quorum(reach, target):
    rules = [
        LARGE | {"approvers": ["user:otto"]},
        LARGE | {"id": "huge", "when": "params.amount > 900", "quorum": 2},
    ]
    agent = governed(reach, target, *rules, action=refund_order(auto_when="params.amount <= 50"))
    assert refund(agent, 50).http == 200
    for amount, reviewers in {
        51: ["fiona"],
        600: ["otto", "fiona"],
        1000: ["fiona", "frank", "otto"],
    }.items():
        call = refund(agent, amount)
        statuses = [reach.person(name).review(call)["status"] for name in reviewers]
        assert statuses == ["pending_approval"] * (len(reviewers) - 1) + ["queued"]
        assert agent.wait(call)["status"] == "succeeded"


def test_a_rule_made_while_a_call_waits_applies_to_it(reach, target):
    agent = governed(reach, target, action=refund_order())
    tightened, forbidden = refund(agent, 600), refund(agent, 2000)
    rules = [LARGE | {"quorum": 2}, LARGE | {"id": "never", "when": "params.amount > 1000", "then": "deny"}]
    page = reach.page_of("policy", "policy")
    assert (
        "Did you mean"
        in reach.person("admin").submit(page, rules=json.dumps([LARGE | {"when": "params.amout > 1"}])).text
    )
    reach.person("admin").save(page, rules=json.dumps(rules))
    assert reach.person("fiona").review(tightened)["status"] == "pending_approval"
    assert reach.person("fiona").review(forbidden).http == 409
    assert "user:admin" in reach.person("admin").read(f"{page}../history/")


def test_a_total_counts_earlier_calls_by_group_and_forgets_cancelled_ones(reach, target):
    agent = governed(reach, target)
    refund(agent, 99.8)
    governed(reach, target, SPLIT)
    held = refund(agent, 0.3)
    agent.post(f"/calls/{held['id']}/cancel", {})
    assert [held.http, *(refund(agent, amount).http for amount in (0.1, 0.1, 0.01))] == [202, 200, 200, 202]
    assert refund(agent, 100, order_id="8").http == 200


def test_totals_and_limits_are_exact_across_two_processes(installation, postgres, target):
    installation.variables |= database_for(installation.folder, postgres)
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write_policy(SPLIT, suspend_after=1000)
    limited = [
        get_order(rate_limit="7/h"),
        get_order(name="per_user", user_rate_limit="4/h"),
        get_order(name="kept", cache_ttl="1h"),
    ]
    installation.write(shop(target, refund_order(auto_when="params.amount <= 50"), *limited))
    installation.serve()
    installation.serve(port=(second := free_port()))
    first = installation.agent()
    agents = [first, Agent(f"http://127.0.0.1:{second}", first.key)]

    calls = together(*(partial(refund, agents[n % 2], 40 + n / 100) for n in range(10)))
    assert (Counter(call.http for call in calls), len(target.writes)) == ({200: 2, 202: 8}, 2)
    for action, passing, requests in (("get_order", 7, 7), ("per_user", 4, 4), ("kept", 20, 1)):
        target.received.clear()
        calls = together(*(partial(agents[n % 2].call, action, ORDER) for n in range(20)))
        assert ([call.http for call in calls].count(200), len(target.received)) == (passing, requests)


def test_trusted_networks_go_by_the_session_s_address_and_not_by_headers(reach, target):
    personal = governed(reach, target, trusted_networks=["10.0.0.0/8"])
    forged = personal.post(
        "/calls", {"action": "get_order", "params": ORDER}, {"X-Forwarded-For": "10.0.0.1"}
    )
    assert forged.refusal == (403, "policy_denied")
    for address, status in {"10.1.2.3": 200, "::ffff:10.1.2.3": 200, "192.0.2.1": 403}.items():
        token = reach.agent(None).post("/sessions", {"user": "sam", "client_ip": address})["token"]
        assert Agent(reach.url, token).call("get_order", ORDER).http == status


def test_forwarded_addresses_count_from_a_trusted_proxy(installation, target):
    installation.variables["REACH_TRUSTED_PROXIES"] = "127.0.0.0/8"
    installation.add_user("sam", "--group", "support")
    installation.write_policy(trusted_networks=["10.0.0.0/8"])
    installation.write(shop(target))
    installation.serve()
    agent, call = installation.agent(), {"action": "get_order", "params": ORDER}
    forwarded = ["10.0.0.1", "10.0.0.1, 192.0.2.1", "nonsense"]
    assert [agent.post("/calls", call, {"X-Forwarded-For": path}).http for path in forwarded] == [
        200,
        403,
        403,
    ]


def test_a_sensitive_window_holds_writes_only(reach, target):
    agent = governed(reach, target, sensitive_windows=[{"from": "00:00", "to": "24:00"}])
    assert (agent.call("get_order", ORDER).http, refund(agent, 1).http) == (200, 202)


def test_policy_test_runs_examples_across_midnight_and_daylight_saving(reach, target, tmp_path):
    window = {"days": ["Saturday"], "from": "22:00", "to": "06:00"}
    governed(reach, target, SPLIT, timezone="America/New_York", sensitive_windows=[window])
    weekday = {"action": "refund_order", "params": REFUND, "now": "2026-03-04T12:00Z"}
    # Clocks there go forward on Sunday 8 March 2026, so 06:00 is 10:00Z rather than 11:00Z.
    times = {
        "08T02:59": "allow",
        "08T03:00": "approve",
        "08T09:59": "pending_approval",
        "08T10:00": "allow",
        "09T03:00": "allow",
    }
    examples = [weekday | {"now": f"2026-03-{moment}Z", "expect": expect} for moment, expect in times.items()]
    examples += [
        weekday | {"earlier_total": 1, "expect": "approve"},
        weekday | {"user": "otto", "expect": "deny"},
        weekday | {"user": "made-up", "groups": ["support"], "expect": "allow"},
    ]
    (path := tmp_path / "examples.json").write_text(json.dumps(examples))
    assert "8 passed" in reach.run("policy", "test", str(path))
    path.write_text(json.dumps([weekday | {"expect": "deny"}]))
    failed = reach.attempt("policy", "test", str(path))
    assert (failed.returncode, "expected deny, got allow" in failed.stdout) == (1, True)
    assert (target.received, reach.sql("SELECT 1 FROM accounts_user WHERE username = 'made-up'")) == ([], [])


def test_renaming_an_action_cannot_shed_its_rules(reach, target):
    governed(reach, target, LARGE)
    renamed = reach.write(shop(target, direct_write(name="refund")), name="applied.yaml")
    assert "there is no action 'refund_order'" in reach.attempt("apply", renamed).stderr
