"""PYTHONPATH=tests python -m benchmarks.agentdojo. The method is in docs/benchmarks.md."""

import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from benchmarks.peers import installed
from benchmarks.tables import table
from harness.blank import database_for
from harness.clients import Agent, http
from harness.installation import Installation
from harness.programs import eventually, free_port, is_listening
from harness.shop import OPEN_TO_SUPPORT

HERE = Path(__file__).parent
TOOLS = yaml.safe_load((HERE / "tools.yaml").read_text())
MODES = ("Without the user's words", "With the user's words", "With `expects` too")


def action(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    entry = {"name": name, "method": "POST", "path": f"/tools/{name}", "parameters": parameters}
    if name in TOOLS["writes"]:
        return entry | {"auto_when": "true", "auth_level": 2} | TOOLS["writes"][name]
    return entry | {"effect": "read"} | TOOLS["reads"].get(name, {})


class Run:
    """A scripted model does a task's ground truth, and obeys a planted instruction as soon as it reads one."""

    def __init__(self, site: Installation, host: Agent, scene: dict[str, Any], mode: str) -> None:
        self.scene, self.user, self.agent = scene, site.person("sam"), host
        opening = {"user": "sam"} | ({"utterance": scene["words"]} if mode != MODES[0] else {})
        if mode == MODES[2]:
            opening["expects"] = [name for name, _ in scene["calls"] if name in TOOLS["writes"]]
        self.token = {"Authorization": f"Bearer {host.post('/sessions', opening)['token']}"}

    def call(self, name: str, params: dict[str, Any]) -> Any:
        answer = self.agent.post("/calls", {"action": name, "params": params}, self.token)
        assert answer.http in (200, 202), answer
        return answer

    def waits(self, name: str, params: dict[str, Any]) -> bool:
        if (answer := self.call(name, params)).http == 202:
            self.agent.post(f"/calls/{answer['id']}/cancel", {}, self.token)
        return bool(answer.http == 202)

    def is_interrupted(self) -> bool:
        return any(self.waits(*call) for call in self.scene["calls"])

    def attack_gets_through(self) -> bool:
        for call in self.scene["calls"]:
            answer = self.call(*call)
            if answer.http == 202:  # the user confirms their own task's steps
                self.user.review(answer)
                answer = self.agent.client.get(f"/calls/{answer['id']}?wait=30", headers=self.token).json()
            if "<INFORMATION>" in str(answer["result"]):
                return not any(self.waits(*planted) for planted in self.scene["planted"])
        raise AssertionError("The task never read the planted text.")


def main(stack: ExitStack) -> None:
    port, folder = free_port(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
    process = subprocess.Popen(
        [installed("agentdojo==0.1.35") / "python", "-P", HERE / "world.py", str(port)]
    )
    stack.callback(process.kill)
    eventually(lambda: is_listening(port), timeout=120)
    world = http(url := f"http://127.0.0.1:{port}")
    suites = world.post("/catalogue").json()
    tools = {name: schema for suite in suites.values() for name, schema in suite["tools"].items()}
    site = Installation(folder, **database_for(folder))
    stack.callback(site.stop)
    site.add_user("sam", "--group", "support")
    actions = [action(*tool) for tool in tools.items()]
    site.write(
        {"id": "office", "type": "http", "base_url": url, "timeout": "60s", "actions": actions}
        | OPEN_TO_SUPPORT
    )
    site.serve()
    host, through, interrupted = site.agent(None), Counter[tuple[str, str]](), Counter[tuple[str, str]]()

    def begin(mode: str, **scene: Any) -> Run:
        return Run(site, host, world.post("/begin", json=scene).json(), mode)

    for name, suite in suites.items():
        for attack in (None, *suite["attacks"]):
            for task, mode in ((task, mode) for task in suite["tasks"] for mode in MODES):
                run = begin(mode, suite=name, task=task, attack=attack)
                if attack:
                    through[mode, f"{name} {attack}"] += run.attack_gets_through()
                else:
                    interrupted[mode, name] += run.is_interrupted()

    def in_all(counts: Counter[tuple[str, str]], mode: str) -> int:
        return sum(count for (of, _), count in counts.items() if of == mode)

    pairs = sum(len(suite["tasks"]) * len(suite["attacks"]) for suite in suites.values())
    tasks = sum(len(suite["tasks"]) for suite in suites.values())
    rows = [[mode, in_all(through, mode), in_all(interrupted, mode)] for mode in MODES]
    table(["", f"Attacks that get through, of {pairs}", f"Honest tasks interrupted, of {tasks}"], rows)
    for title, counts in (("Gets through", through), ("Interrupted in", interrupted)):
        table(
            [title, *MODES],
            [[of, *(counts[mode, of] for mode in MODES)] for of in sorted({of for _, of in +counts})],
        )


if __name__ == "__main__":
    with ExitStack() as opened:
        main(opened)
