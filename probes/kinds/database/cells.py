"""Values that a driver would refuse or spoil, in a form that JSON carries and the database takes back."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from decimal import Context, Decimal
from functools import cache
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.adapt import Loader, Transformer
from psycopg.pq import Format
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.range import RangeInfo
from pymysql.constants import FIELD_TYPE

from agent_reach import exact_json

if TYPE_CHECKING:
    from probes.kinds.database.sessions import Session

EXACT = Context(prec=1000)
Convert = Callable[[Any], Any]
_INTERVAL = re.compile(
    r"(?:(\S+) years? ?)?(?:(\S+) mons? ?)?(?:(\S+) days? ?)?(?:([-+]?)(\d+):(\d+):([\d.]+))?"
)
_TEXT_ARRAY = psycopg.postgres.types["text"].array_oid


def _duration(amounts: Sequence[Any]) -> str:
    """ISO 8601, from years, months, days, hours, minutes and seconds. One sign comes first, unless they differ."""
    numbers = [Decimal(amount or 0) for amount in amounts]
    is_negative = min(numbers) < 0 and max(numbers) <= 0
    parts = [
        f"{(-number if is_negative else number).normalize():f}{unit}" if number else ""
        for number, unit in zip(numbers, "YMDHMS", strict=True)
    ]
    date, time = "".join(parts[:3]), "".join(parts[3:])
    return "-" * is_negative + f"P{date}" + (f"T{time or '0S'}" if time or not date else "")


class _Text(Loader):
    def load(self, data: Any) -> Any:
        return bytes(data).decode()


class _Interval(Loader):
    def load(self, data: Any) -> str:
        if not (found := _INTERVAL.fullmatch(text := bytes(data).decode())):
            return text
        *days, sign, hours, minutes, seconds = found.groups()
        return _duration([*days, *(part and sign + part for part in (hours, minutes, seconds))])


def _or_text(usual: Any) -> type[Loader]:
    class OrText(Loader):
        """For `infinity`, 24:00, and years that Python does not have."""

        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._usual.load(data)
            except psycopg.DataError:
                return bytes(data).decode()

    return OrText


def teach_postgres(connection: Any, _: Any) -> None:
    adapters = connection.adapters
    for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        adapters.register_loader(name, _or_text(adapters.get_loader(adapters.types[name].oid, Format.TEXT)))
    adapters.register_loader("interval", _Interval)
    for kind in adapters.types:
        if isinstance(kind, RangeInfo | MultirangeInfo):
            adapters.register_loader(kind.oid, _Text)


def _for_postgres(session: "Session", codes: list[int]) -> dict[int, Convert]:
    """The driver takes an array of a type that it does not know, such as an enum, for text."""
    driver: Any = session.connection.connection.driver_connection
    if not (unknown := [code for code in codes if not driver.adapters.get_loader(code, Format.TEXT)]):
        return {}
    arrays = "SELECT oid FROM pg_catalog.pg_type WHERE typcategory = 'A' AND oid = ANY(CAST(%s AS oid[]))"
    loader = Transformer(driver).get_loader(_TEXT_ARRAY, Format.TEXT)
    found = session.connection.exec_driver_sql(arrays, (unknown,)).scalars()
    return dict.fromkeys(found, lambda text: loader.load(text.encode(driver.info.encoding)))


def _mysql_time(value: Any) -> Any:
    """A TIME is a time of day, or else a duration."""
    if not isinstance(value, timedelta):
        return value
    if timedelta(0) <= value < timedelta(days=1):
        return (datetime.min + value).time()
    seconds = Decimal(value // timedelta(microseconds=1)) / 10**6
    return _duration([0, 0, 0, seconds // 3600, seconds % 3600 // 60, seconds % 60])


def mysql_local_time(connection: Any, moment: datetime) -> Any:
    """MariaDB ignores the offset of a time that it is given."""
    return connection.exec_driver_sql(
        "SELECT FROM_UNIXTIME(%s)", (Decimal(f"{moment.timestamp():.6f}"),)
    ).scalar_one()


def _for_mysql(session: "Session") -> dict[int, Convert]:
    @cache
    def zone_at(local: datetime) -> timezone | None:
        """Only the server knows its zone, whose name may be just SYSTEM."""
        sql = "SELECT TIMESTAMPDIFF(SECOND, '1970-01-01', %s) - NULLIF(UNIX_TIMESTAMP(%s), 0)"
        offset = session.second_connection.exec_driver_sql(sql, (local, local)).scalar_one()
        return None if offset is None else timezone(timedelta(seconds=int(offset)))

    def zoned(value: Any) -> Any:
        if not isinstance(value, datetime):
            return value
        day = datetime.combine(value, datetime.min.time())
        is_steady = zone_at(day) is not None and zone_at(day) == zone_at(day + timedelta(days=1))
        return value.replace(tzinfo=zone_at(day if is_steady else value.replace(microsecond=0)))

    return {
        FIELD_TYPE.TIMESTAMP: zoned,
        FIELD_TYPE.TIME: _mysql_time,
        FIELD_TYPE.BIT: lambda bits: int.from_bytes(bits) if isinstance(bits, bytes) else bits,
        FIELD_TYPE.JSON: exact_json.loads,
    }


def with_converted(session: "Session", result: Any) -> Iterator[tuple[Sequence[Any], Sequence[Any]]]:
    """Each row as the driver gave it, and converted."""
    codes = [column[1] for column in getattr(getattr(result, "cursor", None), "description", None) or ()]
    dialect = session.config.dialect
    known = (
        {}
        if dialect == "sqlite"
        else _for_mysql(session)
        if dialect == "mysql"
        else _for_postgres(session, codes)
    )
    converters = {place: known[code] for place, code in enumerate(codes) if code in known}
    for row in result:
        converted = list(row)
        for place, convert in converters.items():
            converted[place] = None if row[place] is None else convert(row[place])
        yield row, converted
