from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from audit import story
from audit.models import Event, Kind
from reach_platform.admin.roles import RecordAdmin
from reach_platform.admin.sites import site


class KindFilter(admin.SimpleListFilter):
    """From the enumeration, since asking a long log for its distinct kinds is slow."""

    title = _("kind")
    parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(kind, kind) for kind in Kind.values]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(kind=self.value()) if self.value() else queryset


@admin.register(Event, site=site)
class EventAdmin(RecordAdmin):
    list_display = ["seq", "at", "kind", "actor", "user", "probe"]
    list_filter = [KindFilter]
    search_fields = ["call_id__exact", "trace_id__exact", "user__exact", "probe__exact"]
    ordering = ["-seq"]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        event = self.row_or_404(request, object_id)
        header = [(name, story.shown(value)) for name, value in event.header().items() if value]
        facts = [*header, *story.tell(event).facts, ("digest", event.digest), ("hash", event.hash)]
        return self.page(request, "facts", event, facts=facts)
