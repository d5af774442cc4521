"""The REACH_TEST_ variables are in docs/architecture.md."""

import os
import runpy
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from harness.blank import database_for
from harness.databases import made
from harness.installation import STARTUP, Installation
from harness.programs import MariaDb, MySql, Postgres, RabbitMq, Redis, program
from harness.shared import PEOPLE, Shared
from harness.target import Target
from reach_platform.cli.boot import set_up

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.register_profile("long", deadline=None, database=None, max_examples=3000, derandomize=False)
settings.load_profile(os.environ.get("REACH_TEST_FUZZ", "seeded"))

_postgres = cache(Postgres)
# A test that uses one of these starts its own gateway, a browser or an outside program.
SYSTEM_FIXTURES = {
    "installation",
    "company",
    "stage",
    "chromium",
    "browser",
    "broker",
    "mariadb",
    "mysql",
    "postgres",
}


def _installed(kind, folder):
    postgres = _postgres() if os.environ.get("REACH_TEST_DATABASE") == "postgresql" else None
    return kind(folder, **database_for(folder, postgres))


def pytest_configure(config):
    if "DJANGO_SETTINGS_MODULE" in os.environ:
        raise pytest.UsageError("Unset DJANGO_SETTINGS_MODULE: the tests make their own installation.")
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        return  # xdist's controller runs no tests
    for name in [name for name in os.environ if name.startswith(("REACH_", "DATABASE_URL"))]:
        if not name.startswith("REACH_TEST_"):
            del os.environ[name]
    config.shared = _installed(Shared, Path(tempfile.mkdtemp(prefix="reach-test-")))
    os.environ.update(config.shared.variables)
    set_up()
    runpy.run_path(str(STARTUP / "sitecustomize.py"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if SYSTEM_FIXTURES & {*item.fixturenames, *map(str, params)}:
            item.add_marker(pytest.mark.system)
    # The longest go first, so that no core is left idle at the end.
    items.sort(key=lambda item: item.path.name != "test_faults.py")


def pytest_unconfigure(config):
    from django.db import connection

    if not hasattr(config, "shared"):
        return
    getattr(connection, "close_pool", connection.close)()
    shutil.rmtree(config.shared.folder)
    if _postgres.cache_info().currsize:
        _postgres().remove()


@pytest.fixture(scope="session")
def _shared(pytestconfig, django_db_blocker):
    with django_db_blocker.unblock():
        shared = pytestconfig.shared
        for name, options in PEOPLE.items():
            shared.add_user(name, *options)
        shared.serve()
        shared.end_test()
        yield shared
        shared.stop()
        verified = shared.attempt("audit", "verify")
        assert verified.returncode == 0, verified.stdout


@pytest.fixture
def reach(_shared):
    """A running gateway with the people in PEOPLE, and no agents or probes."""
    _shared.begin_test()
    yield _shared
    _shared.end_test()
    assert "Traceback" not in _shared.new_log, _shared.new_log


@pytest.fixture
def installation(tmp_path):
    """An empty installation for one test, which may stop it or damage it."""
    installation = _installed(Installation, tmp_path / "project")
    yield installation
    installation.stop()


@pytest.fixture
def target():
    with Target() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    return _postgres()


@pytest.fixture(scope="session")
def mariadb():
    server = MariaDb()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def mysql():
    server = MySql()
    yield server
    server.remove()


@pytest.fixture(params=["mariadb", "mysql"])
def mysql_like(request):
    return made(request.param, request.getfixturevalue(request.param).new_database())


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "mysql"])
def db(request, tmp_path):
    if request.param == "sqlite":
        return made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    return made(request.param, request.getfixturevalue(request.param).new_database())


@pytest.fixture(scope="session")
def broker():
    server = RabbitMq() if os.environ.get("REACH_TEST_BROKER") == "rabbitmq" else Redis()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def chromium():
    return program("chromium")


@pytest.fixture
def page(chromium):
    from playwright.sync_api import expect, sync_playwright

    # Playwright runs an event loop on this thread, which Django would take for async code.
    with pytest.MonkeyPatch.context() as environment, sync_playwright() as playwright:
        environment.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
        )
        expect.set_options(timeout=45_000)  # four gateways may share two cores
        context = browser.new_context()
        context.set_default_timeout(60_000)
        yield context.new_page()
        browser.close()
