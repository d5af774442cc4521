import json

import pytest

from agent_reach import Client, verify_event
from harness.shop import ORDER, REFUND, direct_write, get_order, keep_accounts, shop


def test_a_call_in_place_of_its_id_is_named(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    with Client(agent.url, agent.key) as client:
        call = client.call("get_order", ORDER)
        for method in (client.get, client.wait, client.cancel, client.undo):
            with pytest.raises(TypeError, match=r"such as call\.id, but got Call"):
                method(call)


@pytest.mark.parametrize("secret", ["", None, "whsec_", "tiger", "whsec_not base64!", "密码"])
def test_a_malformed_events_secret_is_named(secret):
    with pytest.raises(ValueError, match="whsec_ followed by Base64"):
        verify_event(b"{}", {}, secret)


def test_a_reused_tool_call_id_reads_afresh_and_is_told_of_a_repeated_write(reach, target):
    keep_accounts(target)
    reach.apply(shop(target, get_order(), direct_write()))
    agent, told = reach.agent(), []
    with Client(agent.url, agent.key) as client:
        for name, params in [("get_order", ORDER), *[("refund_order", REFUND)] * 2, ("get_order", ORDER)]:
            asked = {"id": "call_0", "function": {"name": name, "arguments": json.dumps(params)}}
            told.append(json.loads(client.run_tool_call(asked)["content"]))
    assert [answer["result"]["refunded"] for answer in told] == [0, 100, 100, 100]
    assert told[2]["message"].startswith("Already done")
