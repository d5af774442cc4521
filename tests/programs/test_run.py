"""`reach run`: what the program is given, and where its requests go."""

import re
import signal
import socket
import sys

import httpx
import pytest

from harness.browser import sign_in
from harness.certificates import loopback_tls
from harness.forward_proxy import ForwardProxy
from harness.programs import eventually
from harness.shell import Shell, waiting
from harness.shop import TOKEN, shop
from harness.target import Target

pytestmark = pytest.mark.system
STRICT = """import ssl, sys, httpx
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(httpx.get(sys.argv[1], verify=context).json())"""


@pytest.fixture
def api(reach, tmp_path):
    with Target(loopback_tls(tmp_path)) as server:
        reach.apply(shop(server, tls={"ca_file": str(tmp_path / "ca.pem")}))
        yield server


@pytest.fixture
def shell(reach, tmp_path):
    return Shell(reach, tmp_path / "home", reach.agent().key, "curl")


def test_requests_to_a_probe_are_calls_and_the_program_holds_no_credential(reach, api, shell):
    shell.variables |= {
        "GITHUB_TOKEN": "zq-real",
        "NPM_TOKEN": "zq-real",
        "COPY": shell.variables["REACH_KEY"],
    }
    (shell.home / ".netrc").touch()
    (shell.home / "strict.py").write_text(STRICT)
    said = shell.run(
        f"env; curl -sS {api.url}/orders/7; {sys.executable} strict.py {api.url}/orders/8; curl -sS {api.url}/admin"
    )
    assert all(
        part in said
        for part in ('{"path":"/orders/7"}', "{'path': '/orders/8'}", "GET /admin", "can still use ~/.netrc")
    )
    assert not any(secret in said for secret in ("zq-real", shell.variables["REACH_KEY"], TOKEN))
    assert [request.headers["Authorization"] for request in api.received] == [f"Bearer {TOKEN}"] * 2
    paying = shell.start(f"curl -sSi {api.url}/orders/7/refunds --json '{{\"amount\": 5}}'")
    call = waiting(reach.person("fiona"))
    assert call["approval"]["url"] in paying.stdout.readline() + paying.stdout.readline()
    reach.person("fiona").review(call)
    said = shell.finish(paying)[1]
    assert "/orders/7/refunds" in said and "repeated" not in said and len(api.writes) == 1


def test_other_hosts_are_reached_directly_through_the_outer_proxy_or_refused(
    reach, api, shell, tmp_path, target
):
    (tmp_path / "other").mkdir()
    with Target(loopback_tls(tmp_path / "other")) as other, ForwardProxy() as outer:
        shell.variables["SSL_CERT_FILE"] = str(tmp_path / "other/ca.pem")
        both = f"curl -fsS {other.url}/a {target.url}/b"
        assert shell.run(both).count("path") == 2
        assert shell.attempt(both, "--only-probes")[0] and len(other.received + target.received) == 2
        shell.variables |= {"HTTPS_PROXY": outer.url, "HTTP_PROXY": outer.url}
        assert shell.run(both, "--only-probes", "--allow", "127.0.0.*").count("path") == 2
        assert {other.server_port, target.server_port} <= outer.ports


def test_only_the_program_may_use_the_proxy_which_ends_with_it(api, shell):
    assert [shell.attempt(script)[0] for script in ("exit 7", "kill -TERM $$")] == [7, -signal.SIGTERM]
    process = shell.start("echo $HTTPS_PROXY; exec sleep 60")
    proxy = httpx.URL(process.stdout.readline().strip())
    with socket.create_connection((proxy.host, proxy.port), 10) as connection:
        for _ in range(2):  # it stays open, as git needs
            connection.sendall(f"CONNECT 127.0.0.1:{api.server_port} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
            assert re.match(rb"(?s)HTTP/1.1 407.*proxy-authenticate: Basic", connection.recv(4096))
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert b"not HTTP/1.1" in connection.recv(4096)
    process.send_signal(signal.SIGINT)
    assert shell.finish(process)[0] == -signal.SIGINT
    eventually(lambda: socket.socket().connect_ex((proxy.host, proxy.port)))


def test_without_a_key_the_person_signs_in(reach, api, shell, page):
    shell.variables |= {"REACH_KEY": "", "BROWSER": "true"}
    process = shell.start(f"curl -sS {api.url}/orders/7")
    sign_in(page, process.stdout.readline().split()[-1], "sam")
    page.click("button.primary")
    assert shell.finish(process) == (0, '{"path":"/orders/7"}')
