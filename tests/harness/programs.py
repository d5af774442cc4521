"""Throw-away database servers and brokers."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pymysql
import pytest
import redis


def eventually(condition, *, timeout=20):
    until = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < until, "the condition never held"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    places = [os.environ["PATH"], "/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    outcome = pytest.fail if os.environ.get("REACH_TEST_NO_SKIPS") else pytest.skip
    return outcome(f"{name} is not installed")


class Service:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="reach-test-"))
        self.options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": self.folder}
        if os.geteuid() == 0:  # database servers refuse to run as root
            shutil.chown(self.folder, "nobody")
            self.options["user"] = "nobody"
        self.prepare()
        self.start()

    def prepare(self):
        pass

    def ready(self):
        return is_listening(self.port)

    def start(self):
        self.process = subprocess.Popen(self.command(), **self.options)
        eventually(self.ready, timeout=60)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(30)

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Service):
    stop_signal = signal.SIGINT

    def __init__(self, *, fsync=False):
        self.fsync = fsync
        super().__init__()

    def prepare(self):
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([program("initdb"), *options, "data"], check=True, **self.options)

    def command(self):
        settings = ["-c", f"fsync={self.fsync}", "-c", "max_connections=300"]
        return [
            program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            *settings,
        ]

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)  # no checkpoint, so the next start replays its log
        self.process.wait(30)

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, like="template1"):
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self.url(name)


class Redis(Service):
    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def flush(self):
        with redis.Redis(port=self.port, host="127.0.0.1") as client:
            client.flushall()

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"


class RabbitMq(Service):
    def prepare(self):
        loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        self.options["env"] = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "reach@localhost",
            "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODE_PORT": str(self.port),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": loopback,
        } | {
            f"RABBITMQ_{name}": f"{self.folder}/{name}"
            for name in ("MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE")
        }
        self.names = subprocess.Popen([program("epmd")], **self.options)  # or Erlang leaves one running

    def command(self):
        beside_erlang = Path(program("epmd")).parents[1] / "lib/rabbitmq"
        return [next(beside_erlang.glob("*bin/rabbitmq-server"))]  # the one on PATH changes user

    def remove(self):
        super().remove()
        self.names.kill()
        self.names.wait()

    @property
    def url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}//"


class MariaDb(Service):
    def prepare(self):
        self.settings = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        install = [program("mariadb-install-db"), *self.settings, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, **self.options)

    def command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [program("mariadbd"), *self.settings, *address, "--character-set-server=utf8mb4"]

    def new_database(self):
        name = f"db_{uuid.uuid4().hex}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"
