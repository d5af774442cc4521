"""Owners manage what is theirs, and see nothing of another team's."""

import re

import pytest

from harness.shop import ORDER, ORDER_FACT, REFUND, get_order, refund_order, shop
from harness.teams import HR, PAYMENTS, manifest, two_teams, write_files

SECRET = {"order_id": "zebra-order"}


@pytest.fixture
def teams(installation, target):
    return two_teams(installation, target)


def admin_addresses():
    from django.contrib.admindocs.views import simplify_regex
    from django.urls import URLResolver

    from reach_platform.admin import site

    def walk(patterns, prefix):
        for one in patterns:
            if isinstance(one, URLResolver):
                yield from walk(one.url_patterns, prefix + str(one.pattern))
            else:
                yield simplify_regex(prefix + str(one.pattern))

    return list(walk(site.get_urls(), "/admin/"))


def test_no_address_shows_an_owner_another_teams_things(teams):
    theirs, pat = teams.agent(agent="zebra-bot"), teams.person("pat")
    calls = [theirs.call("zebra_read", SECRET), theirs.call("zebra_write", REFUND | SECRET)]
    plan = theirs.plan({"id": "a", "action": "zebra_write", "params": REFUND | SECRET | {"amount": 5}})
    teams.person("admin").post(teams.page_of("probe", "zebra").replace("change", "do/trip"))
    assert teams.agent().call("get_order", {"order_id": "ours-1"}).http == 200
    assert "ours-1" in pat.read("/admin/gateway/call/") + pat.get("/admin/gateway/call/csv/export/").text
    assert "zebra" in teams.person("hal").read("/admin/gateway/call/")
    ids = {"gateway/call": [call["id"] for call in calls], "gateway/plan": [plan["id"]]}
    ids["approvals/approval"] = [calls[1]["approval"]["id"]]
    ids["audit/event"] = [event["seq"] for event in teams.events() if "zebra" in str(event)][-6:]
    ids["accounts/session"] = [row for (row,) in teams.sql("SELECT id FROM accounts_session")]
    addresses = {"/admin/"}
    for pattern in (one for one in admin_addresses() if not re.search("logout|<url>|content_type", one)):
        for row in ids.get("/".join(pattern.split("/")[2:4]), range(1, 5)):
            address = re.sub(r"<(\w+:)?(object_)?id>", str(row), pattern)
            addresses.add(address.replace("<slug:form>", "jsonl").replace("<slug:verb>", "test"))
    addresses |= {
        f"/admin/choices/?source={source}&q=z" for source in ("actions", "reads", "writes", "channels")
    }
    addresses |= {
        f"/admin/gateway/call/?{name}__id__exact={n}"
        for name in ("probe", "agent", "action")
        for n in (1, 2, 3)
    }
    addresses |= {f"/admin/gateway/call/usage/?by={by}" for by in ("agent", "probe", "action")}
    addresses |= {
        f"/admin/{name}/?q=ebr" for name in ("gateway/call", "audit/event", "probes/probe", "probes/action")
    }
    addresses |= {
        f"/admin/autocomplete/?app_label=gateway&model_name=call&field_name={name}"
        for name in ("probe", "action", "agent")
    }
    addresses |= {"/admin/accounts/agent/access/?agent=bot&user=sam", "/admin/probes/probe/add/?type=http"}
    answers = {address: pat.get(address) for address in sorted(addresses)}
    assert [address for address, answer in answers.items() if answer.status_code >= 500] == []
    assert [address for address, answer in answers.items() if "zebra" in answer.text.lower()] == []
    assert sum(answer.status_code == 200 for answer in answers.values()) > 60
    assert pat.get("/admin/gateway/call/?params__contains=zeb").status_code == 400
    for model, name, verb in (("probe", "zebra", "reset"), ("agent", "zebra-bot", "stop")):
        assert pat.post(teams.page_of(model, name).replace("change", f"do/{verb}")).status_code == 404
    typo = pat.submit(teams.page_of("action", "refund_order"), snapshot__action="zebra_reed")
    assert "there is no action" in typo.text and "zebra_read" not in typo.text


