"""Amounts as people type them, and as they stand in a call's parameters."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _

_CURRENCY = r"(?:[A-Z]{0,3}[$¢£¥€₩₹₽₫฿₺₪]|[A-Z]{3}|人民币)"
_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_GROUPED = r"[-+]?[1-9]\d{0,2}([, '’_])\d{3}(?:\1\d{3})*(?:\.\d+)?"
# One number, with a currency before it or one word after it. `12 Main Street` and dates are no amounts.
_AMOUNT = re.compile(
    rf"(-?{_CURRENCY})?\s*({_PLAIN}|[-+]?\d[\d,.'’_ ]*\d)\s*([^\W\d_]{{1,12}}(?: ?[A-Z]{{3}})?|[%$£¥€])?"
)


def read_number(typed: str) -> Decimal:
    """Raises ValueError, with advice, for a spelling that could mean two amounts."""
    text = unicodedata.normalize("NFKC", typed).strip()
    text = re.sub(rf"^{_CURRENCY}\s*|\s*(?:{_CURRENCY}|[元圆块])$", "", text)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        readings = {"typed": text, "whole": text.replace(".", ""), "fraction": f"{text}0"}
        raise ValueError(_("%(typed)s could mean two amounts. Write %(whole)s or %(fraction)s.") % readings)
    if grouped := re.fullmatch(_GROUPED, text):
        return Decimal(text.replace(grouped[1], ""))
    if re.fullmatch(_PLAIN, text):
        return Decimal(text)
    raise ValueError(_("Give a number such as 1200.5, with a point before any decimals."))


@dataclass(frozen=True)
class Amount:
    unit: str
    value: Decimal | None  # None where it cannot be read for certain


def amount_in(value: Any) -> Amount | None:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Amount("", Decimal(str(value)))
    if not isinstance(value, str) or len(value) > 100:
        return None
    if not (match := _AMOUNT.fullmatch(text := unicodedata.normalize("NFKC", value).strip())):
        return None
    unit = f"{match[1] or ''}{match[3] or ''}"
    try:
        return Amount(unit, Decimal(text) if re.fullmatch(_PLAIN, text) else read_number(match[2]))
    except ValueError:
        return Amount(unit, None)


def _amounts(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any, Amount]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _amounts(item, (*path, key))
    elif amount := amount_in(value):
        yield path, value, amount


def has_amount(value: Any) -> bool:
    return any(_amounts(value))


def only_lowers(old: Any, new: Any) -> bool:
    """Whether every amount is still there, in its place and unit, and none is higher or new.

    An amount that is left out may mean all of it to a target, and one below zero the opposite payment.
    """
    before, after = ({path: found for path, *found in _amounts(side)} for side in (old, new))
    return before.keys() == after.keys() and all(
        before[path][0] == value or _is_lower(before[path][1], amount)
        for path, (value, amount) in after.items()
    )


def is_cap(cap: Any, *, like: Any) -> bool:
    """Whether it is an amount of zero or more, in the unit of `like` or with none."""
    most, model = amount_in(cap), amount_in(like)
    return bool(
        most and model and most.unit in ("", model.unit) and most.value is not None and most.value >= 0
    )


def is_within(value: Any, *, cap: Any, like: Any) -> bool:
    """Whether it is an amount from zero up to `cap`, in the unit of `like`."""
    amount, most, model = amount_in(value), amount_in(cap), amount_in(like)
    return bool(amount and most and model and _is_lower(Amount(model.unit, most.value), amount))


def _is_lower(was: Amount, now: Amount) -> bool:
    if was.value is None or now.value is None or was.unit != now.unit:
        return False
    return min(was.value, Decimal(0)) <= now.value <= was.value
