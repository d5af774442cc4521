"""The numbers in a text, however they are written."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from text_to_num import alpha2digit

_SCALES = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3, "k": 10**3, "grand": 10**3},
    **{"million": 10**6, "mn": 10**6, "billion": 10**9, "bn": 10**9, "trillion": 10**12},
}
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_WRITTEN = re.compile(
    rf"(?P<minus>(?<![a-z\d)])[-−][$¥€£]?|minus |negative |零下|负)?(?P<digits>{_DIGITS})"
    r"(?P<power>(?:e|\s?[x*×]\s?10\^)[-+]?\d{1,2}(?![a-z\d]))?"
    rf"(?:\s?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?"
)
_EXPONENT = re.compile(r"(?<=[a-z)])(?:\^|\*\*)\d+")  # as in x^2 or m^3
_SHORT_SCALE = re.compile(r"[$¥€£]\s?(\d+(?:\.\d+)?)([mb])\b")
_PERCENT = re.compile(r"\s?(?:%|per ?cent|个百分点)")
_SOUTH_OR_WEST = re.compile(r"\s?(?:°|degrees?)?\s?(?:s|w|south|west|below)\b")
_NUMERALS = "零〇一二两三四五六七八九壹贰叁肆伍陆柒捌玖"
_UNITS = "十百千万亿拾佰仟"
_CHINESE = re.compile(
    rf"(?:\d+(?:\.\d+)?[{_UNITS}]+|[{_NUMERALS}十拾])(?:[{_NUMERALS}{_UNITS}]|\d+[{_UNITS}]|(?<=[万千])\d(?![\d.]))*"
    rf"(?:点[{_NUMERALS}]+(?![{_NUMERALS}十刻分])[万亿]?)?"
)
_NOT_COUNTING = re.compile("一下|一些|一样|一起|一直|一定|一般|万一|十分(?!钟)|千万(?=[别不要])|[统唯]一")
_WORDS = {"single": 1, "once": 1, "twice": 2, "double": 2, "couple": 2, "pair": 2, "both": 2, "triple": 3}
_WORDS_FOUND = re.compile(rf"\b({'|'.join(_WORDS)})\b")
_GROUPED = re.compile(r"\d+(?:[- ]\d+)+")
_LONGEST = 60


def plain(text: str) -> str:
    """Full-width digits become ASCII. A full-width comma separates numbers, and never thousands."""
    return unicodedata.normalize("NFKC", text.replace("，", "、")).casefold()


def in_digits(text: str) -> str:
    """Number words become digits. Words of scale stay, for `written` to multiply by."""
    text = plain(text).encode(errors="replace").decode()
    text = re.sub(r"\b(?:half a|half an) (?=dozen|million)", "0.5 ", text)
    text = re.sub(r"\ba (?=dozen|hundred|thousand|million|billion)", "one ", text)
    parts = re.split(r"(\d\s?(?:hundred|thousand|million|billion)\b)", text)
    text = "".join(part if n % 2 else alpha2digit(part, "en", threshold=0) for n, part in enumerate(parts))
    text = _CHINESE.sub(_from_chinese, _NOT_COUNTING.sub(" ", text.replace("百分之", "\0")))
    return re.sub("\0([\\d.]+)", r"\1%", text)


def _from_chinese(match: re.Match[str]) -> str:
    import cn2an  # slow to load, and many installations never need it

    try:
        value = Decimal(str(cn2an.cn2an(match[0][:_LONGEST], "smart"))).normalize()
    except (ValueError, KeyError, ArithmeticError):
        return match[0]
    return f"{value:f}"


def written(text: str) -> Iterator[tuple[Decimal, re.Match[str]]]:
    for match in _WRITTEN.finditer(_EXPONENT.sub(lambda match: " " * len(match[0]), text)):
        value = Decimal(match["digits"].replace(",", ""))
        if len(match["digits"]) <= _LONGEST and (match["power"] or match["scale"]):
            power = int(re.split(r"[e^]", match["power"])[-1]) if match["power"] else 0
            value = value.scaleb(power) * _SCALES.get(match["scale"], 1)
        yield value.copy_negate() if match["minus"] else value, match


def said(text: str) -> set[Decimal]:
    """Every reading that a careful listener would accept. `text` is from `in_digits`."""
    found = {Decimal(_WORDS[word]) for word in _WORDS_FOUND.findall(text)}
    for value, match in written(text):
        found.add(value)
        if _PERCENT.match(text, match.end()):
            found.add(value.scaleb(-2))
        if _SOUTH_OR_WEST.match(text, match.end()) or text.endswith(("- ", "南纬", "西经"), 0, match.start()):
            found.add(value.copy_negate())
        if text.startswith("折", match.end()):  # 八折 and 85折 are shares of the price
            found.add(value.scaleb(-1 if value < 10 else -2))
    found |= {Decimal(digits).scaleb(6 if unit == "m" else 9) for digits, unit in _SHORT_SCALE.findall(text)}
    found |= {Decimal(re.sub(r"\D", "", run)) for run in _GROUPED.findall(text) if len(run) > 8}  # telephones
    return found | ({Decimal("0.5")} if re.search(r"\bhalf\b|半", text) else set())


_IN_UNITS = [
    (re.compile(pattern), Decimal(factor))
    for pattern, factor in {
        r"\bcents\b|smallest (currency )?unit|单位.{0,2}分(?!钟)": "0.01",
        r"\bthousands\b|千元": "1e3",
        r"万": "1e4",
        r"\bmillions?\b|百万": "1e6",
        r"亿": "1e8",
        r"\bbillions?\b": "1e9",
    }.items()
]


def readings(value: Decimal, label: str) -> list[Decimal]:
    """A parameter that is counted in cents, or in millions, was said as another number."""
    return [value, *(value * factor for unit, factor in _IN_UNITS if unit.search(label))]
