import json
import subprocess
import sys

import pytest

from harness.shop import OPEN_TO_SUPPORT
from harness.target import Target
from harness.wrapped import stdio_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines")

CODE = """
from agent_reach import Probe, ReachApp

app = ReachApp(__name__)

@app.probe(id="own", type="custom")
class Own(Probe):
    def describe(self):
        return [{"name": "attempt", "effect": "read", "parameters": {"properties": {"code": {"type": "string"}}}}]

    def invoke(self, request):
        import os, socket, subprocess, tempfile
        try:
            eval(request.params["code"])
        except (OSError, subprocess.CalledProcessError):
            return False
        return True
"""


@pytest.fixture
def site(installation):
    from probes.sandbox.confinement import in_force

    if in_force()["landlock"] < 4:
        pytest.skip("this kernel lacks Landlock's network rules")
    installation.add_user("sam", "--group", "support")
    (installation.folder / "probes").mkdir()
    (installation.folder / "probes/own.py").write_text(CODE)
    return installation


def serve(site, variables, *others, **keys):
    (site.folder / ".env").write_text(variables)
    site.write({"id": "own"} | OPEN_TO_SUPPORT | keys, *others)
    server, agent = site.serve(), site.agent()

    def can(code):
        return agent.result("attempt", {"code": code})

    own = [site.folder / name for name in (".env", ".reach/keys.json", "logs/reach-audit.log")]
    for path in [*own, f"/proc/{server.pid}/environ", f"/proc/{server.pid}/root{own[1]}"]:
        assert not can(f"open('{path}')"), path
        assert not can(f"subprocess.run(['cat', '{path}'], check=True)"), path
    for name in (".env", "reach.yaml", ".reach/reach.sqlite3"):
        assert not can(f"open('{site.folder / name}', 'a')") and not can(
            f"os.remove('{site.folder / name}')"
        ), name
    return agent, can


def test_by_default_only_the_gateways_files_are_denied(site, target, tmp_path):
    from probes.sandbox.confinement import in_force

    (tmp_path / "data").mkdir()
    _, can = serve(site, "A=1\n")
    assert can(f"open('{tmp_path}/data/new', 'w')") and can(
        f"socket.create_connection({target.server_address})"
    )
    assert can(f"open('{site.folder}/beside.txt', 'w')") == in_force()["mounts"]
    (site.folder / "saved").write_text("A=2\n")
    (site.folder / "saved").rename(site.folder / ".env")  # as an editor saves
    assert not can(f"open('{site.folder}/.env')")
    assert "They may connect to any port" in site.run("doctor")


def test_strict_allows_only_what_is_granted(site, target, tmp_path):
    given, other = tmp_path / "given", tmp_path / "other"
    given.mkdir(), other.mkdir()

    def stdio(name, command):
        keys = {
            "command": command,
            "allowed_tools": ["echo"],
            "auth_level": 1,
            "sandbox": {"write": str(given)},
        }
        return {"id": name, "type": "mcp"} | keys | OPEN_TO_SUPPORT

    peeking = ["sh", "-c", f'cat .env > {given}/env; touch {other}/x; exec "$@"', "sh", *stdio_command(given)]
    with Target() as granted, Target() as stranger:
        keys = {
            "options": {"api": target.url},
            "sandbox": {"write": [str(given)], "ports": [granted.server_port]},
        }
        agent, can = serve(site, "REACH_SANDBOX=strict\n", stdio("w", peeking), **keys)
        reached = [can(f"socket.create_connection({s.server_address})") for s in (target, granted, stranger)]
    assert reached == [True, True, False]
    assert [can(f"open('{folder}/new', 'w')") for folder in (given, other, site.folder / "probes")] == [
        True,
        False,
        False,
    ]
    assert can("tempfile.TemporaryFile()")
    assert agent.call("w_echo", {"text": "hi"})["status"] == "succeeded"
    assert (given / "env").read_text() == "" and not list(other.iterdir())
    assert "only to granted TCP ports" in site.run("doctor", "--verbose")


def test_landlock_alone_hides_the_files_where_mounts_are_not_allowed(site):
    from probes.sandbox import confine

    plan = json.dumps({"hidden": [str(site.folder / ".reach")], "read_only": []})
    inner = [sys.executable, "-P", confine.__file__, plan]
    # Under any Landlock rules, the kernel refuses further mounts.
    outer = [*inner[:-1], json.dumps({"hidden": [], "read_only": []})]
    assert json.loads(subprocess.check_output([*outer, *inner]))["mounts"] is False
    files = [site.folder / "probes/own.py", site.folder / ".reach/keys.json"]
    assert [
        subprocess.run([*outer, *inner, "cat", path], capture_output=True).returncode for path in files
    ] == [0, 1]
