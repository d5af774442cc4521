from harness.programs import eventually
from harness.shop import ORDER, REFUND, get_order, refund_order, shop

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


def ask(agent, method, capabilities=TASKS, header=None, **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
    }
    headers = {
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": method,
        "Accept": "application/json, text/event-stream",
    }
    headers |= {"Mcp-Name": name} if (name := header or params.get("name") or params.get("taskId")) else {}
    answer = agent.rpc(method, params | {"_meta": meta}, headers).json()
    return answer.get("result") or answer["error"]


def ended(agent, task):
    return eventually(
        lambda: (now := ask(agent, "tasks/get", taskId=task["taskId"]))["status"] != "working" and now
    )


def test_a_waiting_call_is_a_task_only_for_a_client_that_declares_them(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    assert ask(agent, "server/discover")["capabilities"]["extensions"] == TASKS["extensions"]
    assert (
        ask(agent, "tools/call", name="get_order", arguments=ORDER)["structuredContent"]["status"]
        == "succeeded"
    )
    task = ask(agent, "tools/call", name="refund_order", arguments=REFUND)
    call = ask(agent, "tools/call", {}, name="refund_order", arguments=REFUND)["structuredContent"]
    assert (task["resultType"], task["status"], task["taskId"]) == ("task", "working", call["id"])
    assert call["approval"]["url"] in task["statusMessage"]
    assert ask(agent, "tasks/get", {}, taskId=call["id"])["code"] == -32021
    assert ask(agent, "tasks/cancel", header="another", taskId=call["id"])["code"] == -32020
    assert ask(agent, "tasks/get", taskId=call["id"])["ttlMs"] is None
    for other, task_id in [(reach.agent("sue"), call["id"]), (agent, "nothing")]:
        assert (
            ask(other, "tasks/get", taskId=task_id)["code"]
            == ask(other, "tasks/cancel", taskId=task_id)["code"]
            == -32602
        )
    reach.person("fiona").review(call)
    assert ended(agent, task)["result"]["structuredContent"]["result"] == {"path": "/orders/7/refunds"}


def test_tasks_that_are_slow_denied_or_cancelled(reach, target):
    reach.apply(shop(target, get_order(slow=True), refund_order()))
    agent = reach.agent()
    slow = ask(agent, "tools/call", name="get_order", arguments=ORDER)
    assert ended(agent, slow)["result"]["isError"] is False
    denied, cancelled = (
        ask(agent, "tools/call", name="refund_order", arguments=REFUND | {"amount": n}) for n in (1, 2)
    )
    reach.person("fiona").review(agent.get(f"/calls/{denied['taskId']}"), "deny")
    assert (ended(agent, denied)["status"], ended(agent, denied)["result"]["isError"]) == ("completed", True)
    for task in (cancelled, slow):
        assert ask(agent, "tasks/cancel", taskId=task["taskId"])["resultType"] == "complete"
    assert [ended(agent, task)["status"] for task in (cancelled, slow)] == ["cancelled", "completed"]
    assert not target.writes


def test_a_task_survives_a_restart(installation, target):
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.apply(shop(target))
    installation.serve()
    agent = installation.agent()
    task = ask(agent, "tools/call", name="refund_order", arguments=REFUND)
    installation.stop()
    installation.serve()
    installation.person("fiona").review(agent.get(f"/calls/{task['taskId']}"))
    assert ended(agent, task)["result"]["isError"] is False
