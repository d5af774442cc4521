"""Migrating takes many seconds, so tests get copies of a database that was migrated once."""

import atexit
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from harness.installation import Installation
from harness.programs import program

ROOT = Path(__file__).parents[2]


def _migrated(**variables):
    site = Installation(Path(tempfile.mkdtemp(prefix="reach-test-")), **variables)
    atexit.register(shutil.rmtree, site.folder)
    site.run("key", "list")
    return site


def _kept(suffix, make):
    """Test processes and later runs share the file, for as long as the migrations stay the same."""
    sources = [*ROOT.glob("[!.]*/migrations/*.py"), *ROOT.glob("reach_platform/*/migrations/*.py")]
    digest = hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted([*sources, ROOT / "requirements.txt"]))
    )
    folder = Path(tempfile.gettempdir()) / f"reach-blank-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    kept = folder / f"{digest.hexdigest()[:16]}.{suffix}"
    with Path(f"{kept}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            make(part := Path(f"{kept}.part"))
            part.rename(kept)
    return kept


@cache
def _postgres_template(postgres):
    def dump(path):
        url = _migrated(DATABASE_URL=postgres.new_database()).variables["DATABASE_URL"]
        subprocess.run([program("pg_dump"), "--format=custom", "--file", path, url], check=True)

    template = postgres.new_database()
    subprocess.run([program("pg_restore"), "--dbname", template, _kept("dump", dump)], check=True)
    return template


@cache
def _sqlite_template():
    return _kept("sqlite3", lambda path: shutil.copy(_migrated().folder / ".reach/reach.sqlite3", path))


def database_for(folder, postgres=None):
    """The variables that give `folder` an empty, migrated database."""
    if postgres:
        return {"DATABASE_URL": postgres.new_database(like=_postgres_template(postgres))}
    (folder / ".reach").mkdir(mode=0o700, parents=True)
    shutil.copy(_sqlite_template(), folder / ".reach/reach.sqlite3")
    return {}
