"""What each role sees and changes in the admin."""

import re

import pytest

from harness.clients import PASSWORD, Agent, Person
from harness.shared import call_page
from harness.shop import ORDER, REFUND, SNAPSHOT, direct_write, get_order, keep_accounts, refund_order, shop

CONFIGURATION = [
    *("probes/probe", "probes/action", "accounts/agent", "accounts/user", "accounts/department"),
    *("accounts/session", "auth/group", "gateway/policy", "audit/event"),
]
EVERYONE_S = ["approvals/approval", "gateway/call", "accounts/key"]


@pytest.fixture
def call(reach, target):
    reach.apply(shop(target))
    return reach.agent().call("refund_order", REFUND)


@pytest.mark.parametrize("name", ["admin", "audrey"])
def test_admins_and_auditors_can_open_every_page(reach, call, name):
    reach.new_user("--department", "Stores")
    person = reach.person(name)
    for section in CONFIGURATION + EVERYONE_S:
        row = re.search(rf'href="(/admin/{section}/[^/"]+/)change/', person.read(f"/admin/{section}/"))[1]
        assert "pbkdf2" not in person.read(f"{row}change/")
        assert person.get(f"{row}history/").status_code in (200, 404)
        assert person.get(f"{row}delete/").status_code == 403
        assert person.get(f"/admin/{section}/?q=shop").status_code == 200
        assert person.get(f"/admin/{section}/nonsense/change/").status_code in (200, 404)
        assert person.get(f"/admin/{section}/add/").status_code in ((200, 403) if name == "admin" else (403,))


def test_others_see_only_what_concerns_them(reach, call):
    approval = f"/admin/approvals/approval/{call['approval']['id']}/"
    for name, concerned in {"sam": True, "fiona": True, "sue": False, "otto": False}.items():
        person = reach.person(name)
        for path in (call_page(call), f"{approval}change/", f"{approval}history/"):
            assert person.get(path).status_code == (200 if concerned else 404), (name, path)
        assert (call["id"] in person.read("/admin/gateway/call/")) is concerned
        assert (approval in person.read("/admin/")) is (name == "fiona")
        assert {person.get(f"/admin/{section}/").status_code for section in CONFIGURATION} == {403}
        assert person.get(f"{reach.page_of('probe', 'shop')}../history/").status_code == 404


@pytest.mark.parametrize("name", ["audrey", "fiona"])
def test_only_admins_change_things(reach, target, call, name):
    person, before = reach.person(name), len(reach.events())
    probe, user = reach.page_of("probe", "shop"), reach.page_of("user", name)
    person.post(probe, base_url="http://127.0.0.1:9")
    person.post(f"{probe}../do/test/")
    person.post(user, username=name, is_superuser="on", is_active="on")
    person.post(f"{user}../password/", password1="a new password", password2="a new password")
    person.post(f"{call_page(call)}../do/cancel/")
    assert (len(reach.events()), target.received) == (before, [])


def test_saving_a_form_unchanged_changes_nothing(reach, target):
    reach.apply(shop(target, get_order(allow=[]), refund_order(snapshot=SNAPSHOT, cost={"tokens": 5})))
    admin, before = reach.person("admin"), len(reach.events())
    rows = [("probe", "shop"), ("action", "get_order"), ("action", "refund_order"), ("agent", "bot")]
    for row in [*rows, ("user", "sam")]:
        admin.save(reach.page_of(*row))
    assert reach.events()[before:] == []


def test_a_system_can_be_connected_without_a_manifest(reach, target):
    admin = reach.person("admin")
    probe = {"id": "crm", "base_url": target.url, "auth__type": "bearer", "auth__token": "crm-token"}
    refused = admin.submit("/admin/probes/probe/add/?type=http", **probe, allow="support")
    assert "Did you mean" in refused.text and "crm-token" not in refused.text
    admin.save("/admin/probes/probe/add/?type=http", **probe, allow="group:support")
    admin.save("/admin/probes/action/add/?on=crm", name="leads", path="/leads")
    admin.save("/admin/accounts/agent/add/", id="sales", probes=reach.page_of("probe", "crm").split("/")[4])
    owners = {
        name: reach.page_of(name, value).split("/")[4]
        for name, value in (("agent", "sales"), ("user", "sam"))
    }
    key = re.search(r'id="token">(.+?)<', admin.submit("/admin/accounts/key/add/", **owners).text)[1]

    agent = Agent(reach.url, key)
    assert agent.result("leads") == {"path": "/leads"}
    assert target.received[-1].headers["Authorization"] == "Bearer crm-token"
    page = reach.page_of("key", key[:19])
    assert key not in admin.read(page)
    reach.person("sam").post(f"{page}../do/revoke/")
    assert agent.call("leads").http == 401


def test_moving_a_probe_clears_its_secret_and_history_says_who_did_it(reach, target):
    reach.apply(shop(target))
    admin, page = reach.person("admin"), reach.page_of("probe", "shop")
    admin.save(page, base_url=f"{target.url}/elsewhere")
    reach.apply(shop(target))
    assert reach.agent().call("get_order", ORDER).refusal == (403, "missing_credential")
    history = admin.read(f"{page}../history/")
    assert all(text in history for text in ("user:admin", "cli:", "/elsewhere", "auth.token changed"))


def test_editing_a_person_keeps_their_department_and_is_logged(reach, target):
    name, admin = reach.new_user("--department", "Depot"), reach.person("admin")
    reach.apply(shop(target, allow=["department:Depot"]))
    agent, page = reach.agent(name), reach.page_of("user", name)
    admin.save(page, email="someone@example.com")
    assert len(agent.tools()) == 2
    admin.post(f"{page}../password/", password1=f"new {PASSWORD}", password2=f"new {PASSWORD}")
    Person(reach.url, name, f"new {PASSWORD}")
    assert list(reach.events()[-2]["body"]["changes"]) == ["password"]
    admin.save(page, is_active="", _despite_dependents="on")
    assert agent.get("/tools").http == 401


def test_a_snapshot_is_not_a_way_round_a_missing_grant(reach, target):
    keep_accounts(target)
    reach.apply(shop(target, get_order(allow=["user:sue"]), direct_write(snapshot=SNAPSHOT)))
    for name, sees in (("sam", False), ("sue", True)):
        call = reach.agent(name).call("refund_order", REFUND)
        assert ('"paid"' in reach.person(name).read(call_page(call))) is sees


def test_an_admin_resolves_an_unknown_write(reach, target):
    target.answer("POST", 504)
    reach.apply(shop(target, direct_write()))
    agent, admin = reach.agent(), reach.person("admin")
    call = agent.call("refund_order", REFUND)
    assert call["id"] in admin.read("/admin/")
    admin.post(f"{call_page(call)}../do/resolve/", took_effect="yes", comment="It is in the ledger.")
    assert (agent.status(call), len(target.writes)) == ("succeeded", 1)


def test_changing_a_get_to_a_post_makes_it_a_write(reach, target):
    reach.apply(shop(target))
    reach.person("admin").save(reach.page_of("action", "get_order"), method="POST")
    assert reach.agent().call("get_order", ORDER).http == 202
