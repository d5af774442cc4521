import pytest

from harness.browser import accessibility_faults, sign_in
from harness.clients import Person
from harness.second_factor import PAGE, add_app, code_for, is_let_in
from harness.shop import REFUND, refund_order, shop


def test_a_password_alone_neither_signs_in_nor_votes(reach, target):
    reach.apply(shop(target))
    name, call = reach.new_user("--group", "finance"), reach.agent().call("refund_order", REFUND)
    earlier = Person(reach.url, name)
    secret, codes = add_app(Person(reach.url, name))
    thief = Person(reach.url, name)
    assert not is_let_in(earlier) and not is_let_in(thief)
    assert thief.review(call).refusal == (403, "mfa_required")
    thief.post(
        f"/admin/approvals/approval/{call['approval']['id']}/do/review/",
        decision="approve",
        digest=call["approval"]["digest"],
    )
    assert codes[0] not in thief.post(PAGE, recovery="").text and not is_let_in(thief) and not target.writes
    assert secret not in str(reach.sql("SELECT * FROM mfa_authenticator")) + str(reach.events()) + thief.read(
        PAGE
    )

    reach.run("reseal")
    for code in (code_for(secret, 1), codes[0]):
        first, second = Person(reach.url, name), Person(reach.url, name)
        first.post(PAGE, code=f"{code[:3]} {code[3:]}")
        second.post(PAGE, code=code)
        assert (is_let_in(first), is_let_in(second)) == (True, False)
    assert first.review(call).http == 200
    assert "Too many" in [thief.post(PAGE, code="000000").text for _ in range(5)][-1]


@pytest.mark.parametrize("door", ["admin", "command"])
def test_a_lost_factor_is_reset_and_that_is_audited(reach, door):
    person = Person(reach.url, name := reach.new_user())
    assert "not accepted" in person.post(str(person.get(PAGE).url), credential="null").text
    add_app(person)
    reset = reach.page_of("user", name).replace("change", "do/reset_mfa")
    assert reach.person("audrey").post(reset).status_code == 403
    reach.person("admin").post(reset) if door == "admin" else reach.run("user", "reset-mfa", name)
    assert not is_let_in(person) and is_let_in(Person(reach.url, name))
    changes = [event["body"]["change"] for event in reach.events() if event["kind"] == "mfa.changed"]
    assert changes == ["added an authenticator app", "reset"]


def test_an_action_can_ask_for_a_fresh_check(reach, target):
    from django.contrib.sessions.backends.db import SessionStore

    reach.apply(shop(target, refund_order(fresh_mfa=True)))
    person, call = (
        Person(reach.url, reach.new_user("--group", "finance")),
        reach.agent().call("refund_order", REFUND),
    )
    assert person.review(call).refusal == (403, "mfa_required")
    _, codes = add_app(person)
    session = SessionStore(person.client.cookies["sessionid"])
    session["mfa_checked_at"] -= 301
    session.save()
    assert "needs a fresh check" in person.read(call["approval"]["url"])
    assert person.review(call).refusal == (403, "mfa_required")
    person.post(PAGE, code=codes[0])
    assert person.review(call).http == 200


def test_those_who_must_have_one_add_a_passkey_first(installation, target, page):
    url = f"http://localhost:{installation.port}"
    installation.variables |= {"REACH_REQUIRE_MFA": "admins, approvers", "REACH_PUBLIC_URL": url}
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.add_user("admin", "--admin")
    installation.apply(shop(target))
    installation.serve()
    assert [is_let_in(installation.person(name)) for name in ("sam", "fiona", "admin")] == [
        True,
        False,
        False,
    ]
    call = installation.agent().call("refund_order", REFUND)
    assert installation.person("fiona").review(call).refusal == (403, "mfa_required")

    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = {
        "protocol": "ctap2",
        "transport": "internal",
        "hasUserVerification": True,
        "isUserVerified": True,
    }
    devtools.send("WebAuthn.addVirtualAuthenticator", {"options": device})
    sign_in(page, call["approval"]["url"], "fiona")
    assert accessibility_faults(page) == []
    page.click("text=Add a passkey")
    page.click("text=I have kept them")
    page.wait_for_url(call["approval"]["url"])
    page.context.clear_cookies()
    sign_in(page, call["approval"]["url"], "fiona")
    page.click("text=Use a passkey")
    page.wait_for_url(call["approval"]["url"])
    page.goto(url + PAGE)
    page.click("text=Remove")
    page.wait_for_selector("text=You must have a second factor")
