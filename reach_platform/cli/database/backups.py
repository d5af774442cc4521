"""A backup is a folder: `database`, and `about.json`, which is written last."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection
from psycopg.conninfo import make_conninfo

from audit.chain import record
from audit.heads import sign_head
from audit.models import Event, Kind
from audit.signing import is_signed, sign
from probes import vault
from reach_platform.accounts.models import User
from reach_platform.cli import schema
from reach_platform.cli.boot import boot
from reach_platform.cli.database.sqlite_to_postgresql import copy_to_postgresql
from reach_platform.cli.key_check import not_among_keys
from reach_platform.home import UserError

FORMAT = 1


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _run_postgresql(program: str, *arguments: str) -> None:
    if not shutil.which(program):
        raise UserError(f"{program} is not installed. It comes with PostgreSQL's client programs.")
    options = {k: v for k, v in connection.get_connection_params().items() if isinstance(v, str | int)}
    options.pop("prepare_threshold", None)
    password = {"PGPASSWORD": str(options.pop("password"))} if "password" in options else {}  # not in `ps`
    command = [program, "--no-password", "--dbname", make_conninfo("", **options), *arguments]
    done = subprocess.run(command, env=os.environ | password, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stderr.strip())


def _copy_sqlite(source: Path, copy: Path) -> None:
    with closing(sqlite3.connect(source, timeout=20)) as old, closing(sqlite3.connect(copy)) as new:
        old.backup(new)


def make(folder: Path, *, actor: str) -> int:
    folder.mkdir(mode=0o700, parents=True)
    database = folder.resolve() / "database"
    try:
        event = record(Kind.EXPORTED, {"object": "a backup of the database"}, actor=actor)
        sign_head()
        if connection.vendor == "postgresql":
            _run_postgresql("pg_dump", "--format=custom", f"--file={database}")
        else:
            _copy_sqlite(Path(connection.settings_dict["NAME"]), database)
    except BaseException:
        shutil.rmtree(folder)
        raise
    digest = _sha256(database)
    about = {"format": FORMAT, "vendor": connection.vendor, "at": event.at.isoformat(), "sha256": digest}
    proofs = {"signature": sign("backup", digest), "sealed": vault.seal({"sha256": digest})}
    (folder / "about.json").write_text(json.dumps(about | proofs, indent=2))
    return event.seq


def _is_used() -> bool:
    """Almost any command migrates a database, so our tables alone do not count."""
    tables = connection.introspection.table_names()
    return any(
        model._meta.db_table not in tables or model.objects.exists() for model in (Event, User) if tables
    )


def _fault(folder: Path) -> str | None:
    try:
        about = json.loads((folder / "about.json").read_bytes())
    except (OSError, ValueError):
        return "it is not a finished backup"
    faults = {
        "a later release made it": lambda: about["format"] > FORMAT,
        "it is of PostgreSQL, so DATABASE_URL must name such a database": lambda: (
            about["vendor"] not in ("sqlite", connection.vendor)
        ),
        "its database file is damaged": lambda: _sha256(folder / "database") != about["sha256"],
        f"its secret key {not_among_keys('REACH_SECRET_KEY')}": lambda: (
            not is_signed("backup", about["sha256"], about["signature"])
        ),
        f"its encryption key {not_among_keys('REACH_ENCRYPTION_KEYS')}": lambda: (
            not vault.unseal(about["sealed"])
        ),
        "this database is not empty": _is_used,
    }
    return next((fault for fault, holds in faults.items() if holds()), None)


def load(folder: Path) -> None:
    settings.REACH_HOME.make_state()
    if fault := _fault(folder):
        raise UserError(f"{folder} was not restored: {fault}.")
    settings.REACH_HOME.restoring.touch()
    database = folder.resolve() / "database"
    if connection.vendor == "sqlite":
        connection.close()
        _copy_sqlite(database, Path(connection.settings_dict["NAME"]))
    elif json.loads((folder / "about.json").read_bytes())["vendor"] == "sqlite":
        boot()
        copy_to_postgresql(database)
    else:
        schema.drop()
        options = ["--single-transaction", "--clean", "--if-exists", "--no-owner", "--no-privileges"]
        _run_postgresql("pg_restore", *options, str(database))
