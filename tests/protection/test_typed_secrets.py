"""Secrets that cannot be sent, or cannot be told from an answer's own text."""

from harness.shop import ORDER, ORDER_FACT, REFUND, direct_write, get_order, shop


def test_the_model_and_the_admin_hear_of_a_secret_that_is_a_common_word(reach, target):
    target.answer("GET /orders/7", 200, {"supported": True})
    rule = {"id": "r", "actions": ["checked"], "when": "has(facts.order.supported)", "then": "deny"}
    reach.write_policy(rule)
    actions = [
        get_order(cache_ttl="1m"),
        direct_write(),
        direct_write(name="checked", facts={"order": ORDER_FACT}),
    ]
    probe = shop(target, *actions, auth={"type": "basic", "username": "bot", "password": "support"})
    applied = reach.attempt("apply", reach.write(probe))
    assert "looks like a common word" in applied.stdout + applied.stderr
    assert "looks like a common word" in reach.person("admin").read(reach.page_of("probe", "shop"))
    agent = reach.agent()
    first = agent.call("get_order", ORDER)
    for call in (first, agent.call("get_order", ORDER), agent.wait(first), agent.tool("get_order", ORDER)):
        assert call["result"] == {"***ed": True} and "was removed" in call["message"]
    assert agent.call("get_order", {"order_id": "8"})["message"] is None
    assert agent.call("refund_order", REFUND | {"note": "***ed"}).refusal == (422, "invalid_params")
    assert agent.call("checked", REFUND).refusal == (502, "fact_unavailable") and not target.writes


def test_a_form_refuses_a_token_that_no_header_can_carry(reach, target):
    slack = {"id": "chat", "type": "message", "channel": "slack", "token": "xoxb-1", "api_url": target.url}
    reach.apply(shop(target, personal_credentials=True), slack)
    admin = reach.person("admin")
    for answer in (
        admin.submit(reach.page_of("probe", "shop"), auth__token="t0ken-abc…"),
        admin.submit(reach.page_of("probe", "chat"), token="t0ken-abc\u200b"),
        reach.person("sam").submit("/admin/probes/credential/", **{"auth.token": "t0ken-abc…"}),
    ):
        assert "This travels in a header" in answer.text and "t0ken-abc" not in answer.text
    assert reach.agent().call("get_order", ORDER)["error"]["code"] == "missing_credential"
