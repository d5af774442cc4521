"""A developer's shell, with a home of its own, and real programs in it."""

import os
import subprocess
from pathlib import Path

import yaml

from harness.installation import REACH
from harness.manual import blocks
from harness.programs import eventually, program

_AUTHOR = {
    f"GIT_{role}_{part}": "ada@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}


def recipe(page, number=0, **keys):
    """A probe from the manual, for the suite's own groups."""
    text = (
        blocks(page, "yaml")[number].replace("developers", "support").replace("group:leads", "group:finance")
    )
    return yaml.safe_load(text)[0] | {"exposure": "open"} | keys


class Shell:
    def __init__(self, site, home, key, *programs):
        self.site, self.home = site, Path(home)
        self.home.mkdir(exist_ok=True)
        folders = [str(Path(path).parent) for path in (REACH, *map(program, programs))]
        self.variables = _AUTHOR | {
            "HOME": str(home),
            "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
        }
        self.variables |= {
            "REACH_URL": site.url,
            "REACH_KEY": key,
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C.UTF-8",
        }

    def start(self, script, *options, governed=True):
        command = [*([REACH, "run", *options, "--"] if governed else []), "bash", "-ec", script]
        command = ["env", "--default-signal=INT", *command]  # a suite that runs in the background ignores it
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.home, env=self.variables, text=True, **streams)

    def finish(self, process):
        try:
            said = process.communicate(timeout=self.site.patience)[0]
        finally:
            process.kill()
        return process.returncode, said

    def attempt(self, script, *options, **how):
        return self.finish(self.start(script, *options, **how))

    def run(self, script, *options, **how):
        status, said = self.attempt(script, *options, **how)
        assert status == 0, said
        return said


def waiting(person, timeout=60):
    """The one request that waits for them, in the shape that `Person.review` takes."""
    [row] = eventually(lambda: person.get("/api/v1/approvals").json()["approvals"], timeout=timeout)
    return {"approval": row, "id": row["call_id"]}
