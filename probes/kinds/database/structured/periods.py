"""`by`: the hour, day, ISO week, month, quarter or year of a date, as the same text on every engine."""

from bisect import bisect_left
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from probes.kinds.base import invalid
from probes.kinds.database.structured.sources import Tables, bound
from probes.kinds.database.structured.terms import DATES, Term

_POSTGRES = {
    "hour": 'YYYY-MM-DD"T"HH24',
    "day": "YYYY-MM-DD",
    "week": 'IYYY-"W"IW',
    "month": "YYYY-MM",
    "quarter": 'YYYY-"Q"Q',
    "year": "YYYY",
}
_MYSQL = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%x-W%v", "month": "%Y-%m", "year": "%Y"}
_PYTHON = _MYSQL | {"week": "%G-W%V"}
_WEEK = 7 * 24 * 3600


def period_of(tables: Tables, term: Term, by: str, parameter: str) -> Term:
    dialect, zone, time = tables.dialect, tables.zone, term.sql
    if term.family not in DATES and not (dialect == "sqlite" and term.family in ("text", "other")):
        raise invalid(parameter, f"{parameter}: `by` needs a date or a time, and {term.name} is neither.")
    if dialect == "sqlite":
        sql = sa.func.reach_period(time, bound(by), bound(zone.key))
    elif dialect == "postgres":
        local = (
            sa.func.timezone(bound(zone.key), time) if term.family == "zoned" else sa.cast(time, sa.DateTime)
        )
        # It gives NULL for `infinity`.
        sql = sa.func.coalesce(sa.func.to_char(local, bound(_POSTGRES[by])), sa.cast(time, sa.Text))
    else:
        local = _mysql_local(time, zone) if term.family == "zoned" else time
        quarter = sa.func.concat(sa.func.year(local), "-Q", sa.func.quarter(local))
        sql = quarter if by == "quarter" else sa.func.date_format(local, bound(_MYSQL[by]))
    return Term(sa.type_coerce(sql, sa.types.NullType()), "text", term.name, term.may_be_null)


def _mysql_local(time: Any, zone: ZoneInfo) -> Any:
    """CONVERT_TZ gives NULL unless the server has time zone tables, which few have."""
    seconds, (changes, offsets) = sa.func.floor(sa.func.unix_timestamp(time)), _offsets(zone)
    offset = sa.func.elt(sa.func.interval(seconds, *changes), *offsets)
    start = sa.cast(bound("1970-01-01"), sa.DateTime)
    return sa.func.timestampadd(sa.text("SECOND"), seconds.op("+")(sa.cast(offset, sa.Integer)), start)


@lru_cache(maxsize=64)
def _offsets(zone: ZoneInfo) -> tuple[list[int], list[int]]:
    """From which second on each offset holds, over all that a TIMESTAMP can store."""

    def offset_at(second: int) -> int:
        return int((datetime.fromtimestamp(second, zone).utcoffset() or datetime.resolution).total_seconds())

    changes, offsets = [0], [offset_at(0)]
    for start in range(0, 2**32, _WEEK):
        if (later := offset_at(start + _WEEK)) != offsets[-1]:
            week = range(start, start + _WEEK + 1)
            changes.append(
                start + bisect_left(week, True, key=lambda second: offset_at(second) != offsets[-1])
            )
            offsets.append(later)
    return changes, offsets


def _period(text: str | None, by: str, zone: str) -> str | None:
    if text is None:
        return None
    time = datetime.fromisoformat(text)
    time = time.astimezone(ZoneInfo(zone)) if time.tzinfo else time
    return f"{time.year}-Q{(time.month + 2) // 3}" if by == "quarter" else time.strftime(_PYTHON[by])


def teach_sqlite(connection: Any) -> None:
    connection.create_function("reach_period", 3, _period, deterministic=True)
