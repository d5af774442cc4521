"""What speed rests on: few round trips, shared commits, remembered configuration, and polls that hold no thread."""

import asyncio
import time
from functools import partial

import httpx
import pytest
from django.db import DatabaseError

from harness.clients import together
from harness.programs import eventually
from harness.shop import ORDER, REFUND, direct_write, get_order, shop


def test_one_bad_event_in_a_batch_fails_alone(reach):
    from django.db import connection

    from audit.append import Claim, Conflict, Entry
    from audit.chain import commit, entry_of
    from audit.models import Kind
    from audit.sql import Statement

    spoilt = {
        3: Entry(changes=(Statement("UPDATE no_such_table SET id = 1 WHERE true"),)),
        5: Entry(claims=(Claim(Statement("SELECT 1 WHERE false")), Claim(Statement("SELECT 'unchanged'")))),
    }

    def append(number):
        try:
            return commit(
                spoilt.get(number % 8, Entry()) + entry_of(Kind.EXPORTED, {"number": number}, actor="test")
            ).seq
        except (DatabaseError, Conflict) as error:
            return error.holder if isinstance(error, Conflict) else "failed"
        finally:
            connection.close()

    answers = together(*(partial(append, number) for number in range(64)))
    stored = {event["body"]["number"]: event["seq"] for event in reach.events() if event["actor"] == "test"}
    assert answers == [
        {3: "failed", 5: "unchanged"}.get(number % 8) or stored[number] for number in range(64)
    ]
    assert len(stored) == 48


@pytest.mark.parametrize("door", ["rest", "mcp"])
@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("key", "unauthenticated"),
        ("key expiry", "unauthenticated"),
        ("user", "unauthenticated"),
        ("grant", "permission_denied"),
        ("rule", "policy_denied"),
        ("exposure", "policy_denied"),
        ("breaker", "circuit_open"),
        ("suspension", "rate_limited"),
    ],
)
def test_a_change_holds_from_the_very_next_call(reach, target, door, change, code):
    probe = shop(target, direct_write() if door == "rest" else get_order(), exposure="auto")
    reach.apply(probe)
    agent = reach.agent(name := reach.new_user("--group", "support"))
    prefix = agent.key[:19]

    def refusal():
        if door == "rest":
            return agent.call("refund_order", REFUND)["error"]
        answer = agent.rpc(
            "tools/call", {"name": "get_order", "arguments": ORDER}, {"MCP-Protocol-Version": "2025-11-25"}
        )
        told = answer.json() if answer.status_code == 401 else answer.json()["result"]["structuredContent"]
        return told.get("error")

    assert [refusal(), refusal()] == [None, None]
    {
        "key": lambda: reach.run("key", "revoke", prefix),
        "key expiry": lambda: reach.sql(
            f"UPDATE accounts_key SET expires_at = '2020-01-01' WHERE prefix = '{prefix}'"
        ),
        "user": lambda: reach.run("user", "disable", name),
        "grant": lambda: reach.apply(probe | {"allow": []}),
        "rule": lambda: (
            reach.write_policy({"id": "no", "when": "true", "then": "deny"}),
            reach.apply(probe),
        ),
        "exposure": lambda: reach.apply(probe | {"exposure": "closed"}),
        "breaker": lambda: reach.person("admin").post(
            reach.page_of("probe", "shop").replace("change", "do/trip")
        ),
        "suspension": lambda: (
            reach.write_policy(suspend_after=1),
            reach.apply(probe),
            agent.call("no_such_action"),
        ),
    }[change]()
    assert (refusal()["code"], len(target.received)) == (code, 2)


async def ask_together(agent, count, send, meanwhile):
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(
        base_url=agent.client.base_url,
        headers=agent.client.headers,
        limits=limits,
        timeout=90,
        trust_env=False,
    ) as client:
        asking = []
        for number in range(count):
            asking.append(asyncio.ensure_future(send(client, number)))
            await asyncio.sleep(0.01)
        await asyncio.to_thread(meanwhile, asking)
        return await asyncio.gather(*asking)


@pytest.mark.system
def test_more_agents_can_wait_than_there_are_threads(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)

    async def wait(client, _):
        async with asyncio.timeout(240):
            while True:
                answer = await client.get(f"/calls/{call['id']}?wait=40")
                if answer.status_code != 429 and answer.json()["status"] not in ("queued", "running"):
                    return answer.json()["status"]
                await asyncio.sleep(1)

    def work_and_approve(waiting):
        eventually(lambda: agent.call("get_order", ORDER).http == 200)
        assert not any(task.done() for task in waiting)
        reach.person("fiona").review(call)

    assert set(asyncio.run(ask_together(agent, 450, wait, work_and_approve))) == {"succeeded"}


def test_a_poll_that_times_out_gives_the_present_state(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    call, started = agent.call("refund_order", REFUND), time.monotonic()
    assert agent.get(f"/calls/{call['id']}", wait=0.3)["status"] == "pending_approval"
    assert agent.tool("reach_get_call", {"id": call["id"], "wait": 0.3})["status"] == "pending_approval"
    assert time.monotonic() - started >= 0.55


def test_past_its_capacity_it_refuses_and_people_still_get_in(installation, target):
    installation.add_user("sam", "--group", "support")
    installation.apply(shop(target, get_order(), max_in_flight=1000, timeout="80s"))
    installation.serve()
    agent, sam = installation.agent(), installation.person("sam")
    target.routes["GET"] = lambda request: (target.closing.wait(80), request.reply(200, {}))

    def look_and_release(asking):
        eventually(lambda: len(target.received) == 360, timeout=60)
        assert sam.get("/admin/").status_code == sam.get("/healthz").status_code == 200
        eventually(lambda: sum(task.done() for task in asking) == 20)
        target.closing.set()

    def send(client, number):
        return client.post("/calls", json={"action": "get_order", "params": {"order_id": str(number)}})

    answers = asyncio.run(ask_together(agent, 380, send, look_and_release))
    assert (
        sorted((a.status_code, a.headers.get("Retry-After")) for a in answers)
        == [(200, None)] * 360 + [(429, "1")] * 20
    )
