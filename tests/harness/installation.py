"""A project folder with its database, driven through the `reach` command."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg

from harness.clients import PASSWORD, Agent, Person
from harness.fork_server import run_forked
from harness.programs import eventually, free_port

REACH = Path(sys.executable).with_name("reach")
STARTUP = Path(__file__).with_name("startup")


def descendants(pid):
    rows = subprocess.run(
        ["ps", "-A", "-ww", "-o", "pid=,ppid=,ucomm=,args="], capture_output=True, text=True
    ).stdout
    table = [row.split(None, 2) for row in rows.splitlines()]
    found, parents = {}, {pid}
    while parents:
        level = {int(child): command for child, parent, command in table if int(parent) in parents}
        found, parents = found | level, set(level)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def manifest_of(probes, agent):
    return {"agent": {"id": "bot", "acts_for": ["group:support"]} | agent, "probes": list(probes)}


class Installation:
    patience = 300  # seconds for one command, which may migrate a database on a busy machine

    def __init__(self, folder, **variables):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("REACH_", "DATABASE_", "DJANGO_"))
        }
        self.variables = {"REACH_HOME": str(folder), "REACH_CHECK_INTERVAL": "0"}
        self.variables |= {"REACH_EMBEDDING_MODEL": "none"} | variables
        self._inherited = inherited | {"PYTHONPATH": str(STARTUP)}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / "server.log"
        self.processes = []
        self._people = {}

    def attempt(self, *arguments, stdin=None):
        options = {"cwd": self.folder, "env": self._inherited | self.variables, "timeout": self.patience}
        done = subprocess.run([REACH, *arguments], input=stdin, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def run(self, *arguments, stdin=None):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def arrange(self, *arguments, stdin=None):
        """As `run`, but quicker, for a command that only sets the test up."""
        if "PYTHONPATH" in self.variables:  # it runs an earlier release
            return self.run(*arguments, stdin=stdin)
        return run_forked(arguments, cwd=self.folder, env=self._inherited | self.variables, stdin=stdin)

    def spawn(self, *arguments):
        with self.log.open("a") as log:
            options = {"cwd": self.folder, "env": self._inherited | self.variables, "start_new_session": True}
            self.processes.append(subprocess.Popen([REACH, *arguments], stdout=log, stderr=log, **options))
        return self.processes[-1]

    def serve(self, *options, port=None):
        def greetings():
            return self.log.read_text().count("/admin/") if self.log.exists() else 0

        earlier = greetings()
        server = self.spawn("serve", "--port", str(port or self.port), *options)
        eventually(lambda: greetings() > earlier or server.poll() is not None, timeout=self.patience)
        assert server.poll() is None, self.log.read_text()
        return server

    def stop(self):
        for process in self.processes:
            process.send_signal(signal.SIGTERM)
        for process in self.processes:
            process.wait(60)
        self.processes.clear()

    def write(self, *probes, name="reach.yaml", **agent):
        (path := self.folder / name).write_text(json.dumps(manifest_of(probes, agent), indent=1))
        return str(path)

    def write_policy(self, *rules, name="policy", **keys):
        (self.folder / "policies").mkdir(exist_ok=True)
        (self.folder / f"policies/{name}.json").write_text(json.dumps({"rules": rules} | keys, indent="\t"))

    def apply(self, *probes, **agent):
        return self.run("apply", self.write(*probes, name="applied.yaml", **agent))

    def add_user(self, name, *options):
        self.arrange("user", "add", name, "--password-stdin", *options, stdin=PASSWORD)
        return name

    def agent(self, user="sam", *options, agent="bot"):
        owner = ["--user", user] if user else []
        return Agent(self.url, self.arrange("key", "create", agent, *owner, *options).strip())

    def person(self, name):
        if name not in self._people:
            self._people[name] = Person(self.url, name)
        return self._people[name]

    def connect(self):
        url = self.variables.get("DATABASE_URL")
        path = self.folder / ".reach/reach.sqlite3"
        return closing(psycopg.connect(url) if url else sqlite3.connect(path, timeout=20))

    def sql(self, *statements):
        with self.connect() as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    def page_of(self, model, name):
        """The admin path of a probe, action, agent, user, or key."""
        app, column = {
            "probe": ("probes", "slug"),
            "action": ("probes", "name"),
            "policy": ("gateway", "slug"),
            "agent": ("accounts", "slug"),
            "user": ("accounts", "username"),
            "key": ("accounts", "prefix"),
            "group": ("auth", "name"),
        }[model]
        [(row,)] = self.sql(f"SELECT id FROM {app}_{model} WHERE {column} = '{name}'")
        return f"/admin/{app}/{model}/{row}/change/"

    def events(self, *options):
        return [json.loads(line) for line in self.arrange("audit", "export", *options).splitlines()]
