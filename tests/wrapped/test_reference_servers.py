"""The protocol's own reference servers, asked directly and through the gateway."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from mcp import Client, MCPError, StdioServerParameters, types

from harness.mcp_clients import REVISIONS, connected
from harness.programs import TOOLS, eventually, missing, program
from harness.shop import OPEN_TO_SUPPORT

pytestmark = pytest.mark.system

SLOW, ASKING, WEATHER = (
    "trigger-long-running-operation",
    "trigger-elicitation-request",
    "get-structured-content",
)
READS = {
    "echo": {"message": "你好"},
    "get-sum": {"a": 1, "b": 2.5},
    "get-tiny-image": {},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-resource-links": {"count": 2},
    WEATHER: {"location": "Chicago"},
}
DOCUMENT = "demo://resource/static/document/architecture.md"
PROMPTS = ["args-prompt", "completable-prompt"]


@pytest.fixture
def sam(reach):
    reach.apply()
    return reach.agent()


def command(name, *arguments):
    script = TOOLS / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not script.exists():
        missing(f"@modelcontextprotocol/server-{name}")
    return [str(program("node")), str(script), *map(str, arguments)]


def probe(server, tools, *, id="w", write=(), reads=None, **keys):
    actions = [
        {"name": f"{id}_{tool}", "operation": tool, "effect": "read"} | (reads or {}) for tool in tools
    ]
    sandbox = {"read": [str(TOOLS)], "write": [*map(str, write)]}
    entry = {"id": id, "type": "mcp", "command": server, "sandbox": sandbox, "allowed_tools": list(tools)}
    return entry | {"actions": actions} | OPEN_TO_SUPPORT | keys


def everything(tools=READS, **keys):
    offered = {"allowed_resources": ["demo://resource/"], "allowed_prompts": PROMPTS}
    return probe(command("everything"), tools, **offered | keys)


def directly(server, **options):
    return Client(StdioServerParameters(command=server[0], args=server[1:]), mode="legacy", **options)


def plain(value, *more):
    left_out = {"meta", "result_type", "ttl_ms", "cache_scope", *more}
    return value.model_dump(mode="json", exclude_none=True, exclude=left_out)


async def answers(client, prefix, calls):
    listed = {tool.name.removeprefix(prefix): tool for tool in (await client.list_tools()).tools}
    return {
        name: (
            [listed[name].title, listed[name].description, listed[name].output_schema],
            listed[name].input_schema["properties"].keys(),
            plain(await client.call_tool(prefix + name, arguments)),
        )
        for name, arguments in calls.items()
    }


async def offerings(client, prefix):
    prompts = {
        one.name.removeprefix(prefix): plain(one, "name") for one in (await client.list_prompts()).prompts
    }
    reference = types.PromptReference(type="ref/prompt", name=f"{prefix}completable-prompt")
    results = [
        await client.list_resources(),
        await client.list_resource_templates(),
        await client.read_resource(DOCUMENT),
        await client.get_prompt(f"{prefix}args-prompt", {"city": "Wuhan"}),
        await client.complete(reference, {"name": "department", "value": "E"}),
    ]
    return [*map(plain, results), [prompts[name] for name in PROMPTS]]


@pytest.mark.parametrize("mode", REVISIONS)
def test_resources_and_prompts_look_the_same_through_the_gateway(reach, sam, mode):
    reach.apply(everything())

    async def compare():
        async with directly(command("everything")) as own, connected(sam, mode) as ours:
            assert await offerings(ours, "w_") == await offerings(own, "")
            assert [tool.name for tool in (await ours.list_tools()).tools] == sorted(
                f"w_{one}" for one in READS
            )
            echoed = await ours.call_tool("w_get-sum", {"a": "58", "b": 1})
            assert "59" in echoed.content[0].text and len(echoed.meta["reach/call"]) == 36

    asyncio.run(compare())
    assert DOCUMENT in json.dumps(reach.events())


def git_server(folder):
    if not (script := TOOLS / "git-server/bin/mcp-server-git").exists():
        missing("mcp-server-git")
    author = ["-c", "user.name=Li", "-c", "user.email=li@example.com"]
    for arguments in (["init"], ["add", "a.txt"], [*author, "commit", "-m", "One"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return [str(script)]


@pytest.mark.parametrize("name", ["everything", "filesystem", "memory", "git"])
def test_both_official_clients_get_the_same_answers_through_the_gateway(reach, sam, tmp_path, name):
    (note := tmp_path / "a.txt").write_text("one\n二\n")
    (graph := tmp_path / "graph.jsonl").write_text(
        '{"type": "entity", "name": "Li", "entityType": "person", "observations": ["Likes tea"]}'
    )
    repository, env = {"repo_path": str(tmp_path)}, {"MEMORY_FILE_PATH": str(graph)}
    calls = {
        "everything": READS,
        "filesystem": {
            "read_text_file": {"path": str(note)},
            "list_directory": {"path": str(tmp_path)},
            "get_file_info": {"path": str(tmp_path / "absent")},
        },
        "memory": {"read_graph": {}, "search_nodes": {"query": "tea"}},
        "git": {
            "git_status": repository,
            "git_log": repository,
            "git_show": repository | {"revision": "HEAD"},
        },
    }[name]
    if name == "everything":
        entry = everything()
    else:
        server = git_server(tmp_path) if name == "git" else command(name, tmp_path)
        entry = probe(server, calls, write=[tmp_path], env=env)
    reach.apply(entry)
    server = entry["command"]

    async def compare():
        started = StdioServerParameters(command=server[0], args=server[1:], env=env)
        async with Client(started, mode="legacy") as own:
            expected = await answers(own, "", calls)
        for mode in REVISIONS:
            async with connected(sam, mode) as ours:
                assert await answers(ours, "w_", calls) == expected

    asyncio.run(compare())
    script = (Path(__file__).parents[1] / "harness/comparing_client.mjs").read_text()
    job = {"url": f"{reach.url}/mcp", "key": sam.key, "server": server, "env": env, "calls": calls}
    job |= {"document": DOCUMENT} if name == "everything" else {}
    for mode, revision in REVISIONS.items():
        node = [program("node"), "--input-type=module", "-e", script, json.dumps(job | {"mode": mode})]
        done = subprocess.run(node, cwd=TOOLS, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        own, ours = json.loads(done.stdout)
        assert (ours["revision"], ours["found"]) == (revision, own["found"])


@pytest.mark.parametrize("bridged", [False, True])
@pytest.mark.parametrize("mode", REVISIONS)
def test_progress_and_a_question_reach_the_user(reach, sam, mode, bridged):
    reach.apply(everything([SLOW, ASKING]))
    steps, asked = [], []

    async def note(progress, total, message):
        steps.append((progress, total))

    async def answer(context, params):
        asked.append(params.requested_schema["required"])
        return types.ElicitResult(action="accept", content={"name": "Li Lei"})

    async def talk():
        async with connected(sam, mode, bridged=bridged, elicitation_callback=answer) as client:
            await client.call_tool(f"w_{SLOW}", {"duration": 1.5, "steps": 3}, progress_callback=note)
            return await client.call_tool(f"w_{ASKING}", {})

    assert "Li Lei" in str(asyncio.run(talk()).content)
    assert (steps[:2], asked) == ([(1, 3), (2, 3)], [["name"]])


@pytest.mark.parametrize("mode", REVISIONS)
def test_on_a_shared_server_each_user_follows_and_cancels_only_their_own_call(reach, mode):
    reach.apply(everything([SLOW], shared=True))
    agents, totals = [reach.agent("sam"), reach.agent("sue")], [set(), set()]

    async def run(place, duration, steps):
        async def note(progress, total, message):
            totals[place].add(total)

        async with connected(agents[place], mode) as client:
            arguments = {"duration": duration, "steps": steps}
            calling = asyncio.ensure_future(client.call_tool(f"w_{SLOW}", arguments, progress_callback=note))
            while place == 0 and not calling.done():
                await asyncio.sleep(0.1)
                if all(totals):
                    calling.cancel()
            await (calling if place else asyncio.wait([calling]))
            await asyncio.sleep(0.5)

    async def both():
        await asyncio.gather(run(0, 40, 80), run(1, 3, 6))

    asyncio.run(both())
    assert totals == [{80}, {6}]
    eventually(
        lambda: (
            [one.get("/calls", limit=1)["calls"][0]["status"] for one in agents] == ["cancelled", "succeeded"]
        )
    )


@pytest.mark.parametrize("mode", REVISIONS)
def test_a_waiting_call_offers_its_link_and_the_clients_answer_is_no_vote(reach, mode):
    reach.apply(everything([WEATHER], actions=[]))
    agent, links = reach.agent(), []

    async def answer(context, params):
        links.append(params.url)
        return types.ElicitResult(action="decline", content={"decision": "approve"})

    async def talk():
        async with connected(agent, mode, elicitation_callback=answer) as client:
            name = next(tool.name for tool in (await client.list_tools()).tools if "structured" in tool.name)
            return await client.call_tool(name, READS[WEATHER])

    held = asyncio.run(talk())
    call = agent.get(f"/calls/{held.meta['reach/call']}")
    assert (held.is_error, held.structured_content, call["status"]) == (True, None, "pending_approval")
    assert links == [call["approval"]["url"]] and links[0] in held.content[0].text


def test_a_masked_action_puts_no_question_to_the_user(reach, sam):
    reach.apply(everything([ASKING], reads={"result": {"mask": ["name"]}}))
    asked = []

    async def answer(context, params):
        asked.append(params)
        return types.ElicitResult(action="decline")

    async def talk():
        async with connected(sam, "auto", elicitation_callback=answer) as client:
            await client.call_tool(f"w_{ASKING}", {})

    asyncio.run(talk())
    assert not asked and "unanswered" in str(reach.events())


def test_a_masked_result_still_fits_the_offered_schema(reach, sam):
    reach.apply(everything([WEATHER], reads={"result": {"mask": ["temperature"]}}))

    async def talk():
        async with connected(sam, "auto") as client:
            await client.list_tools()
            return await client.call_tool(f"w_{WEATHER}", READS[WEATHER])

    weather = asyncio.run(talk())
    assert (
        weather.structured_content["temperature"]
        == json.loads(weather.content[0].text)["temperature"]
        == "***"
    )


def test_only_allowed_resources_and_prompts_are_offered_and_each_reaches_its_own_server(reach, sam):
    narrow = everything([], id="narrow", allowed_resources=[DOCUMENT], allowed_prompts=[])
    reach.apply(narrow, everything([], allowed_resources=["demo://resource/static/"]))
    otto = reach.agent("otto")

    async def talk():
        async with connected(sam, "auto") as client:
            uris = [str(one.uri) for one in (await client.list_resources()).resources]
            for uri in sorted(uri for uri in uris if uri.startswith(DOCUMENT)):
                await client.read_resource(uri)
            for uri in ("demo://resource/dynamic/text/1", "demo://resource/static/../dynamic/text/1"):
                with pytest.raises(MCPError):
                    await client.read_resource(uri)
            with pytest.raises(MCPError):
                await client.get_prompt("w_simple-prompt")
        async with connected(otto, "auto") as client:
            assert not (await client.list_resources()).resources

    asyncio.run(talk())
    read = [
        call for call in reach.agent().get("/calls", limit=20)["calls"] if call["params"] == {"uri": DOCUMENT}
    ]
    assert {call["action"] for call in read} == {"w_resources_read", "narrow_resources_read"}


def test_import_lists_the_tools_and_its_hints_change_nothing_until_taken_up(reach, tmp_path):
    text = reach.run("import", "mcp", "--id", "disk", "--", *command("filesystem", tmp_path))
    [entry] = yaml.safe_load(text)["probes"]
    assert {"read_text_file", "write_file"} <= set(entry["allowed_tools"]) and "# effect: read" in text
    reach.apply(entry | OPEN_TO_SUPPORT)
    assert reach.agent().tools()["disk_read_text_file"]["auth_level"] == 3
    [entry] = yaml.safe_load(text.replace("# effect", "effect"))["probes"]
    reach.apply(entry | OPEN_TO_SUPPORT)
    assert reach.agent().call("disk_list_directory", {"path": str(tmp_path)})["status"] == "succeeded"
