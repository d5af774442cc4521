"""`ID_update`, `ID_insert` and `ID_delete`: all their rows or none, and only as they were last seen."""

import hashlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.util import memoized_property

from agent_reach import ProbeError, binary, exact_json
from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.database import cells
from probes.kinds.database.affected import note_row_keys
from probes.kinds.database.binding import bind
from probes.kinds.database.describing import describe
from probes.kinds.database.restoring import Restorer
from probes.kinds.database.sessions import MASK
from probes.kinds.database.structured.asked import MOST_ROWS, Change
from probes.kinds.database.structured.conditions import Conditions
from probes.kinds.database.structured.scope import Scope, refuse_secret
from probes.kinds.database.structured.sources import Tables
from probes.kinds.database.structured.terms import NUMBERS, typed
from probes.kinds.database.tables import Row, batches
from probes.kinds.database.undo import Recorder, Written
from probes.kinds.database.writes import require_rows
from probes.kinds.undo import Blocker, CannotUndo, hand_over
from probes.kinds.values import bytes_of, plain
from probes.sandbox import progress

_DEFAULT = "(default)"
Found = list[tuple[Row, Row]]  # each row's exact key, and its values


class StructuredWrite:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._session, self._verb = tables, tables.session, tables.action.operation or ""
        self._asked = asked = Change.of(self._verb, tables.request.params)
        self._source = source = tables.find(asked.table, "table")
        if not self._session.config.may_write(*source.place):
            raise out_of_bounds(f"{source.name} is not writable.")
        try:
            self._table = describe(self._session, *source.place)
        except CannotUndo:
            raise out_of_bounds(
                f"{source.name} has no primary key, or is not an ordinary table, so it cannot be changed this way."
            ) from None
        self._scope = Scope(source, rows=source.table)
        self._parameter = "rows" if asked.rows else "set"
        self._given = [self._by_column(row) for row in asked.rows or [asked.set]]
        self._assigned = {name for row in self._given for name in self._changed_in(row)}
        self._written = Written(source.place[0], source.place[1], self._verb, self._assigned)

    def _by_column(self, given: Row) -> Row:
        parameter, key = self._parameter, self._table.key
        row = {self._scope.find(name, parameter)[1]: value for name, value in given.items()}
        if len(row) < len(given):
            raise invalid(parameter, f"{parameter}: a column is given twice.")
        if self._is_by_key:
            for name in key:
                refuse_secret((self._source, name), parameter)
            if any(row.get(name) is None for name in key) or len(row) == len(key):
                raise invalid(
                    parameter, f"rows: each needs its primary key ({', '.join(key)}) and a new value."
                )
        elif self._verb == "insert" and not row:
            raise invalid(parameter, "rows: each needs at least one value.")
        return row

    @property
    def _is_by_key(self) -> bool:
        return self._verb == "update" and bool(self._asked.rows)

    def _changed_in(self, row: Row) -> list[str]:
        source, parameter = self._source, self._parameter
        names = [name for name in row if not (self._is_by_key and name in self._table.key)]
        for name in names:
            if not self._session.config.may_write(*source.place, name):
                allowed = [
                    one for one in source.columns if self._session.config.may_write(*source.place, one)
                ]
                raise out_of_bounds(
                    f"{name} is not writable. In {source.name}, these are: {', '.join(allowed)}."
                )
            if source.columns[name].get("computed") or (self._verb == "update" and name in self._table.key):
                raise invalid(parameter, f"{parameter}: {name} is a key or is computed, so it cannot be set.")
        return names

    @memoized_property
    def _values(self) -> list[Row]:
        """`_given`, for the driver."""
        return [{name: self._value(name, value) for name, value in row.items()} for row in self._given]

    def _value(self, name: str, value: Any) -> Any:
        """Refuses what the column would round or cut, since that is not what was approved."""
        column, parameter = self._source.columns[name], self._parameter
        kind, term = column["type"], self._scope.term_of((self._source, name))
        if value is None:
            if not column["nullable"] and name not in self._table.key:
                raise invalid(parameter, f"{parameter}: {name} cannot be null.")
            return None
        if isinstance(kind, sa.JSON):
            return exact_json.dumps(value)
        if binary.is_encoded(value):
            return bytes_of(parameter, value)
        if isinstance(value, dict | list):
            return (
                value if isinstance(kind, sa.ARRAY) and isinstance(value, list) else exact_json.dumps(value)
            )
        stored = typed(self._tables, term, value, parameter)
        places = (
            0
            if term.family == "integer"
            else getattr(kind, "scale", None)
            if term.family in NUMBERS
            else None
        )
        if places is not None and not isinstance(value, bool) and (number := Decimal(str(value).strip())):
            exponent = number.normalize(cells.EXACT).as_tuple().exponent
            if not isinstance(exponent, int) or -exponent > places:
                raise invalid(
                    parameter, f"{parameter}: {name} holds {places} decimal places. Round the value."
                )
        if term.family == "text" and len(stored) > (getattr(kind, "length", None) or len(stored)):
            raise invalid(parameter, f"{parameter}: {name} holds at most {kind.length} characters.")
        return stored

    def _found(self, result: Any) -> Found:
        table, names = self._table, list(self._source.columns)
        width = table.width(table.key)
        found = [
            (table.row_from(table.key, exact[:width]), dict(zip(names, map(plain, row[width:]), strict=True)))
            for exact, row in cells.with_converted(self._session, result)
        ]
        if any(None in key.values() for key, _ in found):
            raise out_of_bounds("A row has no value in its primary key, so it cannot be changed this way.")
        return found

    def _meeting_where(self, *, lock: bool) -> Found:
        table, source = self._table, self._source
        keys: list[Any] = [sa.literal_column(part) for part in table.exact_parts(table.key)]
        query = sa.select(*(key.label(f"reach_{n}") for n, key in enumerate(keys)), *source.table.c)
        query = query.where(*source.filters, *Conditions(self._scope, "where")(self._asked.where))
        query = query.order_by(*(source.table.c[name] for name in table.key)).limit(MOST_ROWS + 1)
        found = self._found(self._session.connection.execute(query.with_for_update() if lock else query))
        if len(found) > MOST_ROWS:
            raise out_of_bounds(
                f"This would change more than {MOST_ROWS} rows, so nothing is changed. Narrow it."
            )
        return found

    def _with_keys(self, keys: Sequence[Row], *, lock: bool = False) -> Found:
        """In their order. One that is absent, or outside the row filter, is left out."""
        table, session, found = self._table, self._session, Found()
        tests, values = bind(
            self._source.filter_text or "1 = 1", session.config.dialect, self._tables.caller, for_driver=False
        )
        columns = ", ".join(map(table.quoted, self._source.columns))
        for batch in batches(keys):
            each = [table.matching(table.key, [table.key_of(key)]) for key in batch]
            order = " ".join(f"WHEN {test} THEN {place}" for place, (test, _) in enumerate(each))
            sql = f"SELECT {table.exact(table.key)}, {columns} FROM {table.sql} "
            sql += f"WHERE ({' OR '.join(test for test, _ in each)}) AND {tests} ORDER BY CASE {order} END"
            given = [value for _, some in each for value in some]
            found += self._found(table.run(sql + table.lock_clause(lock), [*given, *values, *given]))
        return found

    def _matching(self, *, lock: bool = False) -> Found:
        values = self._values  # so that a bad one is refused before anyone is asked
        if self._verb == "insert":
            return []
        found = self._with_keys(values, lock=lock) if self._is_by_key else self._meeting_where(lock=lock)
        if len({repr(key) for key, _ in found}) < len(found) or (
            self._is_by_key and len({repr(self._table.key_of(row)) for row in values}) < len(values)
        ):
            raise invalid("rows", "rows: one primary key is there twice.")
        return found

    def _require_all(self, found: Found, *, lock: bool) -> None:
        if self._verb != "insert":
            require_rows(len(found), len(self._asked.rows) or 1)
        table = self._table
        if (cascading := table.cascading(self._verb, self._assigned)) and table.is_referred_to(
            [row for row in table.read([key for key, _ in found], lock=False) if row], cascading, lock=lock
        ):
            raise out_of_bounds(
                "A cascade would change other rows too, which nobody has seen. Change those first."
            )

    def _state(self, rows: list[Row], columns: Sequence[str] = ()) -> dict[str, Any]:
        """Masked columns come back whole, so that the gateway can see them change. It hides them before storing."""
        masks = self._session.protection.inherited_masks(*self._source.place)
        shown = [
            {name: MASK if name.casefold() in masks else one for name, one in row.items()} for row in rows
        ]
        return {"columns": list(columns or self._source.columns), "rows": shown, "truncated": False}

    def observe(self, earlier: Any) -> dict[str, Any]:
        note, response = self._tables.request.note or {}, progress.current.get().response
        if earlier is not None and "keys" in note:
            return self._state([row for _, row in self._with_keys(note["keys"])])
        found = self._matching()
        response["note"] = {"digest": _digest(found)}
        response["facts"] = {"rows_affected": len(self._given if self._verb == "insert" else found)}
        return note_row_keys(self._state([row for _, row in found]), self._table.key)

    def preview(self) -> dict[str, Any]:
        self._require_all(found := self._matching(), lock=False)
        rows = [row for _, row in found]
        if self._verb == "insert":
            names = [name for name in self._source.columns if name in self._assigned]
            added = [dict.fromkeys(names, _DEFAULT) | row for row in self._given]
            return {"state": self._state([]), "after": self._state(added, names)}
        changed = [
            row | {name: given[name] for name in given.keys() & self._assigned}
            for row, given in zip(rows, self._for_each(self._given, found), strict=True)
        ]
        return {"state": self._state(rows), "after": self._state(changed if self._verb == "update" else [])}

    def _for_each(self, given: list[Row], found: Found) -> list[Row]:
        return given if self._asked.rows else given * len(found)

    def _recorder(self, found: Found, *, lock: bool) -> Recorder:
        keys = [key for key, _ in found]
        return Recorder(
            self._session,
            self._written,
            lambda table: [*filter(None, table.read(keys, lock=lock))],
            lock=lock,
        )

    def undo_blocker(self) -> Blocker | None:
        return self._recorder(self._matching(), lock=False).blocker

    def restorer(self, record: dict[str, Any]) -> Restorer:
        return Restorer(self._session, record, self._written, self._tables.caller, self._source.filter_text)

    def run(self) -> dict[str, Any]:
        request, found = self._tables.request, self._matching(lock=True)
        if request.note and request.note["digest"] != _digest(found):
            message = "These rows changed a moment ago, so nothing was changed. Read them, and ask again."
            raise ProbeError(message, code="changed_since", callers_fault=True)
        self._require_all(found, lock=True)
        recorder = self._recorder(found, lock=True) if request.keep_undo else None
        keys = [*map(self._insert, self._values)] if self._verb == "insert" else self._change(found)
        after = [] if self._verb == "delete" else self._with_keys(keys)
        if self._verb != "delete" and len(after) < len(keys):
            raise out_of_bounds("This would leave a row outside the user's own, so nothing is changed.")
        keys = [key for key, _ in after] or keys
        if recorder:
            hand_over(recorder.record(len(keys), inserted=keys if self._verb == "insert" else []))
        progress.current.get().response["note"] = {"keys": keys}
        if self._verb != "insert":
            return {"rows_affected": len(keys)}
        names, masked = self._table.key, self._source.masked
        rows = [
            {name: MASK if name.casefold() in masked else row[name] for name in names} for _, row in after
        ]
        return {"rows_affected": len(keys), "columns": names, "rows": rows}

    def _change(self, found: Found) -> list[Row]:
        table, keys = self._table, [key for key, _ in found]
        parts = [[key] for key in keys] if self._is_by_key else batches(keys)
        for some, row in zip(parts, self._for_each(self._values, found), strict=False):
            condition, values = table.matching(table.key, [*map(table.key_of, some)])
            new = {name: value for name, value in row.items() if name in self._assigned}
            sets = ", ".join(f"{table.quoted(name)} = \0" for name in new)
            start = f"UPDATE {table.sql} SET {sets}" if new else f"DELETE FROM {table.sql}"
            # A trigger or a policy may skip a row.
            require_rows(
                table.run(f"{start} WHERE {condition}", [*new.values(), *values]).rowcount, len(some)
            )
        return keys

    def _insert(self, row: Row) -> Row:
        """Gives its key."""
        table, places = self._table, ", ".join("\0" * len(row))
        sql = f"INSERT INTO {table.sql} ({', '.join(map(table.quoted, row))}) VALUES ({places})"
        missing = [name for name in table.key if row.get(name) is None]
        if missing and table.returns_inserted:
            return table.row_from(
                table.key, table.run(f"{sql} RETURNING {table.exact(table.key)}", row.values()).one()
            )
        if any(self._source.columns[name].get("autoincrement") is not True for name in missing) or (
            missing and table.dialect != "mysql"
        ):
            raise invalid(
                "rows", f"rows: give {', '.join(missing)}, since this database cannot say what it chose."
            )
        result = table.run(sql, row.values())
        return {name: result.lastrowid if name in missing else row[name] for name in table.key}


def _digest(found: Found) -> str:
    return hashlib.sha256(exact_json.dumps([row for _, row in found]).encode()).hexdigest()