def test_an_owner_changes_their_own_within_bounds(teams, target):
    pat, probe, agent = teams.person("pat"), teams.page_of("probe", "shop"), teams.page_of("agent", "bot")
    pat.save(probe, allow="group:support\ngroup:finance")
    pat.save(
        "/admin/probes/probe/add/?type=http", id="second", base_url=target.url, allowed_paths="/", owners=""
    )
    assert "group:payments" in pat.read(teams.page_of("probe", "second").replace("change", "yaml"))
    pat.save("/admin/accounts/agent/add/", id="helper")
    before = teams.arrange("export", "--all")
    adding = "/admin/probes/probe/add/?type="
    for page, typed, why in [
        (probe, {"base_url": "http://127.0.0.1:1"}, "to add 127.0.0.1:1."),
        (probe, {"tls__ca_file": "/etc/ssl/certs/ca-certificates.crt"}, "Only an administrator sets"),
        (probe, {"auth__token": "${file:/etc/hostname}"}, "REACH_SECRET_FOLDERS"),
        (probe, {"owners": "group:payments\ngroup:support"}, "who owns"),
        (agent, {"acts_for": "group:support\ngroup:finance"}, "may act for"),
        (
            agent,
            {"events__url": "http://127.0.0.1:1/", "events__secret": "whsec_" + "a" * 32},
            "REACH_OWNER_HOSTS",
        ),
        (
            adding + "filesystem",
            {"id": "files", "root": str(teams.folder.parent)},
            "Only an administrator sets",
        ),
        (
            adding + "database",
            {"id": "db", "target": f"sqlite:///{teams.folder.parent}/x.db"},
            "Only an administrator sets",
        ),
        (
            adding + "http",
            {"id": "x", "base_url": target.url, "allowed_paths": "/", "owners": "group:hr"},
            "who owns",
        ),
    ]:
        assert why in pat.submit(page, **typed).text, typed
    tried = pat.post(
        "/admin/probes/probe/test/?type=http", id="t", base_url="http://127.0.0.1:1", allowed_paths="/"
    )
    assert "REACH_OWNER_HOSTS" in tried.json()["message"]
    assert teams.arrange("export", "--all") == before
    assert (
        "reach_ak_" in pat.submit("/admin/accounts/key/add/", for_host="on", agent=agent.split("/")[-3]).text
    )
    pat.post(agent.replace("change", "do/stop"))
    assert teams.agent().call("get_order", ORDER).http == 401


def test_teams_work_together_only_where_they_say_so(teams, target):
    folder, pat = teams.folder / "config", teams.person("pat")
    theirs = shop(target, get_order(name="zebra_read"), refund_order(name="zebra_write"), id="zebra", **HR)
    ours = manifest("bot", shop(target, **PAYMENTS), {"id": "zebra", "use": ["zebra_read"]}, **PAYMENTS)
    assert "another team owns" in teams.run("apply", write_files(folder, bot=ours))
    agent = teams.agent()
    assert "zebra_read" not in agent.tools() and agent.call("zebra_read", ORDER).http == 404
    teams.arrange(
        "apply", write_files(folder, zebra=manifest("zebra-bot", theirs | {"agents": ["bot"]}, **HR))
    )
    assert sorted(agent.tools()) == ["get_order", "refund_order", "zebra_read"]
    call = agent.call("zebra_read", {"order_id": "private-9"})
    assert (call.http, agent.call("zebra_write", REFUND).http) == (200, 404)

    # The agent's owner sees that it called, and no more.
    pages = ["", f"{call['id']}/change/", "csv/export/"]
    seen = "".join(pat.read(f"/admin/gateway/call/{page}") for page in pages) + pat.read(
        "/admin/audit/event/jsonl/export/"
    )
    assert "zebra_read" in seen and "private-9" not in seen
    assert call["id"] not in pat.read("/admin/gateway/call/?q=private-9")
    assert "private-9" in teams.person("hal").read(f"/admin/gateway/call/{call['id']}/change/")

    # A team's rule binds only its own probes.
    assert agent.call("zebra_read", {"order_id": "no"}).http == 403
    assert agent.call("get_order", {"order_id": "no"}).http == 200

    spying = refund_order(facts={"order": ORDER_FACT | {"action": "zebra_read"}})
    write_files(folder, bot=manifest("bot", shop(target, get_order(), spying, **PAYMENTS), **PAYMENTS))
    assert "belongs to another team" in teams.attempt("apply", str(folder)).stderr


def test_owning_an_agent_does_not_make_it_act_for_you(teams):
    pat, bot = teams.person("pat"), teams.page_of("agent", "bot").split("/")[-3]
    refused = pat.submit("/admin/accounts/key/add/", agent=bot).text
    assert "may not act for you" in refused and "reach_pk_" not in refused
    assert "reach_ak_" in pat.submit("/admin/accounts/key/add/", agent=bot, for_host="on").text
