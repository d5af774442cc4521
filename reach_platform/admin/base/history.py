"""The entries of a row's History page."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.core.paginator import Page
from django.utils.translation import gettext as _
from simple_history.models import DeletedObject

from audit.models import Event, Kind
from audit.snapshots import differences
from audit.timeline import shown
from probes.models import Probe


@dataclass(frozen=True)
class Version:
    at: datetime
    what: str
    actor: str
    reason: str = ""
    edits: list[tuple[str, str, str]] = field(default_factory=list)


def versions_on(page: Page, row: Any) -> list[Version]:
    versions = [
        Version(
            v.history_date, v.get_history_type_display(), v.history_actor, v.history_change_reason, _edits(v)
        )
        for v in page
    ]
    if isinstance(row, Probe) and versions:  # stopping a probe changes no column
        stops = Event.objects.filter(probe=row.slug, kind__in=(Kind.BREAKER_OPENED, Kind.BREAKER_CLOSED))
        stops = stops.filter(at__gte=versions[-1].at).exclude(actor="gateway")
        if page.has_previous():
            stops = stops.filter(at__lt=page[0].next_record.history_date)
        words = {Kind.BREAKER_OPENED.value: _("Stopped"), Kind.BREAKER_CLOSED.value: _("Started again")}
        versions += [
            Version(event.at, words[event.kind], event.actor) for event in stops.order_by("-seq")[:100]
        ]
    return sorted(versions, key=lambda version: version.at, reverse=True)


def _edits(version: Any) -> list[tuple[str, str, str]]:
    earlier = version.prev_record
    changes = version.diff_against(earlier, foreign_keys_are_objs=True).changes if earlier else []
    return [edit for change in changes for edit in _field_edits(change.field, change.old, change.new)]


def _field_edits(name: str, old: Any, new: Any) -> list[tuple[str, str, str]]:
    """Within a schema or a list of rules, only the parts that differ."""
    if name == "rules":
        old, new = ({rule["id"]: rule for rule in side or ()} for side in (old, new))
    if isinstance(old, dict) and isinstance(new, dict) and (found := list(differences(old, new, name))):
        return [(shown(part.path), part.text_of(part.before), part.text_of(part.after)) for part in found]
    return [(name, _text(old), _text(new))]


def _text(value: Any) -> str:
    if isinstance(value, DeletedObject) and value.pk is None:  # how the library gives an empty foreign key
        return ""
    if isinstance(value, list) and value and all(isinstance(link, dict) and len(link) == 2 for link in value):
        return ", ".join(str(list(link.values())[1]) for link in value)  # rows of a many-to-many table
    return shown(value if isinstance(value, dict | list) else "" if value is None else str(value))
