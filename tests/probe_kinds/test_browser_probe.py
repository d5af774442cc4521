"""The browser probe, with a real Chromium."""

import os
import re
import signal
import ssl

import pytest
import trustme

from harness.blank import database_for
from harness.clients import Agent
from harness.installation import descendants, is_running
from harness.programs import eventually, free_port
from harness.shared import call_page
from harness.shop import OPEN_TO_SUPPORT
from harness.target import Target

pytestmark = pytest.mark.usefixtures("chromium")

FORM = "<h1>Parcels</h1><form method=post action=/ship><label>Note <input name=note></label><button>Ship</button></form>"
HTML = {"Content-Type": "text/html; charset=utf-8"}


def serve(target, route, page, **headers):
    target.answer(route, 200, page.encode(), HTML | headers)


def console(target, **keys):
    entry = {
        "id": "web",
        "type": "browser",
        "entry_url": target.url,
        "operations": ["read", "click", "type", "wait"],
    }
    return entry | OPEN_TO_SUPPORT | {"cache_ttl": "5m", "max_steps": 30, "timeout": "30s"} | keys


def browsers(site):
    return [
        pid for pid, command in descendants(site.processes[0].pid).items() if "--type=renderer" in command
    ]


def test_an_approved_click_shows_its_target_and_runs_on_the_same_page(reach, target):
    serve(target, "GET /", FORM)
    serve(target, "POST", "<h1>Shipped</h1>")
    reach.apply(console(target, actions=["read", "click", {"name": "type", "auth_level": 1}]))
    agent, fiona = reach.agent(), reach.person("fiona")
    field = re.search(r'textbox "Note" \[ref=(\w+)\]', agent.result("web_read")["outline"])[1]
    agent.result("web_type", {"target": field, "text": "小心"})
    assert "小心" not in reach.agent("sue").result("web_read")["outline"]
    assert agent.call("web_click", {"target": "Nothing"}).refusal == (422, "invalid_params")

    stale = agent.call("web_click", {"target": "Ship"})
    assert "data:image/jpeg;base64," in fiona.read(stale["approval"]["url"])
    agent.result("web_type", {"target": "Note", "text": "changed"})
    fiona.review(stale)
    assert (agent.wait(stale)["error"]["code"], target.writes) == ("stale_approval", [])

    call = agent.call("web_click", {"target": "Ship"})
    fiona.review(call)
    assert "Shipped" in agent.wait(call)["result"]["outline"]
    assert [write.body for write in target.writes] == [b"note=changed"]
    assert fiona.read(call_page(call)).count("data:image/jpeg") == 2


def test_nothing_leaves_the_allowed_hosts(reach, target):
    with Target() as unlisted:
        away, socket = unlisted.url, f"new WebSocket('{unlisted.url.replace('http', 'ws')}')"
        serve(
            target,
            "GET /",
            f"""<img src={away}/img><iframe src={away}/frame></iframe><iframe src=/bounce></iframe>
            <link rel=prefetch href={away}/pre><a href=/bounce>Bounce</a><a href={away} target=_blank>Popup</a>
            <a href=file:///etc/passwd>File</a><script>fetch('{away}'); navigator.sendBeacon('{away}'); {socket};
            new Worker(URL.createObjectURL(new Blob(["{socket}"])))</script>""",
        )
        target.answer("GET /bounce", 302, headers={"Location": away})
        reach.apply(console(target, auth_level=1, allowed_hosts=["127.0.0.1"]))
        agent = reach.agent()
        pages = [agent.result("web_click", {"target": name}) for name in ("Bounce", "Popup", "File")]
        assert {page["url"] for page in pages} == {f"{target.url}/"}
        assert "outside `allowed_hosts`" in pages[0]["notes"][0]
        reach.apply(console(target, entry_url=f"{target.url}/bounce"))
        assert agent.call("web_read").refusal == (403, "out_of_bounds")
        assert unlisted.received == []


def test_sign_in_over_https_with_a_password_that_the_model_never_sees(reach):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with Target(context) as target:
        serve(
            target,
            "GET /",
            "<form method=post><input name=u><input name=p type=password><button>Go</button></form>",
        )
        target.routes["POST"] = lambda request: request.reply(200, b"<p>Hello " + request.seen.body, HTML)
        login = {"username": "robot", "password": "hunter2-secret"}
        reach.apply(console(target, login=login))
        assert ("ERR_CERT" in reach.agent().call("web_read")["error"]["message"], target.received) == (
            True,
            [],
        )
        reach.apply(console(target, login=login, verify_tls=False))
        assert "Hello u=robot&p=***" in reach.agent().result("web_read")["outline"]


def test_steps_are_counted_per_session_and_the_page_ends_with_it(reach, target):
    serve(target, "GET /", "<script>setTimeout(() => document.write('Ready'), 500)</script>")
    reach.apply(console(target, operations=["read", "wait"], max_steps=2))
    agent, other = reach.agent(), reach.agent()
    assert list(agent.tools()) == ["web_read", "web_wait"]
    assert agent.result("web_wait", {"text": "Ready"})["found"] is True
    assert [
        call.http for call in (agent.call("web_read"), agent.call("web_read"), other.call("web_read"))
    ] == [200, 403, 200]
    for key in (agent.key, other.key):
        reach.run("key", "revoke", key)
    eventually(lambda: not browsers(reach))


def test_a_hung_page_is_killed(reach, target):
    serve(target, "GET /", "<button onclick='while (true) {}'>Hang</button>")
    reach.apply(console(target, auth_level=1, actions=["read", {"name": "click", "timeout": "3s"}]))
    agent = reach.agent()
    agent.result("web_read")
    assert agent.call("web_click", {"target": "Hang"})["status"] == "unknown"
    assert "Hang" in agent.result("web_read")["outline"]


def test_the_page_is_kept_across_servers_and_workers_and_its_loss_is_told(
    installation, postgres, broker, target
):
    installation.variables |= database_for(installation.folder, postgres) | {"REACH_BROKER_URL": broker.url}
    installation.add_user("sam", "--group", "support")
    serve(
        target,
        "GET /",
        "<button onclick='this.title = +this.title + 1; document.title = this.title'>Add</button>",
    )
    installation.write(console(target, auth_level=1))
    workers = [installation.spawn("worker") for _ in range(2)]
    installation.spawn("scheduler")
    installation.serve()
    installation.serve(port=(second := free_port()))
    first = installation.agent()
    agents = [first, Agent(f"http://127.0.0.1:{second}", first.key)] * 2
    assert [agent.result("web_click", {"target": "Add"})["title"] for agent in agents] == ["1", "2", "3", "4"]

    [host] = [worker for worker in workers if "renderer" in str(descendants(worker.pid))]
    orphans = descendants(host.pid)
    os.kill(host.pid, signal.SIGKILL)
    assert first.call("web_click", {"target": "Add"}).refusal == (409, "browser_session_lost")
    assert first.call("web_read").http == 200
    eventually(lambda: not any(map(is_running, orphans)))


def test_a_missing_chromium_says_how_to_install_one(installation, target):
    installation.variables["REACH_CHROMIUM"] = "/nonexistent"
    installation.write(console(target))
    assert "playwright install chromium" in installation.attempt("test", "web").stdout
