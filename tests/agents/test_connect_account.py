import base64
import hashlib
from urllib.parse import parse_qsl, urlencode

import pytest

from harness.oauth import Provider
from harness.shop import OPEN_TO_SUPPORT, ORDER
from harness.target import Target
from harness.wrapped import Wrapped

PAGE = "/admin/probes/credential/"


def with_sign_in(target, **changes):
    def authorize(request):
        asked = request.seen.query
        answer = urlencode({"code": "c0de", "state": asked["state"][0]} | changes)
        request.reply(302, headers={"Location": f"{asked['redirect_uri'][0]}?{answer}"})

    provider = Provider(target)
    target.routes["GET /authorize"] = authorize
    return provider, provider.probe(
        {"authorization_endpoint": f"{target.url}/authorize"}, personal_credentials=True
    )


def test_a_person_connects_by_signing_in_at_the_target(reach, target):
    provider, probe = with_sign_in(target)
    reach.apply(probe)
    agent, sam = reach.agent(), reach.person("sam")
    error = agent.call("get_order", ORDER)["error"]
    assert error["code"] == "missing_credential" and error["details"]["url"] in error["message"]
    assert "Connect your account" in sam.read(error["details"]["url"])
    assert "Your account is connected." in sam.post(PAGE, probe="shop", connect="").text
    [(form, _)] = provider.issued
    challenge = (
        base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
    )
    assert (form["code"], [challenge]) == ("c0de", target.received[0].query["code_challenge"])
    assert agent.result("get_order", ORDER) == {"you_sent": "Bearer ***"}
    assert reach.agent("sue").call("get_order", ORDER)["error"]["code"] == "missing_credential"
    assert "refresh-1" not in str(reach.events()) + sam.read(PAGE)


@pytest.mark.parametrize("fault", ["state", "an error with status 200"])
def test_a_sign_in_that_goes_wrong_stores_nothing(reach, target, fault):
    reach.apply(with_sign_in(target, **{"state": "forged"} if fault == "state" else {})[1])
    target.answer("POST /token", 200, {"error": "bad_verification_code"})
    assert "was not connected" in reach.person("sam").post(PAGE, probe="shop", connect="").text
    assert len(target.writes) == (fault != "state")
    assert reach.agent().call("get_order", ORDER)["error"]["code"] == "missing_credential"


def test_an_access_token_serves_without_a_refresh_token(reach, target):
    reach.apply(with_sign_in(target)[1])
    target.answer("POST /token", 200, {"access_token": "the-only-token"})
    target.answer("GET /orders/7", 200, {})
    assert "is connected" in reach.person("sam").post(PAGE, probe="shop", connect="").text
    reach.agent().call("get_order", ORDER)
    assert target.received[-1].headers["Authorization"] == "Bearer the-only-token"


def test_an_mcp_server_is_named_as_the_resource(reach, target):
    with Target() as server:
        server.routes["POST"], url = Wrapped(), f"{server.url}/mcp"
        keys = {"auth": with_sign_in(target)[1]["auth"], "personal_credentials": True, "auth_level": 1}
        reach.apply(
            {"id": "w", "type": "mcp", "url": url, "allowed_tools": ["echo"]} | keys | OPEN_TO_SUPPORT
        )
        reach.person("sam").post(PAGE, probe="w", connect="")
        assert reach.agent().call("w_echo", {"text": "hi"})["status"] == "succeeded"
    assert target.received[0].query["resource"] == [url]
    assert {dict(parse_qsl(asked.body.decode()))["resource"] for asked in target.writes} == {url}
