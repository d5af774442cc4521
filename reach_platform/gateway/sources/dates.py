"""The days and times of day in a text. The patterns find phrases, and dateparser reads them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice

from dateutil.relativedelta import relativedelta

from reach_platform.gateway.sources.numbers import Rewrites, rewritten

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"(?<![\d.])\d{1,2}(?:st|nd|rd|th)?(?![\d:])", r"(?:,? (?:of )?\d{4}(?!\d))"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_UNITS = {
    **{"day": "days", "night": "days", "week": "weeks", "month": "months", "year": "years"},
    **{"天": "days", "晚": "days", "周": "weeks", "星期": "weeks", "月": "months", "年": "years"},
}
_UNIT = f"(?:{'|'.join(_UNITS)})"

CALENDAR = re.compile(
    r"(?<![\d.])(?P<y>\d{4})[-/.年](?P<m>\d{1,2})(?:[-/.月](?P<d>\d{1,2})[日号]?|月)(?!\d)"
    r"|(?<![\d.])(?P<a>\d{1,2})(?P<mark>[-/.])(?P<b>\d{1,2})(?P=mark)(?P<c>\d{4}|(?<=/)\d\d)(?!\d)"
    r"|(?<!\d)(?P<zm>\d{1,2})月(?P<zd>\d{1,2})(?!\d)[日号]?"
    rf"|(?P<words>\b{_MONTH} (?:the )?{_DAY}{_YEAR}?|{_DAY} (?:of )?{_MONTH}{_YEAR}?|\b{_MONTH}{_YEAR})"
)
CLOCK = re.compile(r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d)(?::[0-5]\d(?:\.\d+)?)?(?!\d)")
_RELATIVE = re.compile(
    r"\b(?:the )?day (?:after tomorrow|before yesterday)|\b(?:today|tomorrow|yesterday)\b"
    rf"|\b(?:last|next|this) (?:week|month|year)\b|\d{{1,3}} {_UNIT}s? ago|\bin \d{{1,3}} {_UNIT}s?"
    r"|[今明昨前后]天|[今明去]年|(?<![上下])[上下本这](?:个?月|周(?![1-7末]))|\d{1,3}(?:天|周|个月|年)[前后]"
)
_SAME_AS = {
    **{"tonight": "today", "now": "today", "this morning": "today", "this afternoon": "today"},
    **{"this evening": "today", "last night": "yesterday", "previous": "last", "coming": "next"},
    **{"今晚": "今天", "今日": "今天", "现在": "今天", "明晚": "明天", "明早": "明天", "昨晚": "昨天"},
    **{"个星期": "周", "星期": "周", "礼拜": "周", "周日": "周7", "周天": "周7"},
}
_REWORDED: Rewrites = {
    rf"(?<=\bin )a(?= {_UNIT})|\ba(?= {_UNIT} ago)": "1",
    r"\b(?:end|start|beginning) of (?:the )?(week|month|quarter|year)\b": r"this \1",
    r"\b(week|month|quarter|year)[ -](?:end|to[ -]date)\b": r"this \1 to date",
    r"\b(last|next|this|on|by) (mon|tue|wed|thu|fri|sat|sun)(?:s|rs?)?\b": lambda m: (
        f"{m[1]} {next(day for day in _WEEKDAYS if day.startswith(m[2]))}"
    ),
    rf"(?<=\d)-({_MONTH})-(?=\d{{4}})": r" \1 ",
    r"(?<![\d上下本这个])月[初底末]": "本月",
    r"(?<![\d今明去前后])年[初底末]": "今年",
    "大([前后])天": r"3天\1",
    "(?<=[天周月年])[之以](?=[前后])": "",
    "([明昨])日": r"\1天",
    "半个月": "15天",
    "半年(?=[前后内])": "6个月",
}
_TIME_REWORDED: Rewrites = {
    r"\bhalf past (\d\d?)\b": r"\1:30",
    r"\bquarter past (\d\d?)\b": r"\1:15",
    r"\bquarter to (1[0-2]|[1-9])\b": lambda m: f"{int(m[1]) - 1 or 12}:45",
    "点([13])刻": lambda m: f"点{15 * int(m[1])}",
    "[今明昨]晚": "晚上",
    "[今明]早": "早上",
    r"\bhalf an hour|半个?小时": "30 minutes",
    r"\ban hour": "1 hour",
}
_FROM_NOW = re.compile(
    r"(?P<in>\bin )?(?<![\d.])(?P<count>\d{1,3}(?:\.5)?) ?(?:(?P<hours>hours?|个?小时)|min(?:ute)?s?|分钟)"
    r"(?(in)|(?: from now|[之以]?后))"
)
_SPOKEN_TIME = re.compile(
    r"(?<!\d)(\d{1,2})(?:[:.](\d\d))?\s?(?:[ap]\.?m\b|o.clock|in the (?:morning|afternoon|evening)|at night)"
    r"|(?<!\d)(\d{1,2})[点时](半|\d\d?)?|\bat (?=(\d{1,2})(?![\d:]|\s?[ap]\.?m|\sin the))"
)
_MOST_PHRASES = 50


def _day(year: int | str, month: int | str, day: int | str) -> Iterator[date]:
    with suppress(ValueError):
        yield date(int(year), int(month), int(day))


@lru_cache(maxsize=1024)
def _parsed(phrase: str, today: date) -> tuple[date, str] | None:
    from dateparser import DateDataParser  # slow to load

    base = datetime.combine(today, time(12))
    found = DateDataParser(languages=["en", "zh"], settings={"RELATIVE_BASE": base}).get_date_data(phrase)
    return (found.date_obj.date(), found.period) if found.date_obj else None


def _edges(day: date, period: str) -> set[date]:
    """A period is given by its first day, and by its last or the one after."""
    if period not in ("week", "month", "quarter", "year") or not 1 < day.year < 9999:
        return {day}
    if period == "week":  # some begin it on Sunday, and some end it on Friday
        monday = day - timedelta(day.weekday())
        return {monday + timedelta(n) for n in (-1, 0, 4, 5, 6, 7)}
    months = {"month": 1, "quarter": 3, "year": 12}[period]
    first = date(day.year, (day.month - 1) // months * months + 1, 1)
    after = first + relativedelta(months=months)
    return {first, after - timedelta(1), after}


def readings(match: re.Match[str], today: date, years: set[int]) -> set[date]:
    """What a match of CALENDAR can mean. Without a year of its own, it is tried in each of `years`."""
    if match["y"]:
        days = _day(match["y"], match["m"], match["d"] or 1)
        return {edge for day in days for edge in _edges(day, "day" if match["d"] else "month")}
    if match["a"]:
        year = match["c"].rjust(3, "0").rjust(4, "2")
        return {*_day(year, match["a"], match["b"]), *_day(year, match["b"], match["a"])}
    if match["zm"]:
        return {day for year in years for day in _day(year, match["zm"], match["zd"])}
    dated = bool(re.search(r"\d{4}", match[0]))
    found = _parsed(match[0] if dated else f"{match[0]} 2000", today)  # a leap year
    if found is None:
        return set()
    return (
        _edges(*found) if dated else {d for year in years for d in _day(year, found[0].month, found[0].day)}
    )


def days_said(text: str, today: date) -> set[date]:
    """`text` is from `numbers.in_digits`."""
    for word, same in _SAME_AS.items():
        text = re.sub(rf"\b{word}\b" if word.isascii() else word, same, text)
    text = re.sub(
        r"[去今明]年(?=\d\d?月)|(?<![\d之以目提])[前后]年",
        lambda match: f"{today.year + '前去今明后'.index(match[0][0]) - 2}年",
        rewritten(text, _REWORDED),
    )
    days, named_years = (
        set[date](),
        {int(year) for year in re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", text)[:5]},
    )
    for phrase in _RELATIVE.findall(text)[:_MOST_PHRASES]:
        if found := _parsed(phrase, today):
            days |= {found[0]} if re.search(r"\d", phrase) else _edges(*found)
            days |= {today} if re.match("this|[本这今]", phrase) else set()
    years = {today.year - 1, today.year, today.year + 1} | named_years
    for match in islice(CALENDAR.finditer(text), _MOST_PHRASES):
        days |= readings(match, today, years)
    days |= (
        _partly_said(text, today, years, days) | _weekdays(text, today) | _periods(text, today, named_years)
    )
    return days | _stretches(text, today, days)


def _partly_said(text: str, today: date, years: set[int], days: set[date]) -> set[date]:
    """3/4, the 15th, and the end of March 4-8."""
    pairs = re.findall(r"(?<![\d/.])(\d{1,2})/(\d{1,2})(?![\d/])", text)[:_MOST_PHRASES]
    found = {day for a, b in pairs for year in years for day in (*_day(year, a, b), *_day(year, b, a))}
    rest = CALENDAR.sub("@", text)
    lone = r"(?<!\d)(\d\d?)(?:st|nd|rd|th|[日号])|@ ?(?:[-–~到至]|to|until|and) ?(\d\d?)(?![\d:])|(?<!\d)(\d\d?) ?(?:[-–]|to) ?@"
    months = {(day.year, day.month) for day in days or {today + relativedelta(months=n) for n in (-1, 0, 1)}}
    numbers = {"".join(groups) for groups in re.findall(lone, rest)}
    return found | {day for number in numbers for month in months for day in _day(*month, number)}


def _weekdays(text: str, today: date) -> set[date]:
    monday, found = today - timedelta(today.weekday()), set[date]()
    for which, name in re.findall(rf"\b(?:(last|next|this) )?({'|'.join(_WEEKDAYS)}|weekend)", text):
        for number in (5, 6) if name == "weekend" else (_WEEKDAYS.index(name),):
            # "Next Friday" is this week's to some speakers, and next week's to others.
            near = [monday + timedelta(number + 7 * week) for week in (-1, 0, 1)]
            found |= {
                d
                for d in near
                if {"last": d < today, "next": d > today}.get(which, abs((d - today).days) < 8)
            }
    for which, name in re.findall(r"(上上|下下|[上下本这]?)周([1-7末])", text):
        weeks = {"上上": [-2], "上": [-1], "下": [1], "下下": [2], "": [-1, 0, 1]}.get(which, [0])
        numbers = (5, 6) if name == "末" else (int(name) - 1,)
        found |= {monday + timedelta(number + 7 * week) for number in numbers for week in weeks}
    return found


def _periods(text: str, today: date, named_years: set[int]) -> set[date]:
    """Whole years, quarters and months."""
    rest, years = CALENDAR.sub("@", text), named_years or {today.year - 1, today.year, today.year + 1}
    whole = re.findall(r"(?<![\d.])((?:19|20)\d\d)(?![\d.])", rest)[:5]
    found = {edge for year in whole for edge in _edges(date(int(year), 1, 1), "year")}
    names = set(re.findall(rf"\b(?:in|for|of|during|since|from|to|until|last|next|this) ({_MONTH})", rest))
    months = {int(month) for month in re.findall(r"(?<!\d)(1[0-2]|[1-9])月", rest)}
    months |= {parsed[0].month for name in names if (parsed := _parsed(f"{name} 2000", today))}
    found |= {edge for month in months for year in years for edge in _edges(date(year, month, 1), "month")}
    for groups in set(re.findall(r"\bq([1-4])\b|([1-4])(?:\w\w quarter|季度)", rest)):
        found |= {e for year in years for e in _edges(date(year, 3 * int("".join(groups)), 1), "quarter")}
    for which in set(re.findall(r"(last|next|this|上|下|本|这)(?: quarter|个?季度)", rest)):
        shift = {"last": -3, "上": -3, "next": 3, "下": 3}.get(which, 0)
        found |= _edges(today + relativedelta(months=shift), "quarter")
    return found


def _stretches(text: str, today: date, days: set[date]) -> set[date]:
    """The past 7 days, or 3 nights from a day that was named. Either end may or may not be counted."""
    found = {today} if re.search(r"\bsince\b|\bso far\b|to date|以来|至今", text) else set()
    pattern = rf"(past|last|next|过去|最近|近|未来|接下来)? ?(?:(?<!\d)(\d{{1,3}})|\ba|(?<=past ))[ 个-]?({_UNIT})(?!\d)"
    for which, count, unit in re.findall(pattern, _RELATIVE.sub("@", CALENDAR.sub("@", text)))[:5]:
        span = relativedelta(**{_UNITS[unit]: int(count or 1)})
        starts = [today] if which else sorted(days)[:20]
        span = span if which in ("", "next", "未来", "接下来") else -span
        with suppress(ValueError, OverflowError):
            for start in starts:
                end = start + span
                found |= {start, end, end + timedelta(1 if end < start else -1)}
    return found


def months_said(text: str, today: date) -> set[tuple[int | None, int | None]]:
    """Years and months that were named without their numbers, for parameters that take one."""
    relative = [_parsed(phrase, today) for phrase in _RELATIVE.findall(text)[:_MOST_PHRASES]]
    named = [_parsed(f"{name} 2000", today) for name in set(re.findall(rf"\b{_MONTH}", text))]
    found: set[tuple[int | None, int | None]] = {(None, day.month) for day, _ in filter(None, named)}
    return found | {
        (day.year, None if period == "year" else day.month) for day, period in filter(None, relative)
    }


def moments_said(text: str, now: datetime) -> set[datetime]:
    """In 2 hours, counted from any of the last five minutes, since the words came before the call."""
    found = islice(_FROM_NOW.finditer(rewritten(text, _TIME_REWORDED)), _MOST_PHRASES)
    spans = [float(match["count"]) * (60 if match["hours"] else 1) for match in found]
    return {now + timedelta(minutes=span - late) for span in spans for late in range(6)}


def times_said(text: str) -> set[tuple[int, int]]:
    text = rewritten(text, _TIME_REWORDED)
    found = {(0, 0), (23, 59)} | ({(12, 0)} if re.search("noon|midday|中午", text) else set())
    for match in (*CLOCK.finditer(text), *_SPOKEN_TIME.finditer(text)):
        hour, minute, *_ = [*filter(None, match.groups()), "0"]
        before, after = (
            text[max(match.start() - 2, 0) : match.start()],
            text[match.start() : match.end() + 22],
        )
        half = re.match(r"[\d:. ]+(?:([ap])\.?m\b|in the (morning|afternoon|evening))", after)
        late = (half and (half[1] or half[2]) not in ("a", "morning")) or before in ("下午", "晚上", "傍晚")
        early = (half and not late) or before in ("上午", "早上", "凌晨")
        given = int(hour)
        unclear = 0 < given < 12 and not hour.startswith("0")
        hours = [given % 12 + 12] if late else [given % 12] if early else [given, given + 12 * unclear]
        found |= {(each, 30 if minute == "半" else int(minute)) for each in hours}
    return found
