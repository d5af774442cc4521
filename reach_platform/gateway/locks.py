from django.db import connection


def hold(*names: str) -> None:
    """Until the transaction ends, and across machines. On SQLite a transaction is already the only writer."""
    if connection.vendor == "postgresql" and names:
        with connection.cursor() as cursor:
            for name in sorted(names):
                cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"reach:{name}"])
