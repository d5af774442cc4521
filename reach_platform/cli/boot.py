"""Setting Django up for a command, and bringing the database up to date."""

import atexit
import fcntl
import getpass
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from reach_platform.home import Home, UserError

if TYPE_CHECKING:
    from audit.actors import Actor

_MIGRATION_LOCK = 0x52454144


def set_up() -> None:
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_platform.settings"
    django.setup()


def check_connection() -> None:
    """The pool would wait for a database that is down, and then not say why."""
    from django.db import connection

    if connection.vendor == "postgresql":
        connection.check_connection()  # type: ignore[attr-defined]


def boot(*, create: bool = False, any_keys: bool = False) -> Home:
    """Without `create`, a folder that is no project is refused rather than given an empty database.

    `any_keys` is for commands that only read the log, or that mend the keys.
    """
    home = Home.current()
    named = any(map(home.variables().get, ("REACH_HOME", "DATABASE_URL")))
    if not (create or named or home.manifest.exists() or home.state.exists()):
        raise UserError(
            f"{home.root} is not a project folder. Go to one, set REACH_HOME, or run `reach init`."
        )
    set_up()
    from django.db import connection

    from reach_platform.cli import key_check

    if connection.vendor == "sqlite":
        atexit.register(connection.close)  # which moves the write-ahead log into the database's own file
    check_connection()
    # PostgreSQL's lock belongs to a session, which a pooler does not keep, so it is taken only when needed.
    if connection.vendor != "postgresql" or _is_behind():
        with _alone(home):
            _migrate()
    if fault := not any_keys and key_check.mismatch():
        raise UserError(f"{fault} Add it there. If it is lost for good, run `reach reseal --lost-keys`.")
    return home


@contextmanager
def _alone(home: Home) -> Iterator[None]:
    from django.db import connection

    if connection.vendor != "postgresql":
        with (home.make_state() / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    connection.cursor().execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    try:
        yield
    finally:
        connection.cursor().execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])


def _is_behind() -> bool:
    from django.contrib.auth.models import Permission

    from reach_platform.cli import schema

    # Permissions come last, so their absence shows a first migration that was interrupted.
    return schema.lacks_migrations() or not Permission.objects.filter(codename="use_agent").exists()


def _migrate() -> None:
    from django.core.management import call_command

    from reach_platform.cli import schema

    if _is_behind():  # another process may have done it meanwhile
        if schema.is_empty():
            schema.create()
        elif sys.stderr.isatty():
            print("Upgrading the database. This can take half a minute.", file=sys.stderr)
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def operator() -> "Actor":
    from audit.actors import Actor

    try:
        return Actor(f"cli:{getpass.getuser()}")
    except (KeyError, OSError):  # a container's user may have no name
        return Actor(f"cli:{os.getuid()}")
