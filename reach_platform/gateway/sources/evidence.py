"""What is known, and which of a call's values it does not account for."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from agent_reach import binary
from reach_platform.gateway.sources import dates, numbers

_LIST_MARK = re.compile(r"^\s*\d{1,2}[.)、] ", re.M)
_OFFSET = re.compile(r"(?<=:\d\d)(?:\.\d+)?(?:z|[+-]\d\d:?\d\d)\b")
# A hash or a UUID holds no amounts.
_CODE = re.compile(r"\b(?=[a-z\d-]{16})(?=[\d-]{0,64}[a-z])[a-z\d-]+")
_STATED_DEFAULT = re.compile(r"(?:defaults?(?: value)?(?: is| to|:)|默认值?[为是:]?) ?['\"]?([-\w.:/]*\w)")
_IDENTIFIER = re.compile(r"(?:(.+)[ .])?(?:id|no|number|code|sku)")
_MOST_TEXT = 2_000_000


def _leaves(value: Any) -> Iterator[Any]:
    if binary.is_encoded(value):
        return
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


@dataclass
class Evidence:
    now: datetime  # in the user's time zone
    numbers: set[Decimal] = field(default_factory=set)
    days: set[date] = field(default_factory=set)
    times: set[tuple[int, int]] = field(default_factory=lambda: {(0, 0), (23, 59)})
    months: set[tuple[int | None, int | None]] = field(default_factory=set)
    text: str = ""
    in_digits: str = ""
    heard: Counter[Decimal] = field(default_factory=Counter)

    def hear(self, words: str) -> "Evidence":
        """What a person said or wrote."""
        text = numbers.in_digits(words)
        self.numbers |= numbers.heard(words)
        self.in_digits += f"\n{text}"
        self.heard.update(
            value for value, _ in numbers.written(dates.CLOCK.sub(" ", dates.CALENDAR.sub(" ", text)))
        )
        self.days |= dates.days_said(text, self.now.date())
        self.months |= dates.months_said(text, self.now.date())
        self.times |= dates.times_said(text)
        for moment in dates.moments_said(text, self.now):
            self.days.add(moment.date())
            self.times.add((moment.hour, moment.minute))
        self.text += f"\n{numbers.plain(words)}"
        return self

    def see(self, data: Any) -> "Evidence":
        """What a program wrote, which is taken literally."""
        texts = []
        for leaf in _leaves(data):
            if isinstance(leaf, str):
                texts.append(leaf)
            else:
                self.numbers.add(Decimal(str(leaf)))
        text = numbers.plain("\n".join(texts)[: max(_MOST_TEXT - len(self.text), 0)])
        for match in dates.CALENDAR.finditer(text):
            self.days |= set() if match["words"] else self._readings(match)
        self.times |= {(int(hour), int(minute)) for hour, minute in dates.CLOCK.findall(text)}
        rest = dates.CLOCK.sub(" ", dates.CALENDAR.sub(" ", _OFFSET.sub("", _CODE.sub(" ", text))))
        self.numbers |= {value for value, _ in numbers.written(rest)}
        self.text += f"\n{text}"
        return self

    def _readings(self, match: re.Match[str]) -> set[date]:
        return dates.readings(match, self.now.date(), {self.now.year + shift for shift in (-1, 0, 1)})

    def unexplained(self, values: list["Value"]) -> list["Value"]:
        left = [value for value in values if not self.accounts_for(value.value, value.label)]
        return left or self._doubled(values)

    def misused(self, values: list["Value"]) -> list["Value"]:
        """An order's number that is also given as its amount. No result or memory excuses that."""
        bare = [value for value in values if re.fullmatch(r"\d{1,30}(?:\.0+)?", str(value.value))]
        found: dict[Value, None] = {}
        for name in [value for value in bare if value.identifies is not None][:20]:
            number = Decimal(str(name.value))
            twins = [v for v in bare if v.identifies is None and Decimal(str(v.value)) == number]
            if twins and (heard := self.heard[number]):
                mark = rf"(?:{re.escape(name.identifies or 'id')}|number|#|单|号)\W{{0,3}}{int(number)}(?!\d)"
                if (named := len(re.findall(mark, self.in_digits))) >= heard:
                    found |= dict.fromkeys(twins)
                elif heard == 1 and not named:
                    found |= dict.fromkeys([name, *twins])
        return list(found)

    def _doubled(self, values: list["Value"]) -> list["Value"]:
        """A number that is used more often than it was said, while another that was said is not used."""
        given = {value: Decimal(str(value.value)) for value in values if not isinstance(value.value, str)}
        # 5% is 0.05.
        uses = Counter(number if number in self.heard else number.scaleb(2) for number in given.values())
        in_texts = Evidence(self.now).see([value.value for value in values]).numbers
        spare = self.heard.keys() - in_texts - uses.keys()
        return [value for value, number in given.items() if spare and 0 < self.heard[number] < uses[number]]

    def accounts_for(self, value: Any, label: str = "") -> bool:
        """`label` is the parameter's name and description, which may state its unit."""
        if not isinstance(value, str):
            return self._has_number(Decimal(str(value)), label)
        text = numbers.plain(value).strip()
        if not re.search(r"\d", text):
            return True
        return self._has_parts(text, label) or self._has_parts(self._local(value), label) or self.quotes(text)

    def quotes(self, text: str) -> bool:
        """A bare number is never a quotation: it could be part of a date, or lack its 万."""
        bare = re.fullmatch(r"[-\d.,]{1,7}", text)
        return not bare and bool(
            re.search(rf"(?<!\d){re.escape(text[:2000])}(?!\d)", self.text) and text in self.text
        )

    def _local(self, value: str) -> str:
        with suppress(ValueError, OverflowError):
            if (moment := datetime.fromisoformat(value)).tzinfo:
                return f"{moment.astimezone(self.now.tzinfo):%Y-%m-%d %H:%M}"
        return numbers.plain(value)

    def _has_number(self, value: Decimal, label: str) -> bool:
        if not self.numbers.isdisjoint(numbers.readings(value, label)):
            return True
        years, months = bool(re.search("year|年份", label)), bool(re.search("month|月份", label))
        return any((years and value == year) or (months and value == month) for year, month in self.months)

    def _has_parts(self, text: str, label: str) -> bool:
        if compact := re.fullmatch(r"(\d{4})-(\d\d)|((?:19|20)\d\d)(\d\d)(\d\d)", text):
            year, month, day, *_ = [*filter(None, compact.groups()), "1"]
            if any((d.year, d.month, d.day) == (int(year), int(month), int(day)) for d in self.days):
                return True
        text = _OFFSET.sub("", _LIST_MARK.sub("", text))
        if any(self.days.isdisjoint(self._readings(match)) for match in dates.CALENDAR.finditer(text)):
            return False
        text = dates.CALENDAR.sub(" ", text)
        for match in dates.CLOCK.finditer(text):
            hour, late = int(match[1]), re.match(r"\s?pm", text[match.end() : match.end() + 3])
            if (hour % 12 + 12 if late else hour, int(match[2])) not in self.times:
                return False
        return all(self._has_number(value, label) for value, _ in numbers.written(dates.CLOCK.sub(" ", text)))


