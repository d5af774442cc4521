"""Migrating takes seconds, so each test process does it once and hands out copies."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from harness.installation import Installation


@cache
def _migrated(postgres):
    variables = {"DATABASE_URL": postgres.new_database()} if postgres else {}
    site = Installation(Path(tempfile.mkdtemp(prefix="reach-test-")), **variables)
    atexit.register(shutil.rmtree, site.folder)
    site.run("key", "list")
    return site


def database_for(folder, postgres=None):
    """The variables that give `folder` an empty, migrated database."""
    template = _migrated(postgres)
    if postgres:
        return {"DATABASE_URL": postgres.new_database(like=template.variables["DATABASE_URL"])}
    shutil.copytree(template.folder / ".reach", folder / ".reach", ignore=shutil.ignore_patterns("keys.json"))
    return {}
