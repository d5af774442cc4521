import re
import socket

import pytest

from harness.installation import Installation
from harness.programs import free_port


def test_a_new_project_is_healthy_and_never_overwritten(installation):
    installation.run("init", "my agent")
    project = Installation(installation.folder / "my agent", **installation.variables | {"REACH_HOME": ""})
    made = {str(path.relative_to(project.folder)) for path in project.folder.rglob("*")}
    assert {"reach.yaml", ".env", ".gitignore", "logs", "policies/default_policy.json"} <= made
    assert "probes/__init__.py" not in made
    assert "+ agent my-agent" in project.run("apply")
    examples = [re.search(r'id="(\w+)"', path.read_text())[1] for path in project.folder.glob("probes/*.py")]
    assert project.apply(*examples, id="all").count("+ probe") == len(examples) > 3
    project.variables |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    project.write(id="my-agent", display_name="订单助手")
    assert "→ 订单助手" in project.run("apply")
    assert "Database" in project.run("doctor", "--verbose")
    assert "exists already" in installation.attempt("init", "my agent").stderr

    (project.folder / "reach.yaml").write_text("agent:\n  idd: x\n")
    examined = project.attempt("doctor")
    assert (examined.returncode, "reach.yaml:2" in examined.stdout) == (1, True)


def test_mistakes_in_the_surroundings_get_a_message(tmp_path):
    def said(*arguments, **variables):
        done = Installation(tmp_path, **variables).attempt(*arguments)
        assert done.returncode == 1
        return done.stderr

    assert "not a project folder" in said("logs", REACH_HOME="")
    assert not (tmp_path / ".reach").exists()
    assert "must name PostgreSQL" in said("logs", DATABASE_URL="mysql://127.0.0.1/x")
    (tmp_path / "damaged.db").write_text("not a database" * 100)
    assert "cannot be used" in said("logs", DATABASE_URL=f"sqlite:///{tmp_path}/damaged.db")
    assert "refused" in said("logs", DATABASE_URL=f"postgresql://127.0.0.1:{free_port()}/x")
    assert "REACH_TIME_ZONE" in said("logs", REACH_TIME_ZONE="Shanghai")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in said("serve", "--port", str(taken.getsockname()[1]))


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("user add sam", 1, "already exists"),
        ("user add a/b", 1, "valid username"),
        ("user disable fionna", 1, "Did you mean 'fiona'?"),
        ("key create nobody-at-all", 1, "There is no agent"),
        ("key create bot --expires soon", 2, "expected a duration"),
        ("key revoke nothing", 1, "There is no key"),
        ("test nothing", 1, "There is no probe"),
        ("trace --request-id zz", 1, "No call or trace"),
        ("audit export --since someday", 2, "--since takes"),
        ("apply missing.yaml", 1, "No such file"),
    ],
)
def test_mistakes_in_a_command_get_a_message(reach, arguments, status, said):
    done = reach.attempt(*arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr


def test_django_finds_nothing_wrong(reach):
    assert "no issues" in reach.run("manage", "check")
    assert "No changes" in reach.run("manage", "makemigrations", "--check", "--dry-run")
