"""Disabling people, resetting their second factor, and finding them."""

import uuid

import pytest

from harness.clients import PASSWORD, Person, http
from harness.onboarding import step
from harness.second_factor import PAGE, add_app, code_for, is_let_in
from harness.shop import ORDER, REFUND, refund_order, shop

SUMMARY = "Refund {amount} on order {order_id}"


def button(reach, name, verb):
    return reach.page_of("user", name).replace("change", f"do/{verb}")


def stranded_alerts(reach):
    return reach.sql("SELECT message FROM gateway_alert WHERE is_open AND kind = 'stranded'")


@pytest.mark.parametrize("door", ["button", "form", "command"])
def test_disabling_the_only_approver_says_what_is_stranded(reach, target, door):
    name, admin = reach.new_user(), reach.person("admin")
    reach.apply(shop(target, refund_order(summary=SUMMARY), approvers=[f"user:{name}"]))
    reach.agent().call("refund_order", REFUND)
    reach.agent(name)
    if door == "command":
        said = reach.attempt("user", "disable", name).stderr
    else:
        form = reach.page_of("user", name)
        asked = (
            admin.get(button(reach, name, "stop")) if door == "button" else admin.submit(form, is_active="")
        )
        assert is_let_in(Person(reach.url, name)) and not stranded_alerts(reach)
        said = asked.text
        admin.submit_page(asked, _despite_dependents="on")
    assert "too few approvers (1): Refund 100 on order 7" in said and "connections that end (1)" in said
    assert "This person is disabled" in admin.read(reach.page_of("user", name))
    assert len(stranded_alerts(reach)) == 1
    for page in ("/admin/", "/admin/gateway/alert/"):
        assert "Too few people can approve" in admin.read(page) and "Refund 100 on order 7" in admin.read(
            page
        )
    assert "Refund 100 on order 7" in reach.person("sam").read("/admin/")


def test_a_plan_is_stranded_as_a_call_is(reach, target):
    name = reach.new_user()
    reach.apply(shop(target, approvers=[f"user:{name}"]))
    plan = reach.agent().plan(step("one", "refund_order", REFUND), step("two", "get_order", ORDER))
    assert f"too few approvers (1): plan {plan['id'][:8]}" in reach.attempt("user", "disable", name).stderr
    reach.attempt("user", "disable", reach.new_user())
    assert stranded_alerts(reach) == [("Too few people can approve a plan of bot for sam.",)]
    assert plan["id"] in reach.person("admin").read("/admin/")


def test_the_last_admin_stays_and_a_needed_vote_is_named(installation, target):
    installation.add_user("root", "--admin")
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.apply(shop(target, refund_order(summary=SUMMARY)))
    refused = installation.attempt("user", "disable", "root")
    assert refused.returncode and "only administrator" in refused.stderr
    installation.serve()
    root = installation.person("root")
    ids = dict(installation.sql("SELECT username, id FROM accounts_user"))
    said = root.submit(f"/admin/accounts/user/{ids['root']}/change/", is_active="").text
    assert "only administrator" in said and "This person is disabled" not in said

    call = installation.agent().call("refund_order", REFUND)
    installation.person("fiona").review(call)
    installation.agent().wait(call)
    installation.stop()
    installation.sql("UPDATE gateway_call SET status = 'queued'")  # as it was before a worker took it
    assert (
        "lose a vote which they need (1): Refund 100"
        in installation.attempt("user", "disable", "fiona").stderr
    )
    assert "has lapsed" in stranded_alerts(installation)[0][0]


@pytest.mark.parametrize("door", ["admin", "command"])
@pytest.mark.parametrize("keep", [False, True])
def test_a_reset_ends_keys_unless_kept_and_lifts_the_lock(reach, target, door, keep):
    reach.apply(shop(target))
    name, admin = reach.new_user("--group", "support"), reach.person("admin")
    agent = reach.agent(name)
    add_app(Person(reach.url, name))
    locked = Person(reach.url, name)
    assert "Too many" in [locked.post(PAGE, code="000000").text for _ in range(6)][-1]
    if door == "admin":
        asked = admin.get(button(reach, name, "reset_mfa"))
        assert "connections that end (1)" in asked.text and agent.call("get_order", ORDER).http == 200
        admin.submit_page(asked, **({"end_keys": []} if keep else {}))
    else:
        reach.run("user", "reset-mfa", name, *["--keep-keys"] * keep)
    assert agent.call("get_order", ORDER).http == (200 if keep else 401)
    add_app(Person(reach.url, name))


def test_a_second_app_replaces_the_first_only_when_asked(reach):
    person = Person(reach.url, name := reach.new_user())
    first, _ = add_app(person)
    form = person.get(PAGE)
    second = form.text.split('id="secret">')[1].split("<")[0]
    assert "You have an app already" in person.submit_page(form, code=code_for(second)).text
    again = Person(reach.url, name)
    again.post(PAGE, code=code_for(first, 1))
    assert is_let_in(again)
    person.submit_page(form, code=code_for(second), replace="on")
    assert [event["kind"] for event in reach.events()].count("mfa.changed") == 2


def test_people_are_found_in_any_case_or_by_email(reach, target):
    reach.apply(shop(target))
    for typed in ("SAM", "Sam@Example.com"):
        assert "<strong" in Person(reach.url, typed).read("/admin/")
        explained = reach.person("admin").read(f"/admin/accounts/agent/access/?agent=bot&user={typed}")
        assert "Granted through group:support" in explained

    shared = f"{uuid.uuid4().hex}@example.com"
    reach.new_user("--email", shared), reach.new_user("--email", shared)
    stranger = http(reach.url)
    stranger.get("/admin/login/")
    token = {"csrfmiddlewaretoken": stranger.cookies["csrftoken"]}
    stranger.post("/admin/login/", data={"username": shared, "password": PASSWORD} | token)
    assert "sessionid" not in stranger.cookies


def test_history_names_an_imported_manager(reach, tmp_path):
    stored, boss = reach.new_user("--group", "support"), f"boss{uuid.uuid4().hex[:8]}"
    newcomer = f"new{uuid.uuid4().hex[:8]}"
    (sheet := tmp_path / "people.csv").write_text(
        f"username,manager\n{stored},{boss}\n{newcomer},{boss}\n{boss},\n"
    )
    reach.run("user", "import", str(sheet))
    for name in (stored, newcomer):
        history = reach.person("admin").read(reach.page_of("user", name).replace("change", "history"))
        assert boss in history and "Deleted" not in history
