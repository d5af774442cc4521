import codecs
import contextlib
import hashlib
import mimetypes
import os
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from agent_reach import Health, ProbeError, Request, binary
from probes.kinds.base import Effect, Kind, KindConfig, invalid, object_schema, out_of_bounds, text_schema
from probes.kinds.filesystem import tables, writing
from probes.kinds.filesystem.paths import folder_at, resolve_in_root
from probes.kinds.undo import Blocker
from probes.kinds.values import is_binary_type
from probes.project import located
from probes.sandbox.progress import mark_unsent
from probes.schema import OneOrMore, Schema, SchemaError
from probes.units import FileSize, byte_count

ROWS, LINES, MOST_ITEMS = 100, 1000, 10_000
_LONGEST_OBSERVED = 100_000
_ALWAYS_BYTES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("expected an encoding such as utf-8 or gb18030") from None
    found = codecs.lookup(name).name
    return "gbk" if found == "gb2312" else found  # files that are labelled gb2312 are GBK in practice


Extension = Annotated[str, AfterValidator(lambda text: "." + text.strip().lstrip("*.").lower())]


class FilesystemConfig(KindConfig):
    target_keys = ("root",)
    unbound_keys = ("read_only", "allow_extensions", "max_file_size")

    root: Annotated[str, Field(min_length=1)]
    read_only: bool = True
    allow_extensions: Annotated[list[Extension], OneOrMore] | None = None
    max_file_size: FileSize = "10MB"
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None


class FilesystemAction(Schema):
    operation: Literal["list", "read", "write"]


