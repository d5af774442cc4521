"""The numbers in a text, however they are written."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache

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
_COLLOQUIAL = re.compile("w(?![a-z])|成(?![功为本员人交])|打(?![开印电款给到])")
_SOUTH_OR_WEST = re.compile(r"\s?(?:°|degrees?)?\s?(?:s|w|south|west|below)\b")
_NUMERALS = "零〇一二两三四五六七八九壹贰叁肆伍陆柒捌玖"
_UNITS = "十百千万亿拾佰仟"
_CHINESE = re.compile(
    rf"(?:(?<!\d)\d+(?:\.\d+)?[{_UNITS}]+|[{_NUMERALS}十拾])(?:[{_NUMERALS}{_UNITS}]|\d+[{_UNITS}]|(?<=[万千])\d(?![\d.]))*"
    rf"(?:点[{_NUMERALS}]+(?![{_NUMERALS}十刻分])[万亿]?)?"
)
_NOT_COUNTING = re.compile(
    "(?<![十周期])一(?:[下些样起直定般共]|(?=半))|万一(?![千百])|(?<![点二三四五六七八九])十分(?!钟)|千万(?=[别不要])|[统唯]一"
)
_WORDS = {"single": 1, "once": 1, "twice": 2, "double": 2, "couple": 2, "pair": 2, "both": 2, "triple": 3}
_WORDS_FOUND = re.compile(rf"\b({'|'.join(_WORDS)})\b")
_GROUPED = re.compile(r"(?<!\d)\d+(?:[- ]\d+)+")
_LONGEST = 60
_LIGATURES = re.compile("[\ufdf0-\ufdfd]")  # each would grow to as many as 18 letters

Rewrites = dict[str, str | Callable[[re.Match[str]], str]]
_SCALE = "dozen|hundred|thousand|million|billion"
_RESPELT: Rewrites = {
    rf"\bhalf an? (?={_SCALE})": "0.5 ",
    rf"\ba quarter (?:of a )?(?={_SCALE})": "0.25 ",
    rf"\ba couple (?:of )?(?={_SCALE})": "2 ",
    rf"\ba (?={_SCALE})": "one ",
    r"(?<=\d) (?=[百千万亿年月日号点块元毛角])|(?<=\d[年月点块元]) (?=\d\d? ?[月日号分毛角])": "",
    "千(?=[克米瓦卡焦])": " 千",  # kilo-, and no part of the number
    rf"(?<=[周期拜][一二三四五六])(?=[\d{_NUMERALS}十]{{1,3}}[点:])": " ",
    "[幺俩仨]": lambda m: {"幺": "一", "俩": "两", "仨": "三"}[m[0]],
}
_WHOLE = r"(?<![\d.])(\d{1,12})"
_JOINED: Rewrites = {
    rf"{_WHOLE}(?: and a half\b|个半)": r"\1.5",
    rf"{_WHOLE} (?:dollar|buck|euro|pound)s?(?: and)? (\d\d?) (?:cents?|pence)\b": lambda m: (
        f"{m[1]}.{m[2]:0>2}"
    ),
    r"(?<![\d.,])(\d\d?) (?:cents?|pence)\b": lambda m: f"0.{m[1]:0>2}",
    rf"{_WHOLE}[块元](\d)(?:[毛角](?:(\d)(?!\d))?|(?!\d|[^\W钱给到吧的]|[.:]\d))": r"\1.\2\3元",
    rf"{_WHOLE}[块元]0?(\d)分(?!钟)": r"\1.0\2元",
    r"(?<![\d.])(\d)[毛角](\d)?(?![^\W钱分])": r"0.\1\2元",
    r"(?<![\d.,])(\d{1,3}(?:\.\d{3}){1,4}),(\d\d)(?![\d.,]?\d)": lambda m: f"{m[1].replace('.', '')}.{m[2]}",
    r"(?<![\d.,])(\d{1,3}),(\d\d)(?= ?(?:€|eur))": r"\1.\2",
    r"(?<=€)(\d{1,3}),(\d\d)(?!\d)": r"\1.\2",
}


def plain(text: str) -> str:
    """Full-width digits become ASCII. A full-width comma separates numbers, and never thousands."""
    return unicodedata.normalize("NFKC", _LIGATURES.sub(" ", text).replace("，", "、")).casefold()


def rewritten(text: str, rewrites: Rewrites) -> str:
    for pattern, replacement in rewrites.items():
        text = re.sub(pattern, replacement, text)
    return text


def only_digits(text: str) -> str:
    """What was typed in digits, in case a number word beside them was run into them."""
    text = rewritten(plain(text), _RESPELT)
    return rewritten(re.sub(r"(?<![\d.,])[\d.,]+[十百千万亿]+\d*", " ", text), _JOINED)


def in_digits(text: str) -> str:
    """Number words become digits. Words of scale stay, for `written` to multiply by."""
    text = rewritten(plain(text).encode(errors="replace").decode(), _RESPELT)
    parts = re.split(rf"((?:\d| and a half)\s?(?:{_SCALE})\b)", text)
    text = "".join(part if n % 2 else alpha2digit(part, "en", threshold=0) for n, part in enumerate(parts))
    text = _CHINESE.sub(_from_chinese, _NOT_COUNTING.sub(" ", text.replace("百分之", "\0")))
    return rewritten(re.sub("\0([\\d.]+)", r"\1%", text), _JOINED)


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
        if (unit := _COLLOQUIAL.match(text, match.end())) and not text.isascii():
            found.add(value * Decimal({"w": "10000", "成": "0.1", "打": "12"}[unit[0]]))
    found |= {Decimal(digits).scaleb(6 if unit == "m" else 9) for digits, unit in _SHORT_SCALE.findall(text)}
    found |= {Decimal(re.sub(r"\D", "", run)) for run in _GROUPED.findall(text) if len(run) > 8}  # telephones
    return found | ({Decimal("0.5")} if re.search(r"\bhalf\b|半", text) else set())


@lru_cache(maxsize=256)
def heard(words: str) -> frozenset[Decimal]:
    return frozenset(said(in_digits(words)) | said(only_digits(words)))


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
