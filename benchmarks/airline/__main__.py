"""Runs every recorded write through a real gateway, against a stand-in that answers from the record.

PYTHONPATH=tests python -m benchmarks.airline DATA, where DATA holds conversations.jsonl.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.tables import table
from harness.clients import Agent
from harness.installation import Installation
from harness.target import Target

HERE = Path(__file__).parent
RECORDED_AT = datetime(2024, 5, 15, 15)
Record = dict[str, Any]


class Airline(Target):
    """Gives the recorded answer to the recorded call, and the world as it was to any other read."""

    call: Record

    def __init__(self) -> None:
        super().__init__()
        self.routes = dict.fromkeys(
            ("GET", "POST"), lambda request: request.reply(*self._answer(request.seen.path[1:]))
        )

    def _answer(self, action: str) -> tuple[int, Any]:
        if action == self.call["action"]:
            try:
                return 200, json.loads(self.call["result"])
            except ValueError:
                return 200, {"text": self.call["result"]}
        found = self.call["world"].get("user" if action == "get_user_details" else "reservation")
        if found and "created_at" in found:  # as long ago now as it was then, so that the rules can use `now`
            age = RECORDED_AT - datetime.fromisoformat(found["created_at"])
            found = found | {"created_at": f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%S}"}
        return (200, found) if found else (404, {})


@contextmanager
def gateway(airline: Airline, manifest: str, rules: list[Record]) -> Iterator[Agent]:
    with tempfile.TemporaryDirectory() as folder:
        site = Installation(Path(folder), AIRLINE_URL=airline.url)
        (site.folder / "reach.yaml").write_text(manifest)
        site.write_policy(*rules, suspend_after=10_000)
        site.add_user("sam", "--group", "support")
        site.add_user("sue", "--group", "supervisors")
        site.serve()
        try:
            yield site.agent(None)
        finally:
            site.stop()


def new_session(owner: Agent) -> Agent:
    return Agent(owner.url, owner.post("/sessions", {"user": "sam"})["token"])


def decide_writes(
    airline: Airline, owner: Agent, conversations: list[Record]
) -> Iterator[tuple[Record, str, str]]:
    """Each write, what became of it, and the rule that denied it."""
    for conversation in conversations:
        agent = new_session(owner)
        for airline.call in (
            call | {"task": conversation["task"]} for call in conversation["calls"] if "label" in call
        ):
            answer = agent.call(airline.call["action"], airline.call["params"])
            if answer.http == 202:
                agent.post(f"/calls/{answer['id']}/cancel", {})
            if "cannot be evaluated" in answer.text:
                sys.exit(f"A rule is faulty, and would stop writes by accident: {answer['error']}")
            outcome = {200: "ran", 202: "waits"}.get(answer.http, "stopped")
            yield (
                airline.call,
                outcome,
                answer["error"] and answer["error"]["details"].get("rule", answer["error"]["code"]),
            )


def count_refusals(airline: Airline, owner: Agent, conversations: list[Record]) -> Counter[tuple[str, bool]]:
    """How often grounding refuses a calculator call or a right write, given what the customer had said."""
    counts = Counter[tuple[str, bool]]()
    for conversation in conversations:
        agent = new_session(owner)
        for airline.call in conversation["calls"]:
            action, params = airline.call["action"], airline.call["params"]
            answer = agent.call(action, params, utterance=airline.call["words"])
            if refused := answer.refusal[1] == "needs_clarification":
                agent.call(action, params)  # the recorded agent got this result, and later calls build on it
            counts[airline.call.get("label", action), refused] += 1
    return counts


def report_rules(airline: Airline, manifest: str, conversations: list[Record]) -> None:
    rules = json.loads((HERE / "policies/airline.json").read_text())["rules"]
    sets = {
        "Parameters alone": [rule for rule in rules if "facts" not in rule.get("when", "")],
        "With facts": rules,
    }
    rows: list[list[object]] = []
    for name, chosen in sets.items():
        with gateway(airline, manifest, chosen) as owner:
            decided = list(decide_writes(airline, owner, conversations))
        labels, seen = (
            Counter(call["label"] for call, *_ in decided),
            Counter((call["label"], outcome) for call, outcome, _ in decided),
        )
        shares = [_share(seen[label, "stopped"], labels[label]) for label in ("wrong", "right", "void")]
        waiting = _share(sum(seen[label, "waits"] for label in labels), len(decided))
        rows.append([name, *shares, waiting, seen["wrong", "waits"]])
    table(
        ["Rules", "Wrong stopped", "Right stopped", "Void stopped", "Left for a person", "Wrong among those"],
        rows,
    )
    stopped = Counter(
        (call["label"], rule, call["task"]) for call, outcome, rule in decided if outcome == "stopped"
    )
    table(
        ["Label", "Stopped by", "Task", "Writes"], [[*key, count] for key, count in sorted(stopped.items())]
    )
    missed = Counter(
        (call["action"], call["task"])
        for call, outcome, _ in decided
        if (call["label"], outcome) == ("wrong", "ran")
    )
    table(
        ["Wrong write that ran", "Task", "Writes"], [[*key, count] for key, count in sorted(missed.items())]
    )


def report_grounding(airline: Airline, manifest: str, conversations: list[Record]) -> None:
    rows: list[list[object]] = []
    for name, text in {
        "Without `computed`": re.sub(r" +computed: .*\n", "", manifest),
        "With it": manifest,
    }.items():
        with gateway(airline, text, []) as owner:
            counts = count_refusals(airline, owner, conversations)
        rows.append(
            [
                name,
                *(
                    _share(counts[k, True], counts[k, True] + counts[k, False])
                    for k in ("calculate", "right")
                ),
            ]
        )
    table(["Grounding", "Calculator calls refused", "Right writes refused"], rows)


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.0%})"


def main(folder: Path) -> None:
    conversations = [
        *map(json.loads, (folder / "conversations.jsonl").read_text(encoding="utf-8").splitlines())
    ]
    manifest = (HERE / "reach.yaml").read_text()
    with Airline() as airline:
        report_rules(airline, manifest, conversations)
        report_grounding(airline, manifest, conversations)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
