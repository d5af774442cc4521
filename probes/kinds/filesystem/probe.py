import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from agent_reach import Health, ProbeError, Request
from agent_reach.text import encoding_named
from probes.kinds.base import Effect, Kind, KindConfig, invalid, object_schema, out_of_bounds, text_schema
from probes.kinds.filesystem import delimited, reading, workbooks, writing
from probes.kinds.filesystem.paths import first_text_files, folder_at, resolve_in_root
from probes.kinds.filesystem.reading import LINES, ROWS
from probes.kinds.filesystem.text_files import Written, asked_encoding, rewritten, text_or_none
from probes.kinds.undo import Blocker
from probes.project import located
from probes.sandbox.progress import mark_unsent
from probes.schema import OneOrMore, Schema, SchemaError
from probes.units import FileSize, byte_count

MOST_ITEMS = 10_000
_LONGEST_OBSERVED = 100_000


Extension = Annotated[str, AfterValidator(lambda text: "." + text.strip().lstrip("*.").lower())]


class FilesystemConfig(KindConfig):
    target_keys = ("root",)
    unbound_keys = ("read_only", "allow_extensions", "max_file_size")

    root: Annotated[str, Field(min_length=1)]
    read_only: bool = True
    allow_extensions: Annotated[list[Extension], OneOrMore] | None = None
    max_file_size: FileSize = "10MB"
    encoding: Annotated[str, AfterValidator(encoding_named)] | None = None


class FilesystemAction(Schema):
    operation: Literal["list", "read", "write"]


class FilesystemProbe(Kind[FilesystemConfig, FilesystemAction]):
    Config = FilesystemConfig
    Definition = FilesystemAction
    isolated = True
    data_paths = ("rows", "text")

    def describe(self) -> list[dict[str, Any]]:
        path = text_schema("The file's path, relative to the root")
        encoding = text_schema("Only when an error asks for it. Such as gb18030 or cp1252.")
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
            "delimiter": text_schema("Only when an error asks for it", enum=list(delimited.DELIMITERS)),
        }
        offered = {
            "list": (
                f"List a folder of {self.id}.",
                object_schema(path=text_schema("Default: the root"), **paging),
            ),
            "read": (
                f"Read a file of {self.id}: lines of text, or rows from CSV, TSV and Excel.",
                object_schema("path", path=path, **paging, **tabular, encoding=encoding),
            ),
            "write": (
                f"Create or replace a text file in {self.id}.",
                object_schema(
                    "path", "content", path=path, content=text_schema("The whole new text"), encoding=encoding
                ),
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
        default = self.default_parameters(definition.operation) or {}
        # A manifest that was downloaded before `encoding` existed lists the other parameters.
        others = {name: rule for name, rule in default.get("properties", {}).items() if name != "encoding"}
        if parameters not in (default, default | {"properties": others}):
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
            if inner.suffix.lower() in workbooks.SUFFIXES:
                raise invalid("path", "Only text can be written. Write a .csv file instead.")
            if len(params["content"]) > byte_count(self.config.max_file_size):
                raise invalid("content", f"A file may be at most {self.config.max_file_size}.")
        return base, inner

    def address(self, definition: FilesystemAction, params: dict[str, Any]) -> str:
        base, inner = self._place(definition.operation, params)
        return f"{definition.operation} {base / inner}"

    def renamed_fields(self, definition: FilesystemAction, params: dict[str, Any]) -> dict[str, str]:
        renaming = ("header_row", "delimiter", "encoding") if definition.operation == "read" else ()
        return next(({"*": name} for name in renaming if name in params), {})

    def config_warnings(self) -> list[str]:
        if self.config.encoding:
            return []
        unreadable = []
        for name in first_text_files(located(self.config.root)):
            with contextlib.suppress(ProbeError, OSError):
                if self._text(self._content(*self._place("read", {"path": name})), {}) is None:
                    unreadable.append(name)
        advice = "Give the probe its encoding, such as `encoding: gb18030` or `encoding: cp1252`."
        return [f"{name} is not UTF-8 text, so reading it fails. {advice}" for name in unreadable[:1]]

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
        whole = "It replaces the whole file: read all of a file before you write it back."
        return [files, *{"read": [pages], "write": [whole]}.get(definition.operation, [])]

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

    def _read(self, base: Path, inner: Path, request: Request) -> dict[str, Any]:
        return reading.read(inner, self._content(base, inner), request, self._usual_encoding)

    @property
    def _usual_encoding(self) -> str:
        return self.config.encoding or "utf-8"

    def _text(self, content: bytes, params: dict[str, Any]) -> str | None:
        return text_or_none(content, asked_encoding(params.get("encoding")) or self._usual_encoding)

    def _earlier(self, base: Path, inner: Path) -> bytes | None:
        try:
            return self._content(base, inner)
        except FileNotFoundError:
            return None

    def _rewritten(self, params: dict[str, Any], earlier: bytes | None) -> Written:
        asked = asked_encoding(params.get("encoding"))
        written = rewritten(params["content"], earlier or b"", asked, self._usual_encoding)
        if len(written.content) > byte_count(self.config.max_file_size):
            raise invalid("content", f"A file may be at most {self.config.max_file_size}.")
        return written

    def _write(self, base: Path, inner: Path, request: Request) -> dict[str, Any]:
        current = partial(self._content, base, inner)
        if request.restore:
            return writing.restore(base, inner, request.restore, current)
        written = self._rewritten(request.params, self._earlier(base, inner))
        writing.write(base, inner, written.content, earlier=current if request.keep_undo else None)
        return {"size": len(written.content), "encoding": written.encoding}

    def _state(self, content: bytes | None, params: dict[str, Any]) -> dict[str, Any]:
        if content is None:
            return {"exists": False}
        state = {"exists": True, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        text = self._text(content, params) if len(content) <= _LONGEST_OBSERVED else None
        return state if text is None else state | {"text": text}

    def observe(self, request: Request, earlier: Any) -> Any:
        with _as_probe_errors():
            return self._state(self._earlier(*self._place("write", request.params)), request.params)

    def preview(self, request: Request) -> Any:
        """`before` has the whole text, which `state` lacks for a long file."""
        params = request.params
        base, inner = self._place("write", params)
        with _as_probe_errors():
            content = self._earlier(base, inner)
            found = {
                "state": self._state(content, params),
                "before": {"text": self._text(content or b"", params)},
            }
            if not request.restore:
                return found | {"text": self._rewritten(params, content).text}
            restored = writing.check(base / inner, request.restore, partial(self._content, base, inner))
        text = self._text(restored or b"", params)
        return found | {"text": text or "", "deletes": restored is None, "restores_bytes": text is None}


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
