"""What administrators, auditors and requesters do in the admin, beyond its forms."""

import csv
import gettext
import io
import json
import re
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

import reach_platform
from harness.clients import Agent, Person
from harness.shop import ORDER, REFUND, get_order, refund_order, shop

pytestmark = pytest.mark.system


def try_it(reach, action, **params):
    fields = {f"param.{name}": value for name, value in params.items()}
    return reach.person("admin").post(f"{reach.page_of('action', action)}../try/", agent="bot", **fields).text


def test_a_forbidden_call_gets_one_decision_at_every_door(reach, target):
    reach.apply(shop(target))
    agent = reach.agent("admin")
    said = agent.call("get_order", ORDER)["error"]
    assert said["code"] == "permission_denied"
    assert agent.tool("get_order", ORDER)["error"] == said
    assert said["message"].partition(" Tell the user")[0] in try_it(reach, "get_order", **ORDER)
    denials = [event["body"] for event in reach.events() if event["kind"] == "call.denied"]
    assert len(denials) == 3
    assert {body["error"]["code"] for body in denials} == {"permission_denied"} and target.received == []


def test_trying_an_action_is_a_real_call(reach, target):
    reach.apply(shop(target, allow=["user:admin"]))
    assert "/orders/7" in try_it(reach, "get_order", **ORDER)
    assert "Pending approval" in try_it(reach, "refund_order", **REFUND)
    assert [request.method for request in target.received] == ["GET"]


def test_a_page_says_what_an_agent_can_do_for_a_person_and_why(reach, target):
    reach.apply(shop(target, get_order(allow=["user:sue"]), refund_order()))
    page = reach.person("audrey").read("/admin/accounts/agent/access/?agent=bot&user=sam")
    assert "Not granted. It is allowed for: user:sue." in page
    assert "Granted through group:support." in page and "Needs 1 from group:finance." in page
    assert reach.person("sam").get("/admin/accounts/agent/access/?agent=bot&user=sam").status_code == 403


def test_a_stopped_agent_starts_nothing_even_if_approved(reach, target):
    reach.apply(shop(target))
    agent, page = reach.agent(), reach.page_of("agent", "bot")
    call = agent.call("refund_order", REFUND)
    reach.person("admin").post(f"{page}../do/stop/")
    assert agent.call("get_order", ORDER).http == 401
    assert reach.person("fiona").review(call).http == 409
    reach.person("admin").post(f"{page}../do/start/")
    assert (agent.call("get_order", ORDER).http, target.writes) == (200, [])


def test_a_person_makes_an_expiring_key_for_an_agent_that_acts_for_them(reach, target):
    reach.apply(shop(target))
    form = {"agent": reach.page_of("agent", "bot").split("/")[4], "days": 7}
    someone_else = reach.page_of("user", "admin").split("/")[4]
    page = reach.person("sue").post("/admin/accounts/key/add/", **form, user=someone_else).text
    agent = Agent(reach.url, re.search(r'id="token">(.+?)<', page)[1])
    assert reach.events_of(agent.call("get_order", ORDER))[0]["user"] == "sue"
    assert agent.key[:19] in reach.person("sue").read("/admin/accounts/key/")
    assert agent.key[:19] not in reach.person("sam").read("/admin/accounts/key/")
    assert (
        'id="token"' not in reach.person("sue").post("/admin/accounts/key/add/", **form | {"days": 91}).text
    )
    assert reach.person("otto").post("/admin/accounts/key/add/", **form).status_code == 403
    reach.apply(shop(target), acts_for=["user:sam"])
    assert agent.call("get_order", ORDER).refusal == (403, "permission_denied")


def test_memory_is_shown_to_its_owner_alone(reach, target):
    reach.apply(shop(target))
    name = reach.new_user("--group", "support")
    agent, owner = reach.agent(name), Person(reach.url, name)
    memory = agent.post("/memories", {"text": "Prefers green tea"})
    reach.person("admin").post("/admin/gateway/memory/", forget=memory["id"])
    assert "green tea" not in reach.person("admin").read("/admin/gateway/memory/")
    assert "green tea" in owner.read("/admin/gateway/memory/")
    assert "green tea" not in owner.post("/admin/gateway/memory/", forget="all").text


