"""Throw-away database servers and brokers."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import psycopg
import pymysql
import pytest
import redis

from harness.certificates import loopback_tls

TOOLS = Path(__file__).parents[2] / ".tools"  # where .ci/run puts what Debian does not have


def eventually(condition, *, timeout=60):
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
    places = [
        *(str(TOOLS / folder) for folder in ("bin", "kube/bin", "node_modules/.bin")),
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))),
    ]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    return missing(name)


def missing(name):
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
        eventually(self.ready, timeout=180)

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


class PgBouncer(Service):
    """In transaction mode, with few enough server connections that clients keep swapping them."""

    def __init__(self, postgres):
        self.postgres = postgres
        super().__init__()

    def command(self):
        settings = f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
        settings += "pool_mode = transaction\ndefault_pool_size = 6\nserver_round_robin = 1\n"
        databases = f"* = host=127.0.0.1 port={self.postgres.port} user=postgres"
        (self.folder / "pgbouncer.ini").write_text(f"[databases]\n{databases}\n[pgbouncer]\n{settings}")
        return [program("pgbouncer"), "pgbouncer.ini"]

    def in_front_of(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")


class Redis(Service):
    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def flush(self):
        with redis.Redis(port=self.port, host="127.0.0.1") as client:
            client.flushall()

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"


class TlsRedis(Service):
    def prepare(self):
        loopback_tls(self.folder)

    def command(self):
        files = ["--tls-cert-file", "server.pem", "--tls-key-file", "server.pem", "--tls-auth-clients", "no"]
        return [
            program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            "0",
            "--tls-port",
            str(self.port),
            *files,
        ]


class Gitea(Service):
    def prepare(self):
        self.options.pop("user", None)  # its program may be in a folder that only we can read
        self.options["env"] = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true",
        }
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "app.ini").write_text(
            f"WORK_PATH = {self.folder}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {self.port}\nROOT_URL = {self.url}/\n"
            "DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n"
            "[cron.update_checker]\nENABLED = false\n[attachment]\nALLOWED_TYPES = */*\n"
        )

    def command(self, *arguments):
        return [program("gitea"), "--config", str(self.folder / "app.ini"), *(arguments or ["web"])]

    def token_of_new_user(self, name):
        user = [
            "--username",
            name,
            "--email",
            f"{name}@example.com",
            "--random-password",
            "--must-change-password=false",
        ]
        subprocess.run(self.command("admin", "user", "create", *user), check=True, **self.options)
        command = self.command(
            "admin", "user", "generate-access-token", "--username", name, "--scopes", "all", "--raw"
        )
        return subprocess.check_output(command, env=self.options["env"], text=True).split()[-1]


class OidcProvider(Service):
    """npm's certified `oidc-provider`."""

    def __init__(self, redirect_uri):
        self.redirect_uri = redirect_uri
        if not (TOOLS / "node_modules/oidc-provider").exists():
            missing("oidc-provider")
        super().__init__()

    def prepare(self):
        self.options.pop("user", None)
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        module = TOOLS / "node_modules/oidc-provider/lib/index.js"
        return [
            program("node"),
            Path(__file__).with_name("oidc_provider.mjs"),
            module,
            str(self.port),
            self.redirect_uri,
        ]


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


class MySql(MariaDb):
    def prepare(self):
        # By its path, since MariaDB installs a mysqld too.
        if not (server := TOOLS / "mysql/bin/mysqld").exists():
            missing("MySQL")
        self.server = [
            str(server),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-doublewrite=OFF",
            "--performance-schema=OFF",
            "--skip-log-bin",
            "--mysqlx=OFF",
        ]
        subprocess.run([*self.server, "--initialize-insecure"], check=True, **self.options)

    def command(self):
        return [
            *self.server,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
        ]


class Etcd(Service):
    def command(self):
        self.options.pop("user", None)
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self.port, free_port()))
        return [
            *(program("etcd"), "--data-dir=data", "--unsafe-no-fsync", f"--listen-peer-urls={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        ]


class Kubernetes(Service):
    """An API server with no nodes. `api` is a client with its administrator's token."""

    token = "kube-admin-t0ken-51c2"

    def prepare(self):
        self.options.pop("user", None)
        self.etcd, self.url = Etcd(), f"https://127.0.0.1:{self.port}"
        loopback_tls(self.folder)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        verify = ssl.create_default_context(cafile=self.folder / "ca.pem")
        self.api = httpx.Client(
            base_url=self.url,
            verify=verify,
            trust_env=False,
            headers={"Authorization": f"Bearer {self.token}"},
        )

    def command(self):
        files = (
            "tls-cert-file",
            "tls-private-key-file",
            "service-account-key-file",
            "service-account-signing-key-file",
        )
        return [
            *(
                program("kube-apiserver"),
                f"--etcd-servers=http://127.0.0.1:{self.etcd.port}",
                f"--secure-port={self.port}",
            ),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(
                "--token-auth-file=tokens.csv",
                "--service-account-issuer=tests",
                "--service-cluster-ip-range=10.9.0.0/24",
            ),
            *("--disable-admission-plugins=ServiceAccount", *(f"--{name}=server.pem" for name in files)),
        ]

    def ready(self):
        try:
            return self.api.get("/api/v1/namespaces/default").is_success
        except httpx.TransportError:  # it listens some time before it answers
            return False

    def remove(self):
        self.stop_signal = signal.SIGKILL
        super().remove()
        self.etcd.remove()
