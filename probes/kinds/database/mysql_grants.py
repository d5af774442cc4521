"""An account's privileges. MySQL hides triggers and foreign keys from those that lack them, without a word."""

import re

from probes.kinds.database.sessions import Session

_NAME = r"""\*|`(?:[^`]|``)+`|"(?:[^"]|"")+\""""
_LINE = re.compile(rf"(GRANT|REVOKE) (.+?) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ")


def has_privilege(session: Session, privilege: str, schema: str, table: str | None = None) -> bool:
    """On a table, or on all of a schema. From SHOW GRANTS, since information_schema leaves out what roles give."""
    on_server = on_table = False
    on_schema = list[bool]()
    for line in session.connection.exec_driver_sql("SHOW GRANTS").scalars().all():
        if not (grant := _LINE.match(line)):
            continue
        has_it = not {privilege, "ALL PRIVILEGES"}.isdisjoint(grant[2].split(", "))
        where, what = (name[1:-1].replace(name[0] * 2, name[0]) for name in grant.group(3, 4))
        if grant[1] == "REVOKE":  # from a grant on the whole server, which is listed first
            on_server &= not (has_it and where == schema)
        elif not where:
            on_server |= has_it
        elif what:
            on_table |= has_it and (where, what) == (schema, table)
        elif _is_like(schema, where):
            on_schema.append(has_it)
    # Of several patterns that match a schema, the server uses only one.
    return on_server or on_table or (bool(on_schema) and all(on_schema))


def _is_like(name: str, pattern: str) -> bool:
    wildcards = {"%": ".*", "_": "."}
    parts = re.findall(r"\\?.", pattern)
    return bool(re.fullmatch("".join(wildcards.get(part) or re.escape(part[-1]) for part in parts), name))