def test_calls_are_found_by_name_status_date_and_id(reach, target):
    reach.apply(shop(target))
    read, held = reach.agent("sue").call("get_order", ORDER), reach.agent().call("refund_order", REFUND)
    today = datetime.now(UTC).date()
    for query, wanted in {
        "q=bot+sue": [read],
        "q=shop": [read, held],
        "q=shop&status__exact=pending_approval": [held],
        f"q={held['id'][:8]}": [held],
        f"q={read['trace_id']}": [read],
        f"q=shop&created_at_from={today}&created_at_to={today}": [read, held],
        "q=shop&created_at_to=2020-01-01": [],
        "q=nothing-like-it": [],
    }.items():
        page = reach.person("audrey").read(f"/admin/gateway/call/?{query}")
        assert [call for call in (read, held) if f"/{call['id']}/" in page] == wanted, query


def test_exports_follow_the_filter_mask_what_is_sensitive_and_stay_text(reach, target):
    reach.apply(shop(target, get_order(sensitive=["note"])))
    name, auditor = reach.new_user("--group", "support"), reach.person("audrey")
    reach.sql(f"UPDATE accounts_user SET username = '+{name}' WHERE username = '{name}'")
    call = reach.agent(f"+{name}").call("get_order", ORDER | {"note": "very private"})
    for section in ("gateway/call", "audit/event"):
        sheet, lines = (
            auditor.get(f"/admin/{section}/{f}/export/?q=%2B{name}").text for f in ("csv", "jsonl")
        )
        assert {row["user"] for row in csv.DictReader(io.StringIO(sheet))} == {f"'+{name}"}
        assert {json.loads(line)["user"] for line in lines.splitlines()} == {f"+{name}"}
        assert call["id"] in sheet and "very private" not in sheet + lines
        assert reach.person("sam").get(f"/admin/{section}/csv/export/").status_code == 403
    assert [event["actor"] for event in reach.events() if event["kind"] == "records.exported"] == [
        "user:audrey"
    ] * 4


def test_an_auditor_verifies_the_chain(reach):
    assert "The chain is whole" in reach.person("audrey").post("/admin/audit/event/verify/").text
    assert reach.person("sam").post("/admin/audit/event/verify/").status_code == 403


@pytest.mark.parametrize("name", ["admin", "fiona"])
def test_lists_take_as_many_queries_for_many_rows_as_for_one(reach, target, name):
    from reach_platform.accounts.models import User

    browser = Client(SERVER_NAME="127.0.0.1")
    browser.force_login(User.objects.get(username=name))
    sections = re.findall(r'href="(/admin/\w+/\w+/)"', browser.get("/admin/").text)

    def queries(count):
        probes = [shop(target, refund_order(name=f"r{n}"), id=f"s{n}") for n in range(count)]
        reach.apply(*probes)
        for number in range(count):
            user = reach.new_user("--group", "support", "--department", f"D{number}")
            assert reach.agent(user).call(f"r{number}", REFUND).http == 202
        counted = {}
        for section in ["/admin/", *sections] * 2:  # the first round fills caches
            with CaptureQueriesContext(connection) as made:
                assert browser.get(section).status_code == 200
            counted[section] = len(made)
        return counted

    # Rows of earlier tests that drop off a page may take a prefetch with them.
    one, three = queries(1), queries(3)
    assert [section for section in one if three[section] > one[section]] == []


def test_only_a_narrowed_list_offers_to_show_all(reach):
    pages = [reach.person("admin").read(f"/admin/audit/event/{query}") for query in ("", "?q=sam", "?kind=x")]
    assert ["Show all</a>)" in page for page in pages] == [False, True, True]


def test_the_admin_speaks_each_person_s_language_and_agents_hear_english(reach, target):
    reach.apply(shop(target))
    name = reach.new_user("--group", "support")
    person = Person(reach.url, name)
    person.post("/admin/language/", language="zh-hans")
    assert "等你处理" in Person(reach.url, name).read("/admin/")
    assert "Waiting for you" in reach.person("otto").read("/admin/")
    assert reach.agent(name).call("nothing")["error"]["message"].isascii()


def test_every_message_is_translated_and_compiled():
    folder = Path(reach_platform.__file__).parent / "locale/zh_Hans/LC_MESSAGES"
    source = (folder / "django.po").read_text()
    with (folder / "django.mo").open("rb") as compiled:
        chinese = gettext.GNUTranslations(compiled)
    entries = re.findall(r'(?:msgctxt "(.+)"\n)?msgid (".+")\nmsgstr (".*")', source)
    assert "fuzzy" not in source and len(entries) > 400
    for context, english, wanted in entries:
        translate = partial(chinese.pgettext, context) if context else chinese.gettext
        assert translate(json.loads(english)) == json.loads(wanted)
