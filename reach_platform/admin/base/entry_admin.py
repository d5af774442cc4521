"""Editing a row as its manifest entry, so that the admin and the manifest accept the same things."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic import BaseModel

from agent_reach import exact_json
from audit.timeline import visible
from probes import secret_files
from probes.models import Sealed
from reach_platform.accounts.models import User
from reach_platform.admin.base import ownership
from reach_platform.admin.base.config_admin import ConfigAdmin
from reach_platform.admin.base.config_form import ConfigForm
from reach_platform.admin.base.pickers import Lines, Picker
from reach_platform.admin.base.record_admin import configures, person, require_reader_or_owner
from reach_platform.admin.base.schema_fields import NESTING, fields_of, nested, show_default, value_at
from reach_platform.gateway.policy import teams
from reach_platform.manifest.files.yaml_writer import as_yaml
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors, errors_under


@dataclass(frozen=True)
class Section:
    title: Any
    keys: tuple[str, ...]
    folded: bool = False


class EntryForm(ConfigForm):
    admin: "EntryAdmin"
    paths: list[str]
    draft: Draft[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.fields[self.admin.identifier].disabled = True
        elif "owners" in self.fields and not person(self.request).is_superuser:
            self.initial["owners"] = teams.teams_of(person(self.request))[:1]
        files = secret_files.references(self.instance.secrets) if isinstance(self.instance, Sealed) else {}
        for path, field in self.fields.items():
            if isinstance(field, Picker):
                field.initial = self.initial.get(path)
            if reference := files.get(path.replace(NESTING, ".")):
                field.widget.attrs["placeholder"] = reference
        for path, value in self.admin.inherited(self.request, self.instance).items():
            if path in self.fields:
                show_default(self.fields[path], value, _("From the probe: %s"))
        for key, (deciding, values) in self.admin.conditions(self.request, self.instance).items():
            prefix = key.replace(".", NESTING)
            for path in (path for path in self.fields if f"{path}{NESTING}".startswith(prefix + NESTING)):
                self.fields[path].widget.attrs["data-when"] = " ".join(
                    [deciding.replace(".", NESTING), *values]
                )

    def stored_values(self) -> dict[str, Any]:
        entry = self.admin.entry_of(self.instance) if self.instance.pk else self.admin.new_entry
        return {path: value_at(entry, path) for path in self.paths}

    def clean(self) -> None:
        if self.errors:
            return
        given = {
            path: value
            for path in self.paths
            if (value := self.cleaned_data[path]) not in (None, "")
            and (value != [] or isinstance(self.fields[path], Lines))
        }
        try:
            with errors_under():
                self.draft = self.admin.draft(nested(given), self)
        except SchemaErrors as error:
            for fault in error.faults:
                steps = [str(step) for step in fault.path]
                depth = next(
                    (n for n in range(len(steps), 0, -1) if NESTING.join(steps[:n]) in self.fields), 0
                )
                where = ".".join(steps[depth:])
                message = f"{where}: {fault.message}" if where else fault.message
                self.add_error(NESTING.join(steps[:depth]) or None, message)


class EntryAdmin(ConfigAdmin):
    change_form_after_template = "admin/reach/entry_footer.html"
    identifier = "id"
    new_entry: dict[str, Any] = {}  # what the form for a new row starts with
    row_fields: list[str] = []  # columns that are no manifest key

    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Any]:
        return teams.own_rows(rows, user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return configures(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return teams.manages(person(request), obj) if obj else configures(request)

    def shape(self, request: HttpRequest, row: Any) -> type[BaseModel]:
        raise NotImplementedError

    def inherited(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The values that apply while their fields are blank, where those are not the defaults."""
        return {}

    def conditions(self, request: HttpRequest, row: Any) -> dict[str, tuple[str, list[str]]]:
        """As `KindConfig.conditions`."""
        return {}

    def as_file(self, row: Any) -> dict[str, Any]:
        return self.entry_of(row)

    def without(self, request: HttpRequest, row: Any) -> tuple[str, ...]:
        """Keys of the shape that the form does not offer."""
        return ()

    def entry_of(self, row: Any) -> dict[str, Any]:
        raise NotImplementedError

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Any]:
        raise NotImplementedError

    def extra_fields(self, request: HttpRequest, row: Any) -> dict[str, forms.Field]:
        """Those that are neither a key nor a column."""
        return {}

    def _fields(self, request: HttpRequest, row: Any) -> dict[str, forms.Field]:
        fields = fields_of(self.shape(request, row))
        return {
            path: field
            for path, field in fields
            if {path, path.partition(NESTING)[0]}.isdisjoint(self.without(request, row))
        }

    def get_form(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        fields = self._fields(request, obj)
        members = {"admin": self, "request": request, "paths": list(fields)}
        return forms.modelform_factory(
            self.model,
            form=type("Form", (EntryForm,), fields | self.extra_fields(request, obj) | members),
            fields=self.row_fields,
            formfield_callback=lambda field: self.formfield_for_dbfield(field, request),
        )

    def sections(self) -> list["Section"]:
        """A key belongs to the first section that names it or its parent. The last takes all the rest."""
        return [Section(None, ())]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        left, fieldsets = (
            [*self._fields(request, obj), *self.row_fields, *self.extra_fields(request, obj)],
            [],
        )
        entry, sections = self.entry_of(obj) if obj else {}, self.sections()
        for section in sections:
            prefixes = [key.replace(".", NESTING) + NESTING for key in section.keys]
            paths = list(
                dict.fromkeys(
                    path for prefix in prefixes for path in left if f"{path}{NESTING}".startswith(prefix)
                )
            )
            paths += [path for path in left if path not in paths and section is sections[-1]]
            left = [path for path in left if path not in paths]
            used = sum(value_at(entry, path) is not None for path in paths) if section.folded else 0
            title = (
                _("%(section)s (%(count)d set)") % {"section": section.title, "count": used}
                if used
                else section.title
            )
            fieldsets += (
                [(title, {"fields": paths, "classes": ["collapse"] * section.folded})] if paths else []
            )
        return fieldsets

    @admin.display(description=gettext_lazy("Defined by"))
    def owner(self, row: Any) -> str:
        return ownership.owner_of(row)

    def get_urls(self) -> list[Any]:
        return [self.route("<object_id>/yaml/", self._yaml), *super().get_urls()]

    def links(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        return {"../yaml/": _("Show as YAML")}

    def _yaml(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require_reader_or_owner(request)
        row = self.row_or_404(request, object_id)
        text = as_yaml(self.as_file(row))
        if "download" not in request.GET:
            return self.page(request, "yaml", row, text=text)
        disposition = content_disposition_header(True, f"{getattr(row, 'slug', row)}.yaml") or ""
        return HttpResponse(
            text, "application/yaml; charset=utf-8", headers={"Content-Disposition": disposition}
        )

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if row := context.get("original"):
            context |= self.more_context(row)
            context["ownership"] = {"by_file": bool(row.applied), "edits": ownership.edits_since_apply(row)}
        return super().render_change_form(request, context, *args, **kwargs)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if person(request).is_superuser:
            return super().change_view(request, object_id, *args, **kwargs)
        row = self.row_or_404(request, object_id)
        if self.has_change_permission(request, row):
            return super().change_view(request, object_id, *args, **kwargs)
        entry = self.entry_of(row).items()
        facts = [
            (key, visible(v if isinstance(v, str) else exact_json.dumps(v, indent=2))) for key, v in entry
        ]
        return self.page(
            request,
            "facts",
            row,
            facts=facts,
            has_history=True,
            stopped=self.stopped(row),
            links={"../yaml/": _("Show as YAML")},
            **self.more_context(row),
        )

    def more_context(self, row: Any) -> dict[str, Any]:
        """For the row's page, whoever reads it."""
        return {}
