"""Finding calls by a word or a number in their parameters or result. Masked values are never in the index."""

import re
import time
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from itertools import islice, pairwise
from typing import Any

from django.db import connection, transaction
from django.db.models import BooleanField, F, Func, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast

from agent_reach import binary, exact_json
from audit.models import Event, Head
from audit.redaction import MASK
from probes.models import Action
from reach_platform.gateway import locks
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import Call, CallNumber, CallWords, SearchMark

_EVENTS_AT_ONCE, _FEW = 1000, 1000
_MOST_WORDS, _LONGEST_WORD, _LONGEST_TEXT = 500, 64, 20_000
_CHINESE = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"([{_CHINESE}]+)|[^\W{_CHINESE}]+")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_in(text: str) -> Iterator[str]:
    """Chinese has no spaces, so each pair of characters is a word."""
    for match in _WORD.finditer(_folded(text[:_LONGEST_TEXT])):
        yield from (
            map("".join, pairwise(match[0])) if match[1] and match[0][1:] else [match[0][:_LONGEST_WORD]]
        )


def pair_word(name: str, value: Any) -> str:
    """For `name=value`. 100, 100.0 and "100" are the same."""
    text = _folded(value if isinstance(value, str) else exact_json.dumps(value))
    text = re.sub(r"^(-?\d+)\.0*$|^(-?\d+\.\d*[1-9])0+$", r"\1\2", text)
    return re.sub(r"[\s\0\ud800-\udfff]", "_", f"{_folded(name)}={text}")[: 2 * _LONGEST_WORD]


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and not binary.is_encoded(value):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _leaves(item, key)
    elif not isinstance(value, dict) and value not in (None, MASK):
        yield name, value


def _number(value: Any) -> float | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return float(number) if number.is_finite() and abs(number.adjusted()) < 300 else None


def index(calls: QuerySet[Call]) -> None:
    found = list(
        calls.order_by()
        .only("action", "params", "asked_params", "sensitive", "result")
        .prefetch_related("action")
    )
    words, numbers = [], []
    for call in found:
        redact = call.redactor
        params, result = (
            list(islice(_leaves(redact(part)), _MOST_WORDS)) for part in (call.params, call.result)
        )
        listed = [pair_word(*leaf) for leaf in params] + [
            word for _, value in params + result for word in words_in(str(value))
        ]
        text = " ".join(list(dict.fromkeys(listed))[:_MOST_WORDS])
        words.append(CallWords(call=call, words=f" {text} ", masked=exact_json.dumps(call.action.sensitive)))
        amounts = {
            (name, number)
            for name, value in params[:50]
            if (number := _number(value)) is not None and name.isprintable()
        }
        numbers += [CallNumber(call=call, name=_folded(name)[:64], value=number) for name, number in amounts]
    with transaction.atomic():
        locks.hold("search index")
        CallNumber.objects.filter(call__in=found).delete()
        CallNumber.objects.bulk_create(numbers)
        CallWords.objects.bulk_create(
            words, update_conflicts=True, unique_fields=["call"], update_fields=["words", "masked"]
        )


def _all_masked() -> str:
    masking = Action.objects.alias(listed=Cast("sensitive", TextField())).exclude(listed="[]")
    return sha256_of(list(masking.order_by("pk").values_list("pk", "sensitive")))


def catch_up(*, seconds: float) -> bool:
    """New calls first, then older ones. It goes by audit events, which commit in order. True once all are in."""
    until, latest = time.monotonic() + seconds, Head.objects.get().seq
    mark = SearchMark.objects.get_or_create(pk=1, defaults={"oldest": latest, "newest": latest})[0]
    if mark.masked != (masked := _all_masked()):  # so every call is taken in again
        SearchMark.objects.update(oldest=F("newest"), masked=masked)
        mark.refresh_from_db()
    while mark.newest < latest or mark.oldest > 0:
        if time.monotonic() > until:
            return False
        if mark.newest < latest:
            column, span = "newest", (mark.newest, min(mark.newest + _EVENTS_AT_ONCE, latest))
        else:
            column, span = "oldest", (mark.oldest, max(mark.oldest - _EVENTS_AT_ONCE, 0))
        events = Event.objects.filter(seq__gt=min(span), seq__lte=max(span), kind__startswith="call.")
        if ids := set(events.values_list("call_id", flat=True)) - {""}:
            index(Call.objects.filter(pk__in=ids))
        SearchMark.objects.filter(**{column: span[0]}).update(**{column: span[1]})
        mark.refresh_from_db()
    return True


class _HasWords(Func):
    template, arg_joiner = "string_to_array(%(expressions)s, ' ')", ", ' ') @> string_to_array("
    output_field = BooleanField()


def with_words(words: Iterable[str]) -> Q:
    wanted = list(words)
    if connection.vendor == "postgresql":
        rows = CallWords.objects.filter(_HasWords("words", Value(" ".join(wanted))))
    else:
        rows = CallWords.objects.filter(*(Q(words__contains=f" {word} ") for word in wanted))
    return _calls_of(rows) if wanted else Q(pk__in=[])


def with_number(name: str, **bounds: float) -> Q:
    """`bounds` are lookups, such as gte."""
    rows = CallNumber.objects.filter(
        name=_folded(name)[:64], **{f"value__{lookup}": bound for lookup, bound in bounds.items()}
    )
    return _calls_of(rows)


def _calls_of(rows: QuerySet[Any]) -> Q:
    """A few are listed, so that the database does not walk all calls to find them. Many are found early anyway."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET LOCAL enable_seqscan = off")
        first = list(rows.values_list("call", flat=True)[:_FEW])
    if len(first) < _FEW:
        return Q(pk__in=list(_still_masked(Call.objects.filter(pk__in=first)).values_list("pk", flat=True)))
    return Q(pk__in=_still_masked(Call.objects.filter(pk__in=rows.values("call"))).values("pk"))


def _still_masked(calls: QuerySet[Call]) -> QuerySet[Call]:
    """Leaves out a call that was taken in before one of its fields was made sensitive."""
    return calls.order_by().filter(words__masked=Cast("action__sensitive", TextField()))
