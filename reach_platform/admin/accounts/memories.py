"""Where each person sees and deletes their memory. Nobody else does, not even an admin."""

from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from audit.timeline import shown
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import Memory


@admin.register(Memory, site=site)
class MemoryAdmin(RecordAdmin):
    open_to_everyone = True

    def get_queryset(self, request: HttpRequest) -> Any:
        return Memory.objects.none()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if request.method != "POST":
            rows = [(memory, shown(memory.text)) for memory in memories.of(person(request)).defer("vector")]
            return self.page(request, "memories", None, memories=rows)
        try:
            chosen = None if request.POST["forget"] == "all" else [UUID(request.POST["forget"])]
        except (KeyError, ValueError):
            raise Http404 from None
        messages.success(
            request,
            _("Forgotten: %d.") % memories.forget(person(request), chosen, actor=actor(request).label),
        )
        return redirect(request.path)
