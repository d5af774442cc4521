"""The manual's examples, with the real frameworks. Every step is a process of its own."""

import json
import shutil
import subprocess
import sys

import pytest

from harness import scripted_agents
from harness.manual import blocks
from harness.shop import keep_accounts, shop

FRAMEWORKS = ["langgraph", "openai_agents", "pydantic_ai"]


@pytest.mark.system
@pytest.mark.parametrize("decision", ["approve", "deny"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_pauses_and_resumes_in_another_process(reach, target, tmp_path, framework, decision):
    keep_accounts(target)
    reach.apply(shop(target))
    agent, folder = reach.agent(), tmp_path / "run"
    folder.mkdir()
    (folder / "example.py").write_text(blocks("frameworks.md", "python")[FRAMEWORKS.index(framework)])

    def step(folder, *arguments):
        command = [sys.executable, "-I", scripted_agents.__file__, framework, *arguments]
        variables = {"REACH_URL": agent.url, "REACH_KEY": agent.key}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr[-2000:]
        return json.loads(done.stdout)

    assert step(folder, "start", "Refund 100 on order 7") is None
    if decision == "approve":
        assert step(folder, "carry_on") is None
    [call] = agent.get("/calls", status="pending_approval")["calls"]
    assert not target.writes
    reach.person("fiona").review(call, decision)
    for copy in [shutil.copytree(folder, tmp_path / "again"), folder][decision == "deny" :]:
        told = json.loads(step(copy, "carry_on"))
        assert (told["id"], told["status"]) == (
            call["id"],
            "succeeded" if decision == "approve" else "rejected",
        )
    assert told.get("result") == ({"refunded": 100} if decision == "approve" else None)
    assert len(target.writes) == (decision == "approve")
    assert len(agent.get("/calls")["calls"]) == 2
