"""Importing people: first a preview, then the import."""

from django import forms
from django.core import signing
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from audit.timeline import shown
from reach_platform.admin.base.record_admin import RecordAdmin, actor, require_admin
from reach_platform.gateway.config.changes import as_one_request
from reach_platform.gateway.config.user_import import Leavers, disable_leavers, import_people, leavers
from reach_platform.gateway.config.user_sheet import Entry, Sheet, read_sheet

_TITLE = _("Import people")
_SALT, _PREVIEW_SECONDS, _MOST_LISTED = "reach.people", 3600, 500


class SheetForm(forms.Form):
    file = forms.FileField(
        label=_("CSV or Excel file"),
        help_text=_(
            "Columns: username, and any of name, email, department, head, groups, time zone, language, "
            "feishu, dingtalk, slack. A blank cell changes nothing."
        ),
    )
    encoding = forms.CharField(
        label=_("Encoding"),
        required=False,
        help_text=_("For a CSV file that is not UTF-8: for example gb18030 or cp1252."),
    )
    sheet = forms.CharField(
        label=_("Sheet"),
        required=False,
        help_text=_("For a workbook. If blank, the first sheet with a username column is read."),
    )
    complete = forms.BooleanField(
        label=_("This file lists everyone: disable those whom an earlier import added and it leaves out"),
        required=False,
    )


def import_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_admin(request)
    form = SheetForm(request.POST or None, request.FILES or None)
    try:
        if "rows" in request.POST:
            return _import(
                admin, request, signing.loads(request.POST["rows"], salt=_SALT, max_age=_PREVIEW_SECONDS)
            )
        if form.is_valid():
            file, encoding, sheet = (form.cleaned_data[name] for name in ("file", "encoding", "sheet"))
            return _preview(
                admin,
                request,
                read_sheet(file.name, file.read(), encoding=encoding, sheet=sheet),
                form.cleaned_data["complete"],
            )
    except signing.BadSignature:
        form.add_error(None, _("The preview is too old. Choose the file again."))
    except ValidationError as error:
        form.add_error(None, error)
    return admin.page(request, "form", None, title=_TITLE, form=form, submit=_("Preview"))


def _preview(admin: RecordAdmin, request: HttpRequest, sheet: Sheet, complete: bool) -> HttpResponse:
    report = import_people(sheet.entries, actor=actor(request), dry_run=True)
    counts = {"added": len(report.added), "updated": len(report.updated)}
    lines = report.lines[::-1]  # changes to people who exist matter more than additions
    leaving, form = leavers(sheet.entries) if complete else Leavers([], 0), forms.Form()
    if leaving.is_many:
        asked = _("Yes, the file is whole, though it leaves out %(count)d of %(among)d people")
        form.fields["many"] = forms.BooleanField(
            label=asked % {"count": len(leaving.people), "among": leaving.among}
        )
    named = ", ".join(user.username for user in leaving.people)
    return admin.page(
        request,
        "import_preview",
        None,
        title=_TITLE,
        intro=_("Nothing is imported yet. This would add %(added)d and update %(updated)d.") % counts,
        notes=[
            shown(note)
            for note in (*sheet.notes, *report.notes, *([_("This disables: %s") % named] if named else []))
        ],
        form=form,
        lines=[shown(line) for line in lines[:_MOST_LISTED]][::-1],
        more=[shown(line) for line in lines[_MOST_LISTED:]][::-1],
        hidden={
            "rows": signing.dumps(sheet.entries, salt=_SALT, compress=True),
            "leavers": ",".join(str(user.pk) for user in leaving.people),
        },
        submit=_("Import"),
    )


def _import(admin: RecordAdmin, request: HttpRequest, entries: list[Entry]) -> HttpResponse:
    found, previewed = leavers(entries), request.POST.get("leavers", "").split(",")
    leaving = Leavers([user for user in found.people if str(user.pk) in previewed], found.among)
    if leaving.is_many and not request.POST.get("many"):
        raise ValidationError(_("Nothing was saved."))
    disable_leavers(leaving, actor=actor(request))  # apart, since disabling never waits for a review
    with as_one_request(actor(request)):
        report = import_people(entries, actor=actor(request))
    said = _("Added %(added)d, updated %(updated)d.") % {
        "added": len(report.added),
        "updated": len(report.updated),
    }
    return admin.page(request, "imported", None, title=_TITLE, said=said, notes=report.notes, link="../")
