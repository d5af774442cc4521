"""Lists that stay quick over millions of rows."""

import unicodedata
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.contrib.admin import RelatedFieldListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.paginator import Paginator
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from unfold.contrib.filters.admin import RadioFilter, RangeDateFilter

from audit.models import Kind
from reach_platform.gateway.policy import teams

MOST_PAGED = 10_000


class CappedPaginator(Paginator):
    """Counts no further than anyone would page. Filters and exports reach the rest."""

    @cached_property
    def count(self) -> int:
        return int(self.object_list.order_by().values("pk")[:MOST_PAGED].count())  # type: ignore[attr-defined]


_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")


def _day(typed: str) -> date | None:
    """None unless it can mean only one day."""
    readings = set()
    for form in _DATE_FORMS:
        with suppress(ValueError):
            readings.add(datetime.strptime(unicodedata.normalize("NFKC", typed).strip(), form).date())
    return readings.pop() if len(readings) == 1 and 1 < min(readings).year < 9999 else None


class DayRangeFilter(RangeDateFilter):
    """Whole days in the reader's time zone, the last one included."""

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        for end, lookup, shift in (("from", "gte", 0), ("to", "lt", 1)):
            if given := self.used_parameters.get(f"{self.parameter_name}_{end}"):
                if (day := _day(given)) is None:
                    messages.error(
                        request, _("%s is not a clear date. Write it like 2026-12-26.") % given[:40]
                    )
                    raise IncorrectLookupParameters
                moment = timezone.make_aware(datetime.combine(day + timedelta(shift), time()))
                queryset = queryset.filter(**{f"{self.parameter_name}__{lookup}": moment})
        return queryset


class KindFilter(RadioFilter):
    """From the enumeration, since asking a long log for its distinct kinds is slow."""

    title = _("kind")
    parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(kind, kind) for kind in Kind.values]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(kind=self.value()) if self.value() else queryset


def starting(column: str, prefix: str) -> dict[str, str]:
    """For hexadecimal ids. A range uses the index on both databases, which LIKE does not."""
    return {f"{column}__gte": prefix, f"{column}__lt": f"{prefix}z"}


class InViewFilter(RelatedFieldListFilter):
    """Offers only the probes, actions or agents that the reader may see."""

    def field_choices(self, field: Any, request: HttpRequest, model_admin: Any) -> list[Any]:
        return [(row.pk, str(row)) for row in teams.in_view(field.related_model.objects.all())]

    def has_output(self) -> bool:
        return True  # or Django would ignore the filter where there is one choice
