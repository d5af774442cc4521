from django.db import connection

from audit.sql.statements import Statement, run


def hold(*names: str) -> None:
    """Until the transaction ends, and across machines. On SQLite a transaction is already the only writer."""
    if connection.vendor == "postgresql" and names:
        for name in sorted(names):
            run(Statement("SELECT 1", [], lock=name))
