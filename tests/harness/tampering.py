"""What someone with SQL access can do to the audit log."""

TABLES = ("event", "body", "checkpoint", "historicalsnapshot", "head")


def on_postgres(site):
    return "DATABASE_URL" in site.variables


def drop_triggers(site):
    for table in (f"audit_{name}" for name in TABLES[:-1]):
        names = (
            [f"{table}_append_only ON {table}"]
            if on_postgres(site)
            else [f"{table}_no_update", f"{table}_no_delete"]
        )
        site.sql(*(f"DROP TRIGGER {name}" for name in names))
