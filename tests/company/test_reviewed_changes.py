"""`REACH_CHANGES`: what waits for a second person, and what never waits."""

import json
import re

from harness.clients import Agent
from harness.mail import MailServer
from harness.programs import eventually
from harness.shop import ORDER, REFUND, get_order, shop
from harness.teams import HR, manifest, two_teams, write_files


def decide(person, page, decision="approve"):
    """`page` is where asking for the change led."""
    address = str(page.url)
    digest = re.search(r'name="digest" value="(\w+)"', person.read(address))[1]
    return person.post(address.replace("change", "do/review"), decision=decision, digest=digest)


def waiting(person):
    return person.get("/api/v1/approvals").json()["approvals"]


def test_a_widening_change_waits_for_a_second_person(installation, target):
    site = two_teams(installation, target, REACH_CHANGES="reviewed")
    pat, pia, admin, hal = map(site.person, ("pat", "pia", "admin", "hal"))
    probe, fiona = site.page_of("probe", "shop"), site.agent("fiona")
    assert fiona.call("get_order", ORDER).http == 403
    asked = pat.save(probe, allow="group:support\ngroup:finance", auth__token="a-new-secret-1")
    assert fiona.call("get_order", ORDER).http == 403
    page = pia.read(str(asked.url))
    assert (
        "group:finance, group:support" in page
        and "is denied → runs at once" in page
        and "a-new-secret-1" not in page
    )
    assert "A change of configuration" in pia.read("/admin/approvals/approval/inbox/") + pia.read("/admin/")
    assert all("waits for a second person" in person.read(probe) for person in (pat, pia, admin))
    assert "waits for a second person" not in pat.read(site.page_of("agent", "bot"))
    [request] = waiting(pia)
    assert [person.review({"approval": request}).http for person in (pat, hal)] == [403, 403]
    assert "Approved" in decide(pia, asked).text
    assert fiona.call("get_order", ORDER).http == 200
    assert target.received[-1].headers["Authorization"] == "Bearer a-new-secret-1"
    assert admin.review({"approval": request}).http == 409

    # Narrowing and stopping never wait, and what waits on the old state is then not made.
    stale = pat.save(probe, auth_level="1")
    pat.save(probe, allow="group:support")
    assert fiona.call("get_order", ORDER).http == 403
    assert "has changed since" in decide(pia, stale).text
    agent, sam = site.page_of("agent", "bot"), site.agent()
    pat.post(agent.replace("change", "do/stop"))
    assert sam.call("get_order", ORDER).http == 401
    assert "Rejected" in decide(admin, pat.post(agent.replace("change", "do/start")), "deny").text
    decide(admin, pat.post(agent.replace("change", "do/start")))
    assert sam.call("refund_order", REFUND | {"amount": 950}).http == 403

    decide(pia, pat.save(site.page_of("policy", "refunds"), rules="[]"))
    assert sam.call("refund_order", REFUND | {"amount": 950}).http == 202
    decide(pia, pat.save("/admin/probes/action/add/?on=shop", name="all_orders", path="/orders"))
    assert sam.call("all_orders").http == 200
    typed = {"id": "stock", "base_url": target.url, "allowed_paths": "/", "result__mask": "email"}
    asked = pat.save("/admin/probes/probe/add/?type=http", **typed)
    assert "Mask these fields" in asked.text and "<td>Type</td>" in asked.text and "Go on" not in asked.text
    assert "Go on connecting it" in decide(pia, asked).text
    assert "a-new-secret-1" not in str(site.events()) and site.run("audit", "verify")


def test_an_admin_cannot_grant_themselves_anything_alone(installation, target):
    site = two_teams(installation, target, REACH_CHANGES="reviewed")
    admin, sam = site.person("admin"), site.page_of("user", "sam")
    assert "there is none" in admin.submit(sam, is_auditor="on").text
    second = site.person(site.add_user("ada", "--admin"))
    decide(second, admin.save(sam, is_auditor="on"))
    assert site.person("sam").get("/admin/audit/event/").status_code == 200

    bot = site.page_of("agent", "bot").split("/")[-3]
    shown = admin.submit("/admin/accounts/key/add/", agent=bot, user=sam.split("/")[-3])
    agent = Agent(site.url, re.search(r"reach_pk_[\w-]{20,}", shown.text)[0])
    assert agent.call("get_order", ORDER).http == 401 and waiting(site.person("pat")) == []
    assert second.review({"approval": waiting(second)[0]}).http == 200
    assert agent.call("get_order", ORDER).http == 200

    sheet = b"username,groups,department,manager\nnina,support,Sales,noor\nnoor,new-group,Sales,\n"
    preview = admin.upload("/admin/accounts/user/import/", "people.csv", sheet)
    asked = admin.post(
        "/admin/accounts/user/import/", rows=re.search(r'name="rows" value="([^"]+)"', preview)[1]
    )
    people = "SELECT username FROM accounts_user WHERE manager_id IS NOT NULL"
    assert site.sql(people) == []
    decide(second, asked)
    assert site.sql(people) == [("nina",)] and site.agent("nina").call("get_order", ORDER).http == 200
    admin.post(sam.replace("change", "do/stop"))
    assert agent.call("get_order", ORDER).http == 401


def test_with_files_only_people_still_stop_and_start(installation, target):
    site = two_teams(installation, target, REACH_CHANGES="files")
    admin, agent, sam = site.person("admin"), site.page_of("agent", "bot"), site.agent()
    assert "only from files" in admin.submit(site.page_of("probe", "shop"), allow="group:finance").text
    for verb, status in (("stop", 401), ("start", 200)):
        admin.post(agent.replace("change", f"do/{verb}"))
        assert sam.call("get_order", ORDER).http == status
    assert (
        "reach_pk_" in site.person("sam").submit("/admin/accounts/key/add/", agent=agent.split("/")[-3]).text
    )
    assert site.attempt("apply", "--check", "config").returncode == 0


def test_reviewers_hear_of_a_change_and_its_asker_of_the_outcome(installation, target):
    site = two_teams(installation, target, REACH_CHANGES="reviewed")
    for name in ("ann", "bob"):
        site.add_user(name, "--group", "payments", "--email", f"{name}@example.com")
    with MailServer() as ours, MailServer() as theirs:
        probes = [
            ours.probe(),
            theirs.probe(id="zebra_mail", **HR),
            shop(target, get_order(name="one"), id="first", notify_via="chat"),
            shop(target, get_order(name="two"), id="second", notify_via="zebra_mail", **HR),
        ]
        site.arrange("apply", write_files(site.folder / "more", more=manifest("more", *probes)))
        asked = site.person("ann").save(site.page_of("probe", "shop"), allow="group:support\ngroup:finance")
        assert eventually(lambda: ours.received) == [(["bob@example.com"], False)]
        decide(site.person("bob"), asked, "deny")
        assert eventually(lambda: ours.received[1:]) == [(["ann@example.com"], False)]
        texts = {json.loads(text) for (text,) in site.sql("SELECT text FROM gateway_notice")}
        about = "A change of configuration\nprobe shop\nann"
        assert (texts, theirs.received) == ({f"Approval needed: {about}", f"Rejected: {about}"}, [])