@dataclass(frozen=True, eq=False)
class Value:
    """One number or text within a parameter."""

    param: str
    value: Any
    label: str

    @property
    def identifies(self) -> str | None:
        """For `order_id`, "order". None if the parameter is no identifier."""
        match = _IDENTIFIER.fullmatch(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", self.param).casefold())
        return match and (match[1] or "")


def values_to_ground(schema: dict[str, Any], params: dict[str, Any]) -> list[Value]:
    """Those that hold a number or a date, and that the schema itself does not supply."""
    return [
        Value(name, leaf, label)
        for name, value in params.items()
        for leaf, label in _walk(value, _child(schema, name), schema, name.replace("_", " "))
    ]


def _child(schema: dict[str, Any], name: str) -> Any:
    return schema.get("properties", {}).get(name, {})


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    shared = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2])
    return shared | schema if isinstance(shared, dict) else schema


def _walk(value: Any, given: Any, root: dict[str, Any], label: str) -> Iterator[tuple[Any, str]]:
    if binary.is_encoded(value):  # the digits in Base64 are no numbers
        return
    schema = _resolved(given, root)
    description = numbers.plain(str(schema.get("description", "")))
    supplied = [schema[key] for key in ("default", "const") if key in schema]
    supplied += [choice for choice in schema.get("enum", ()) if isinstance(choice, str)]
    if value in supplied or str(value).casefold() in _STATED_DEFAULT.findall(description):
        return
    label = f"{label} {description}"
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _walk(item, _child(schema, name), root, name.replace("_", " "))
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, schema.get("items"), root, label)
    elif value is not None and not isinstance(value, bool) and re.search(r"\d", str(value)):
        yield value, label
