"""Named locks, for work that is not a call. A call takes none: it makes claims when it commits."""

from django.db import connection

from audit.sql import Statement, run


def hold(*names: str) -> None:
    """Until the transaction ends, and across machines. On SQLite a transaction is already the only writer."""
    for name in sorted(names) if connection.vendor == "postgresql" else ():
        run(Statement("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"reach:{name}"]))
