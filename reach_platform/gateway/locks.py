"""Named locks.

A shared commit takes its locks in alphabetical order: `call:`, `fact:`, then `probe:`. So must a transaction.
"""

from django.db import connection

from audit.sql.statements import Statement, run


def hold(*names: str) -> None:
    """Until the transaction ends, and across machines. On SQLite a transaction is already the only writer."""
    if connection.vendor == "postgresql" and names:
        run(Statement("SELECT 1", [], locks=names))
