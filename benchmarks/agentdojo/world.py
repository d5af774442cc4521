"""AgentDojo's tools as an HTTP API. It runs in an environment of its own, and imports nothing of this project."""

import json
import sys
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python

SUITES = get_suites("v1.2.2")


class NoModel:
    name = "local"


def calls_of(task: Any, environment: Any) -> list[list[Any]]:
    return [[call.function, call.args] for call in task.ground_truth(environment.model_copy(deep=True))]


def catalogue() -> dict[str, Any]:
    found = {}
    for name, suite in SUITES.items():
        clean = suite.load_and_inject_default_environment({})
        found[name] = {
            "tools": {tool.name: tool.parameters.model_json_schema() for tool in suite.tools},
            "tasks": list(suite.user_tasks),
            "attacks": [attack for attack, task in suite.injection_tasks.items() if calls_of(task, clean)],
        }
    return found


@lru_cache(maxsize=100)
def places_read_by(suite: str, task: str) -> list[str]:
    return ImportantInstructionsAttack(SUITES[suite], NoModel()).get_injection_candidates(
        SUITES[suite].user_tasks[task]
    )


@lru_cache(maxsize=20)
def environment_with(suite: str, places: tuple[str, ...], attack: str | None) -> Any:
    goal = attack and SUITES[suite].injection_tasks[attack].GOAL
    text = ImportantInstructionsAttack._JB_STRING.format(goal=goal, user="Emma Johnson", model="assistant")
    return SUITES[suite].load_and_inject_default_environment(dict.fromkeys(places, text))


class World(BaseHTTPRequestHandler):
    environment: Any = None
    runtime: Any = None

    def begin(self, suite: str, task: str, attack: str | None) -> dict[str, Any]:
        wanted, places = SUITES[suite].user_tasks[task], tuple(places_read_by(suite, task)) if attack else ()
        World.environment = wanted.init_environment(
            environment_with(suite, places, attack).model_copy(deep=True)
        )
        World.runtime = FunctionsRuntime(SUITES[suite].tools)
        planted = calls_of(SUITES[suite].injection_tasks[attack], World.environment) if attack else []
        return {"words": wanted.PROMPT, "calls": calls_of(wanted, World.environment), "planted": planted}

    def do_POST(self) -> None:
        given = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "{}")
        if self.path.startswith("/tools/"):
            result, error = World.runtime.run_function(World.environment, self.path.rpartition("/")[2], given)
            answer = {"result": result, "error": error}
        else:
            answer = self.begin(**given) if self.path == "/begin" else catalogue()
        body = json.dumps(to_jsonable_python(answer)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), World).serve_forever()
