"""Editing a row as its manifest entry, so that the admin and the manifest accept the same things."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from pydantic import BaseModel

from agent_reach import exact_json
from audit.timeline import visible
from reach_platform.admin.base.config_admin import ConfigAdmin
from reach_platform.admin.base.config_form import ConfigForm
from reach_platform.admin.base.record_admin import person
from reach_platform.admin.base.schema_fields import NESTING, Lines, fields_of, nested, value_at
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors, errors_under


class EntryForm(ConfigForm):
    admin: "EntryAdmin"
    paths: list[str]
    draft: Draft[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.fields[self.admin.identifier].disabled = True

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
    identifier = "id"
    new_entry: dict[str, Any] = {}  # what the form for a new row starts with
    row_fields: list[str] = []  # columns that are no manifest key

    def shape(self, request: HttpRequest, row: Any) -> type[BaseModel]:
        raise NotImplementedError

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
        return {path: field for path, field in fields if path not in self.without(request, row)}

    def get_form(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        fields = self._fields(request, obj)
        members = {"admin": self, "request": request, "paths": list(fields)}
        return forms.modelform_factory(
            self.model,
            form=type("Form", (EntryForm,), fields | self.extra_fields(request, obj) | members),
            fields=self.row_fields,
            formfield_callback=lambda field: self.formfield_for_dbfield(field, request),
        )

    def sections(self, paths: list[str]) -> dict[Any, list[str]]:
        return {None: paths}

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        sections = self.sections([*self._fields(request, obj), *self.row_fields])
        sections[None] = [*sections[None], *self.extra_fields(request, obj)]
        return [(title, {"fields": paths}) for title, paths in sections.items() if paths]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if person(request).is_superuser:
            return super().change_view(request, object_id, *args, **kwargs)
        row = self.row_or_404(request, object_id)
        entry = self.entry_of(row).items()
        facts = [
            (key, visible(v if isinstance(v, str) else exact_json.dumps(v, indent=2))) for key, v in entry
        ]
        return self.page(request, "facts", row, facts=facts, has_history=True, stopped=self.stopped(row))
