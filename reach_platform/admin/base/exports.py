"""A list's rows, as filtered, streamed as CSV or JSON Lines."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponseBase, StreamingHttpResponse

from agent_reach import exact_json
from audit.chain import record
from audit.models import Kind
from audit.timeline import shown
from reach_platform.admin.base.record_admin import RecordAdmin, actor, require_reader_or_owner

Row = dict[str, Any]


def _cell(value: Any) -> str:
    """A spreadsheet would run a formula, and round or shorten a long or padded number."""
    text = "" if value is None else shown(value)
    risky = text.lstrip()[:1] in tuple("=+-@＝＋－＠") or (
        isinstance(value, str) and text[:1].isdigit() and text.replace("e", "").isdigit()
    )
    return f"'{text}" if risky else text


def _csv(columns: tuple[str, ...], rows: Iterable[Row]) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
        return buffer.getvalue()

    yield f"\ufeff{line(columns)}"  # without the mark, Excel misreads Chinese
    yield from (line(_cell(row.get(column)) for column in columns) for row in rows)


def lines_of(rows: Iterable[Row], columns: tuple[str, ...], form: str) -> Iterator[str]:
    return _csv(columns, rows) if form == "csv" else (f"{exact_json.dumps(row)}\n" for row in rows)


def _in_chunks(lines: Iterator[str]) -> Iterator[str]:
    chunk = list[str]()
    for line in lines:
        chunk.append(line)
        if len(chunk) == 200:
            yield "".join(chunk)
            chunk.clear()
    yield "".join(chunk)


class ExportingAdmin(RecordAdmin):
    list_before_template = "admin/reach/list_tools.html"
    exported_columns: tuple[str, ...]

    def exported(self, request: HttpRequest, rows: QuerySet[Any]) -> Iterable[Row]:
        raise NotImplementedError

    def get_urls(self) -> list[Any]:
        return [self.route("<slug:form>/export/", self._export), *super().get_urls()]

    def _export(self, request: HttpRequest, form: str) -> HttpResponseBase:
        require_reader_or_owner(request)
        if form not in ("csv", "jsonl"):
            raise Http404
        try:
            rows = self.exported(request, self.get_changelist_instance(request).queryset)
        except IncorrectLookupParameters:
            raise Http404 from None
        name = f"{self.opts.model_name}s.{form}"
        record(Kind.EXPORTED, {"object": name, "filters": request.GET.dict()}, actor=actor(request).label)
        lines = lines_of(rows, self.exported_columns, form)
        media = "text/csv; charset=utf-8" if form == "csv" else "application/jsonl"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return StreamingHttpResponse(_in_chunks(lines), content_type=media, headers=headers)
