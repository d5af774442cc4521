import pytest

from agent_reach import Client, verify_event
from harness.shop import ORDER, shop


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
