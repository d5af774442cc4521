"""Tests get copies of a database that was made once, which is quicker than making each."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from harness.installation import Installation


@cache
def _template(postgres):
    variables = {"DATABASE_URL": postgres.new_database()} if postgres else {}
    site = Installation(Path(tempfile.mkdtemp(prefix="reach-test-")), **variables)
    atexit.register(shutil.rmtree, site.folder)
    site.run("key", "list")
    return site


def database_for(folder, postgres=None):
    """The variables that give `folder` an empty, migrated database."""
    template = _template(postgres)
    if postgres:
        return {"DATABASE_URL": postgres.new_database(like=template.variables["DATABASE_URL"])}
    (folder / ".reach").mkdir(mode=0o700, parents=True)
    shutil.copy(template.folder / ".reach/reach.sqlite3", folder / ".reach/reach.sqlite3")
    return {}
