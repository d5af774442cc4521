"""Finding personal data in text. Patterns only propose; check digits and numbering plans decide."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache

import phonenumbers
from stdnum import iban, luhn
from stdnum.cn import ric
from stdnum.iso7064 import mod_11_2

from reach_platform.gateway.shaping.spelling import PlainSpelling, has_unusual_spelling

Span = tuple[int, int]

# Each search starts from a character that is rare in text, and nothing can backtrack far, so the cost is linear.
# Scripts that are written without spaces: a letter of theirs beside an address belongs to the sentence.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"  # or a digit, or a combining mark
_LABEL = rf"(?:(?:{_LETTER}|-){{1,63}}+|[{_UNSPACED}]{{1,20}}+)"
_TOP_LEVEL = (
    rf"xn--[a-z0-9-]{{2,59}}|(?:(?!\d){_LETTER}){{2,24}}|中国|中國|公司|网络|香港|台湾|台灣|日本|한국|ไทย"
)
_DOMAIN = re.compile(rf"@(?:{_LABEL}\.){{1,8}}(?!(?:png|jpe?g|gif|svg|webp)\b)(?:{_TOP_LEVEL})")
_MAILBOX_REVERSED = re.compile(rf"(?:{_LETTER}|[._%+'’-]){{0,63}}{_LETTER}|[{_UNSPACED}]{{1,20}}")
_IBAN = re.compile(r"[A-Z](?<![A-Za-z0-9].)[A-Z][0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?")
_DIGITS = re.compile(r"[0-9+(][0-9 ().+-]{9,}")

# Not part of a longer token, such as an order number or a fraction. `\b` would fail beside Chinese.
_START, _END = r"(?<![\dA-Za-z_])(?<![\dA-Za-z]-)(?<!\d\.)", r"(?![\dA-Za-z_]|[-.]\d)"
_SHAPES = {
    "cn_id": r"\d{17}[\dXx]",
    "bank_card": r"\d{14,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}(?:\1\d{3}(?!\d))?|\d{6}\1\d{4,5})",
    "phone": r"\+\d{1,3}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,12}"
    r"|(?:(?:00)?86[ -]?)?1\d\d[ -]?\d{4}[ -]?\d{4}"
    r"|(?:1[ .-])?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]?\d{4}"
    r"|(?:0\d{2,4}[ -]|\(0\d{2,4}\) ?)\d{3,4}[ -]?\d{3,4}",
}
_NUMBER = re.compile(f"{_START}(?:{'|'.join(_SHAPES.values())}){_END}")
_PHONE = re.compile(rf"(?>(?:{_SHAPES['phone']})(?!\d))")
_JOINED_PHONES = re.compile(f"{_START}{_PHONE.pattern}(?:-{_PHONE.pattern})++")
_IS_SHAPED = {kind: re.compile(shape).fullmatch for kind, shape in _SHAPES.items()}
_SEPARATORS = str.maketrans("", "", " .-()+")
# One in ten of any numbers passes Luhn's check, so the issuer's prefix and length must fit too.
_ISSUED = re.compile(
    r"4\d{15}(\d{3})?|(5[0-8]|2(2[2-9]|[3-6]\d|7[0-2])|35|6[0-9]|9[45])(?=\d{13})\d+|3[47]\d{13}|3[0689]\d{12}"
)


def _is_card(text: str) -> bool:
    digits = text.translate(_SEPARATORS)
    return (
        bool(_ISSUED.fullmatch(digits)) and (len(digits) >= 16 or digits[0] == "3") and luhn.is_valid(digits)
    )


def _is_cn_id(text: str) -> bool:
    """Not `ric.is_valid`, which refuses the codes of counties that have since been redrawn."""
    try:
        born = ric.get_birth_date(text)
    except ValueError:
        return False
    return "11" <= text[:2] <= "83" and 1900 <= born.year < 2100 and mod_11_2.is_valid(text.upper())


@cache
def _numbering_plan(region: str, *, mobile_only: bool = False) -> re.Pattern[str]:
    """From the library's data. Its parser would cost twenty times as much."""
    plan = phonenumbers.PhoneMetadata.metadata_for_region(region)
    parts = (
        () if plan is None else (plan.mobile,) if mobile_only else (plan.mobile, plan.fixed_line, plan.voip)
    )
    patterns = [part.national_number_pattern for part in parts if part and part.national_number_pattern]
    return re.compile("|".join(patterns) or "(?!)")


def _is_phone(text: str) -> bool:
    if text.isdigit():  # only as a Chinese mobile: too many ids would fit other plans
        return bool(_numbering_plan("CN", mobile_only=True).fullmatch(text[-11:]))
    digits = text.translate(_SEPARATORS)
    if text.startswith(("+", "86", "0086")) and len(digits) > 10:
        digits = digits.removeprefix("00")
        countries = phonenumbers.COUNTRY_CODE_TO_REGION_CODE
        readings = [(region, digits[n:]) for n in (1, 2, 3) for region in countries.get(int(digits[:n]), ())]
    elif digits[0] == "0":
        readings = [("CN", digits), ("GB", digits)]
    else:
        readings = [("CN", digits), ("US", digits.removeprefix("1"))]
    return any(
        _numbering_plan(region).fullmatch(number)
        or _numbering_plan(region).fullmatch(number.removeprefix("0"))
        for region, number in readings
    )


_CHECKS: dict[str, Callable[[str], bool]] = {"cn_id": _is_cn_id, "bank_card": _is_card, "phone": _is_phone}


def _trimmed(start: int, found: str, is_valid: Callable[[str], bool]) -> Iterator[Span]:
    """A pattern with spaces may have taken the next word along."""
    for _ in range(3):
        if len(found) < 10:
            return
        if is_valid(found):
            yield start, start + len(found)
            return
        found = found.rpartition(" ")[0]


def find(text: str, kinds: Collection[str]) -> list[Span]:
    """In order, and none overlapping."""
    spans = _in_plain_text(text, kinds)  # as written too: what looks like an escape may be none
    if has_unusual_spelling(text):
        plain = PlainSpelling(text)
        spans += [(plain.as_written(a), plain.as_written(b)) for a, b in _in_plain_text(plain.text, kinds)]
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _joined_phones(text: str, run: re.Match[str]) -> Iterator[Span]:
    """Alone, a number that a hyphen joins to other digits would be taken for part of an order number."""
    for joined in _JOINED_PHONES.finditer(text, run.start(), run.end()):
        for match in _PHONE.finditer(text, *joined.span()):
            yield from _trimmed(match.start(), match[0], _is_phone)


def _in_plain_text(text: str, kinds: Collection[str]) -> list[Span]:
    spans: list[Span] = []
    if "email" in kinds and "@" in text:
        for domain in _DOMAIN.finditer(text):
            at = domain.start()
            if mailbox := _MAILBOX_REVERSED.match(text[max(at - 64, 0) : at][::-1]):
                spans.append((at - mailbox.end(), domain.end()))
    if "iban" in kinds and len(text) >= 15:
        for match in _IBAN.finditer(text):
            spans += _trimmed(match.start(), match[0], iban.is_valid)
    for run in _DIGITS.finditer(text):
        for match in _NUMBER.finditer(text, run.start(), run.end() + 2):
            for kind, is_shaped in _IS_SHAPED.items():
                if kind in kinds and is_shaped(match[0]):
                    spans += _trimmed(match.start(), match[0], _CHECKS[kind])
        if "phone" in kinds and len(run[0]) > 20 and "-" in run[0]:
            spans += _joined_phones(text, run)
    return spans