class FilesystemProbe(Kind[FilesystemConfig, FilesystemAction]):
    Config = FilesystemConfig
    Definition = FilesystemAction
    isolated = True
    data_paths = ("rows", "text")

    def describe(self) -> list[dict[str, Any]]:
        path = text_schema("The file's path, relative to the root")
        paging = {
            "offset": {"type": "integer", "minimum": 0, "description": "How many to skip"},
            "limit": {
                "type": "integer",
                "minimum": 1,
                "maximum": MOST_ITEMS,
                "description": "How many to return",
            },
        }
        tabular = {
            "sheet": text_schema("A workbook's sheet. Default: the first with data."),
            "header_row": {
                "type": "integer",
                "minimum": 1,
                "maximum": 50,
                "description": "If the columns are wrong: which non-blank row has the headings",
            },
            "delimiter": text_schema("Only when an error asks for it", enum=list(tables.DELIMITERS)),
        }
        offered = {
            "list": (
                f"List a folder of {self.id}.",
                object_schema(path=text_schema("Default: the root"), **paging),
            ),
            "read": (
                f"Read a file of {self.id}: lines of text, or rows from CSV, TSV and Excel.",
                object_schema("path", path=path, **paging, **tabular),
            ),
            "write": (
                f"Create or replace a text file in {self.id}.",
                object_schema("path", "content", path=path, content=text_schema("The whole new text")),
            ),
        }
        return [
            {
                "name": f"{self.id}_{operation}",
                "description": text,
                "operation": operation,
                "parameters": schema,
            }
            for operation, (text, schema) in offered.items()
            if operation != "write" or not self.config.read_only
        ]

    def effect(self, definition: FilesystemAction, declared: Effect | None) -> Effect:
        if definition.operation == "write" and declared == "read":
            raise SchemaError("writing a file cannot be a read", "effect")
        return "write" if definition.operation == "write" else "read"

    def validate_action(self, definition: FilesystemAction, parameters: dict[str, Any]) -> None:
        if definition.operation == "write" and self.config.read_only:
            raise SchemaError("writing needs `read_only: false` on the probe", "operation")
        if parameters != self.default_parameters(definition.operation):
            raise SchemaError("a file action has no `parameters` of its own", "operation")

    def _allows(self, name: str) -> bool:
        allowed = self.config.allow_extensions
        return allowed is None or name.lower().endswith(tuple(allowed))

    def _place(self, operation: str, params: dict[str, Any]) -> tuple[Path, Path]:
        base, inner = resolve_in_root(self.config.root, params.get("path", ""))
        if operation != "list" and not (inner.name and self._allows(inner.name)):
            raise out_of_bounds(f"Only these files are allowed: {self.boundary()['Extensions']}.")
        if operation == "write":
            if self.config.read_only:
                raise out_of_bounds("This probe is read-only.")
            if inner.suffix.lower() in tables.WORKBOOKS:
                raise invalid("path", "Only text can be written. Write a .csv file instead.")
            if len(self._encoded(params["content"])) > byte_count(self.config.max_file_size):
                raise invalid("content", f"A file may be at most {self.config.max_file_size}.")
        return base, inner

    def address(self, definition: FilesystemAction, params: dict[str, Any]) -> str:
        base, inner = self._place(definition.operation, params)
        return f"{definition.operation} {base / inner}"

    def renamed_fields(self, definition: FilesystemAction, params: dict[str, Any]) -> dict[str, str]:
        return next(({"*": name} for name in ("header_row", "delimiter") if name in params), {})

    def boundary(self) -> dict[str, str]:
        allowed = self.config.allow_extensions
        return {
            "Target": str(located(self.config.root)),
            "Access": "read-only" if self.config.read_only else "read and write",
            "Extensions": "any" if allowed is None else ", ".join(allowed),
            "Largest file": self.config.max_file_size,
        }

    def limits(self, definition: FilesystemAction) -> list[str]:
        files = f"Files up to {self.config.max_file_size}; extensions: {self.boundary()['Extensions']}."
        pages = f"Returns {ROWS} rows or {LINES} lines unless `limit` is given; `truncated` says when more follow."
        return [files, pages] if definition.operation == "read" else [files]

    def resource(self, definition: FilesystemAction, params: dict[str, Any]) -> str:
        return self.address(definition, params)

    def observes(self, definition: FilesystemAction) -> bool:
        return True

    def undo_blocker(self, definition: FilesystemAction) -> Blocker | None:
        return None

    def check(self) -> Health:
        with _as_probe_errors(), folder_at(*resolve_in_root(self.config.root, "")) as folder:
            if not self.config.read_only and not os.access(".", os.W_OK, dir_fd=folder):
                return Health(False, "The root is not writable.", "not needed")
        return Health(True, "The root is readable.", "not needed")

    def survey(self) -> list[str]:
        with _as_probe_errors():
            listed = self._list(*self._place("list", {}), Request("", "", {"limit": 20}, False, 0, 0))
        return [entry["name"] for entry in listed["entries"]]

    def invoke(self, request: Request) -> Any:
        mark_unsent()
        operation = self.definition(request.definition).operation
        base, inner = self._place(operation, request.params)
        with _as_probe_errors():
            return {"path": str(inner), **getattr(self, f"_{operation}")(base, inner, request)}

    def _list(self, base: Path, inner: Path, request: Request) -> dict[str, Any]:
        offset, limit = int(request.params.get("offset", 0)), int(request.params.get("limit", LINES))
        entries: list[dict[str, Any]] = []
        with folder_at(base, inner) as folder:
            names = sorted(os.listdir(folder))  # noqa: PTH208 (a descriptor)
        for name in names:
            with contextlib.suppress(ProbeError, OSError):
                real = resolve_in_root(self.config.root, str(inner / name))[1]
                status = (base / real).stat()
                modified = datetime.fromtimestamp(status.st_mtime, UTC).isoformat(timespec="seconds")
                entry = {"name": name, "path": str(inner / name), "modified": modified}
                if stat.S_ISDIR(status.st_mode):
                    entries.append(entry | {"type": "folder"})
                elif stat.S_ISREG(status.st_mode) and self._allows(real.name):
                    entries.append({**entry, "type": "file", "size": status.st_size})
            if len(entries) > offset + limit:
                break
        return {"entries": entries[offset : offset + limit], "truncated": len(entries) > offset + limit}

    def _content(self, base: Path, inner: Path) -> bytes:
        largest = byte_count(self.config.max_file_size)
        with folder_at(base, inner.parent) as folder:
            if not stat.S_ISREG(os.stat(inner.name, dir_fd=folder, follow_symlinks=False).st_mode):
                raise out_of_bounds("That is not an ordinary file.")
            descriptor = os.open(inner.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with os.fdopen(descriptor, "rb") as file:
            if os.fstat(descriptor).st_size > largest:
                message = f"The file is larger than {self.config.max_file_size}, so it is not read."
                raise ProbeError(message, code="result_too_large", callers_fault=True)
            return file.read(largest)

    def _decoded(self, content: bytes) -> tuple[str, str]:
        return tables.decoded(content, self.config.encoding)

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self.config.encoding or "utf-8")
        except UnicodeEncodeError:
            raise invalid(
                "content", f"Some characters cannot be written in {self.config.encoding}."
            ) from None

    def _read(self, base: Path, inner: Path, request: Request) -> dict[str, Any]:
        params, content, suffix = request.params, self._content(base, inner), inner.suffix.lower()
        offset, limit = int(params.get("offset", 0)), int(params.get("limit", 0))
        media_type = mimetypes.guess_type(inner.name)[0] or ""
        # The system's table names many a source file, such as .ts, as media, so the content decides too.
        is_media = is_binary_type(media_type) and (b"\0" in content or suffix in _ALWAYS_BYTES)
        if is_media and suffix not in tables.WORKBOOKS:
            return binary.encode(content, media_type)
        if suffix in tables.WORKBOOKS:
            rows, about = tables.workbook_rows(content, params.get("sheet"))
        else:
            text, encoding = self._decoded(content)
            about = {"encoding": encoding}
            if suffix not in tables.DELIMITED:
                lines, end = text.splitlines(keepends=True), offset + (limit or LINES)
                return {
                    "text": "".join(lines[offset:end]),
                    "truncated": len(lines) > end,
                    "total_lines": len(lines),
                    **about,
                }
            rows = tables.delimited_rows(text, suffix, params.get("delimiter"))
        return (
            tables.page(
                rows,
                offset=offset,
                limit=limit or ROWS,
                size=request.max_result_size,
                header_row=int(params.get("header_row", 0)),
            )
            | about
        )

    def _write(self, base: Path, inner: Path, request: Request) -> dict[str, Any]:
        current = partial(self._content, base, inner)
        if request.restore:
            return writing.restore(base, inner, request.restore, current)
        content = self._encoded(request.params["content"])
        writing.write(base, inner, content, earlier=current if request.keep_undo else None)
        return {"size": len(content)}

    def observe(self, request: Request, earlier: Any) -> Any:
        with _as_probe_errors():
            try:
                content = self._content(*self._place("write", request.params))
            except FileNotFoundError:
                return {"exists": False}
        state = {"exists": True, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        with contextlib.suppress(ProbeError):
            state |= {"text": self._decoded(content)[0]} if len(content) <= _LONGEST_OBSERVED else {}
        return state

    def preview(self, request: Request) -> Any:
        state = self.observe(request, None)
        if not request.restore:
            return {"state": state, "text": request.params["content"][:_LONGEST_OBSERVED]}
        base, inner = self._place("write", request.params)
        with _as_probe_errors():
            before = writing.check(base / inner, request.restore, partial(self._content, base, inner))
        text = ""
        with contextlib.suppress(ProbeError):
            text = self._decoded(before or b"")[0][:_LONGEST_OBSERVED]
        return {"state": state, "text": text, "deletes": before is None}


@contextlib.contextmanager
def _as_probe_errors() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise ProbeError(
            f"{error.strerror}. List the folder to see what is there.", callers_fault=True
        ) from None
    except OSError as error:
        raise ProbeError(f"The file system refused this: {error.strerror}. Nothing was changed.") from None
