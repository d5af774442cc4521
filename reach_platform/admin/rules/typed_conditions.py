"""What a person typed in one row of the rule builder. A row that could never be true is refused."""

import re
from typing import Any

from django.utils.translation import gettext as _

from agent_reach import exact_json
from reach_platform.accounts.grants import folded
from reach_platform.admin.rules.conditions import NEGATES, ORDER, Condition
from reach_platform.admin.rules.subjects import NUMERIC, Subject, words_for
from reach_platform.gateway.review.amounts import read_number

_SEPARATOR = re.compile(r",\s+|,$|[，、;；]|(?<!\d),|,(?!\d)")  # not a comma between two digits
_NUMBER = re.compile(r"[$¥€£]?-?(0|[1-9][\d,]*)(\.\d+)?")
_YES, _NO = ("true", "yes", "是"), ("false", "no", "否")
_ON_A_LIST = {"==": "includes", "!=": "lacks"}
_SINGLE = {"string", "boolean", *NUMERIC, ""}


def condition_from(subject: Subject, operator: str, text: str, other: Subject | None) -> Condition:
    """Raises ValueError."""
    if operator in ("absent", "present"):
        if subject.always_exists:
            raise ValueError(_("Every call has %s. Pick another comparison.") % words_for(subject.path))
        return Condition(subject.path, operator)
    if bool(text) == bool(other):
        raise ValueError(_("Give a value, or pick something to compare with, but not both."))
    operator = _ON_A_LIST.get(operator, operator) if subject.type == "array" else operator
    positive = NEGATES.get(operator, operator)
    if not _applies(positive, subject):
        raise ValueError(_("This comparison does not fit %s.") % words_for(subject.path))
    if other is None:
        return Condition(subject.path, operator, _values(text, positive, subject))
    if not _comparable(subject, positive, other):
        names = {"subject": words_for(subject.path), "other": words_for(other.path)}
        raise ValueError(_("%(subject)s and %(other)s cannot be compared in this way.") % names)
    return Condition(subject.path, operator, other=other.path)


def _applies(operator: str, subject: Subject) -> bool:
    if subject.element not in _SINGLE:
        return False
    if operator in ORDER:
        return subject.type in (*NUMERIC, "") or (subject.type == "string" and subject.choices is None)
    return operator != "includes" or subject.type in ("string", "array", "")


def _comparable(subject: Subject, operator: str, other: Subject) -> bool:
    if operator in ORDER:
        return _applies(operator, other)
    if other.type and (other.type == "array") != (operator == "in"):
        return False
    kinds = {subject.element, other.element} - {""}
    as_numbers = operator == "==" and kinds <= {"string", *NUMERIC}
    return kinds <= _SINGLE and (len(kinds) < 2 or as_numbers)


def _values(text: str, operator: str, subject: Subject) -> tuple[Any, ...]:
    if operator == "includes" and subject.type == "string":
        return (text,)
    spellings = {folded(choice): choice for choice in subject.choices or ()}
    texts = [text] if operator != "in" or folded(text) in spellings else _split(text)
    if operator in ORDER or _are_numbers(texts, subject):
        if operator == "in" and any(re.match(r"0\d", one) for one in texts):  # what is left of "1, 000"
            raise _ambiguous(text)
        return tuple(exact_json.loads(f"{read_number(one):f}") for one in texts)
    if subject.element == "boolean" or (not subject.element and set(texts) <= {"true", "false"}):
        return tuple(map(_yes_or_no, texts))
    return tuple(one if one in (subject.choices or ()) else spellings.get(folded(one), one) for one in texts)


def _split(text: str) -> list[str]:
    texts = [part.strip() for part in _SEPARATOR.split(text) if part.strip()]
    if not texts:
        raise ValueError(_("Give a value, or pick something to compare with, but not both."))
    several_or_one = len(texts) == 1 and re.fullmatch(r"[1-9]\d*([, ][1-9]\d*)+(\.\d+)?", texts[0])
    if several_or_one or any("," in one and not _is_amount(one) for one in texts):
        raise _ambiguous(text)
    return texts


def _is_amount(text: str) -> bool:
    try:
        read_number(text)
    except ValueError:
        return False
    return True


def _ambiguous(text: str) -> ValueError:
    advice = _("“%s” can be read in two ways. Put a comma and a space between values, as in 1000, 6000.")
    return ValueError(advice % text)


def _are_numbers(texts: list[str], subject: Subject) -> bool:
    """A text such as an order number stays a text, unless it is typed as an amount."""
    if subject.element in NUMERIC:
        return True
    if subject.element == "boolean" or subject.choices is not None or not all(map(_NUMBER.fullmatch, texts)):
        return False
    return not subject.element or any(set(text) & set(",$¥€£") for text in texts)


def _yes_or_no(text: str) -> bool:
    if text.casefold() not in _YES + _NO:
        raise ValueError(_("Give yes or no."))
    return text.casefold() in _YES


def doubts_about(condition: Condition, subject: Subject) -> list[str]:
    """What is allowed, but may not be what was meant."""
    found, words = [], words_for(subject.path)
    is_part_of_text = subject.type == "string" and condition.operator in ("includes", "lacks")
    if subject.choices is not None and not is_part_of_text:
        text = _("“%(value)s” is not known as a value of %(subject)s. Check its spelling.")
        unknown = [value for value in condition.values if value not in subject.choices]
        found += [text % {"value": value, "subject": words} for value in unknown]
    if subject.gaps and not subject.is_fact and condition.operator in ORDER:
        found.append(_("%s is optional. A call that leaves it out does not meet this condition.") % words)
    return found
