"""From one operation to one action."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from probes.kinds.http.config import MEDIA_TYPE
from probes.kinds.http.paths import PLACEHOLDER
from probes.kinds.http.probe import GATEWAY_HEADERS
from reach_platform.manifest.openapi.schemas import Schemas, UnsupportedOperation, is_set, is_unset
from reach_platform.manifest.openapi.source import Source

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_COLLECTIONS = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe"}
_DELIMITED = {"form": "comma", "simple": "comma", "spaceDelimited": "space", "pipeDelimited": "pipe"}
_PRECEDENCE = ("path", "body", "query", "header")  # of those that share a name, the first keeps it
_LONGEST_DESCRIPTION = 1000
_BYTES = {
    "type": "object",
    "properties": {
        "base64": {"type": "string", "description": "The content, in Base64"},
        "media_type": {"type": "string", "description": "Such as application/pdf"},
        "filename": {"type": "string"},
    },
    "required": ["base64"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Input:
    name: str
    location: str
    schema: Any
    required: bool
    style: str | None = None
    is_whole_body: bool = False
    part_type: str | None = None


class Operation:
    def __init__(self, document: Source, path: str, method: str, item: dict[str, Any]) -> None:
        self._schemas = Schemas(document)
        self._document, self._path, self._method = document, path, method
        self._shared, self._own = item.get("parameters") or [], item[method.lower()]
        self._fixed_headers: dict[str, str] = {}
        self._body_keys: dict[str, Any] = (
            {"body": "none"} if method in ("POST", "PUT", "PATCH", "QUERY") else {}
        )

    def entry(self) -> dict[str, Any]:
        """Raises UnsupportedOperation."""
        summary, more = (str(self._own.get(key) or "").strip() for key in ("summary", "description"))
        self._document.count(len(summary) + len(more))
        described = more if more.startswith(summary) else f"{summary.rstrip('.')}. {more}".strip()
        inputs = self._named(self._inputs())
        elsewhere = "query" if self._method in ("GET", "HEAD", "DELETE") else "body"
        required = [name for name, given in inputs.items() if given.required]
        root = {"type": "object", "properties": {name: given.schema for name, given in inputs.items()}}
        # The fields that an optional body requires are needed only once any of its fields is given.
        optional = [
            n
            for n, given in inputs.items()
            if given.location == "body" and "optional_body" in self._body_keys
        ]
        root["required"] = [name for name in required if name not in optional]
        if together := [name for name in required if name in optional]:
            root["dependentRequired"] = {name: together for name in optional if [name] != together}
        entry = {
            "title": " ".join(summary.split())[:200],
            "description": described[:_LONGEST_DESCRIPTION] or f"{self._method} {self._path}",
            "method": self._method,
            "path": self._path,
            "risk": ["delete"] if self._method == "DELETE" else [],
            **self._body_keys,
            "body_from": next((name for name, given in inputs.items() if given.is_whole_body), None),
            "locations": {
                n: given.location for n, given in inputs.items() if given.location not in ("path", elsewhere)
            }
            | dict.fromkeys(self._fixed_headers, "header"),
            "fixed": self._fixed_headers,
            "sent_as": {
                n: given.name for n, given in inputs.items() if n != given.name and not given.is_whole_body
            },
            "styles": {name: given.style for name, given in inputs.items() if given.style},
            "part_types": {name: given.part_type for name, given in inputs.items() if given.part_type},
            "parameters": self._schemas.closed(root),
        }
        return {key: value for key, value in entry.items() if value}

    def _named(self, inputs: list[Input]) -> dict[str, Input]:
        named, taken = dict[str, Input](), Counter(given.name for given in inputs)
        for given in sorted(
            inputs, key=lambda given: (given.is_whole_body, _PRECEDENCE.index(given.location))
        ):
            name = given.name
            while name in named or (name != given.name and name in taken) or name == "reach_reason":
                name = f"{given.location}_{name}"
            named[name] = given
        return named

    def _inputs(self) -> list[Input]:
        listed = map(self._schemas.resolved, [*self._shared, *(self._own.get("parameters") or [])])
        declared = {(parameter["in"], parameter["name"]): parameter for parameter in listed}
        in_path = PLACEHOLDER.findall(self._path)
        for name in in_path:
            declared.setdefault(("path", name), {"type": "string"})
        inputs, accepted = list[Input](), self._own.get("consumes") or self._document.get("consumes") or []
        for (location, name), parameter in declared.items():
            required = location == "path" or is_set(parameter.get("required"))
            if location == "body":
                kinds = [kind for kind in accepted if kind not in (_FORM, _MULTIPART)] or ["application/json"]
                inputs += self._body({"content": dict.fromkeys(kinds, parameter), "required": required})
            elif location == "querystring":
                raise UnsupportedOperation(f"'{name}' is the whole query string, which is not supported")
            elif location == "cookie":
                if required:
                    raise UnsupportedOperation(f"it needs the cookie '{name}'")
            elif location == "formData":
                files = any(other.get("type") == "file" for other in declared.values())
                multipart = files or (_MULTIPART in accepted and _FORM not in accepted)
                self._body_keys = {"body": "multipart" if multipart else "form"}
                is_file = parameter.get("type") == "file"
                file = Input(name, "body", _bytes_schema(parameter), required)
                inputs.append(file if is_file else self._parameter(name, "body", parameter, required))
            elif location not in _PRECEDENCE:
                raise UnsupportedOperation(f"'{name}' is `in: {location}`, which is not a location")
            elif (location, name.lower()) == (
                "header",
                "accept",
            ):  # its default often names the API's version
                default = self._schemas.resolved(parameter.get("schema", parameter)).get("default")
                self._fixed_headers = {"Accept": default} if required and isinstance(default, str) else {}
            elif not (location == "path" and name not in in_path) and not (
                location == "header" and name.lower() in {*GATEWAY_HEADERS, "accept-encoding"}
            ):
                inputs.append(self._parameter(name, location, parameter, required))
        if "requestBody" in self._own:
            inputs += self._body(self._schemas.resolved(self._own["requestBody"]))
        return inputs

    def _parameter(self, name: str, location: str, parameter: dict[str, Any], required: bool) -> Input:
        as_json = next(iter(parameter.get("content", {}).values()), None)
        source = (as_json or parameter).get("schema", parameter)
        described = {"description": parameter["description"]} if parameter.get("description") else {}
        schema = self._schemas.convert(source | described)
        return Input(
            name, location, schema, required, "json" if as_json else self._style(parameter, source, location)
        )

    def _style(self, rules: dict[str, Any], schema: Any, location: str) -> str | None:
        style = rules.get("style", "simple" if location in ("path", "header") else "form")
        if style in ("label", "matrix"):
            raise UnsupportedOperation(f"the {style} style of path parameters is not supported")
        whole = self._schemas.flattened(schema)
        options = [whole, *map(self._schemas.resolved, whole.get("oneOf") or whole.get("anyOf") or ())]
        kinds = str([option.get("type", "object" * ("properties" in option)) for option in options])
        if "array" not in kinds and "object" not in kinds:
            return None
        if "swagger" in self._document:
            return _COLLECTIONS.get(rules.get("collectionFormat", "csv"))
        if style == "deepObject":
            return "deep"
        if style == "simple" and is_set(rules.get("explode")):
            return "pairs"
        if style == "simple" or not is_set(rules.get("explode", style == "form")):
            return _DELIMITED.get(style)
        # In a form, an object is JSON unless the document gives it a style.
        return (
            "spread"
            if "object" in kinds and (location == "query" or rules.keys() & {"style", "explode"})
            else None
        )

    def _body(self, body: dict[str, Any]) -> list[Input]:
        content = {
            kind.partition(";")[0].strip().lower(): media or {}
            for kind, media in body.get("content", {}).items()
        }
        if not content:
            return []
        as_json = sorted(
            (k for k in content if k.endswith(("/json", "+json", "*/*", "application/*"))),
            key="application/json".__ne__,
        )
        kind = next(kind for kind in (*as_json, _FORM, _MULTIPART, *content) if kind in content)
        media, required = content[kind], is_set(body.get("required"))
        if kind not in (*as_json, _FORM, _MULTIPART) or ("*" in kind and self._is_file(media.get("schema"))):
            return [self._raw_body(content, kind, required)]
        self._body_keys = {} if kind in as_json else {"body": "form" if kind == _FORM else "multipart"}
        if kind in as_json and kind != "application/json" and "*" not in kind:
            self._body_keys["media_type"] = kind
        whole = self._schemas.with_subtypes(media.get("schema"))
        open_ended = not is_unset(whole.get("additionalProperties") or False) or whole.keys() & {
            "oneOf",
            "anyOf",
            "patternProperties",
        }
        if open_ended or not whole.get("properties"):
            if kind not in as_json and whole.get("type", "object") != "object":
                raise UnsupportedOperation("its form is not an object")
            return [
                Input(
                    "body", "body", self._schemas.convert(media.get("schema")), required, is_whole_body=True
                )
            ]
        fields, needed = self._schemas.writable(whole), whole.get("required") or ()
        if not required and fields.keys() & needed:
            self._body_keys["optional_body"] = True
        if kind in as_json:
            return [
                Input(name, "body", self._schemas.convert(s), name in needed) for name, s in fields.items()
            ]
        rules = media.get("encoding", {})
        return [self._field(name, s, name in needed, rules.get(name, {}), kind) for name, s in fields.items()]

    def _raw_body(self, content: dict[str, Any], kind: str, required: bool) -> Input:
        """Where the target takes several types, the caller's `media_type` chooses."""
        schema = content[kind].get("schema")
        self._body_keys = {"body": "raw"} | (
            {"media_type": kind} if len(content) == 1 and "*" not in kind else {}
        )
        is_text = "media_type" in self._body_keys and (
            kind.startswith("text/") or kind.endswith(("xml", "yaml"))
        )
        described = {"description": f"The body, as {' or '.join(content)}"}
        given = {"type": "string"} if is_text and not self._is_file(schema) else _BYTES
        return Input("body", "body", given | described, required, is_whole_body=True)

    def _field(self, name: str, node: Any, required: bool, rules: dict[str, Any], kind: str) -> Input:
        schema, stated = self._schemas.resolved(node), str(rules.get("contentType", ""))
        part_type = stated if kind == _MULTIPART and re.fullmatch(MEDIA_TYPE, stated) else None
        if kind == _MULTIPART and self._is_file(node):
            file = _bytes_schema(schema)
            given = {"type": "array", "items": file} if schema.get("type") == "array" else file
            return Input(name, "body", given, required, part_type=part_type)
        style = "json" if stated.endswith("json") else self._style(rules, node, "body")
        if (
            kind == _MULTIPART
            and not (part_type or style)
            and self._schemas.flattened(node).get("type") == "object"
        ):
            part_type = "application/json"
        return Input(name, "body", self._schemas.convert(node), required, style, part_type=part_type)

    def _is_file(self, node: Any) -> bool:
        schema = self._schemas.resolved(node)
        marks = (
            schema.get("format"),
            schema.get("contentEncoding"),
            self._schemas.resolved(schema.get("items")).get("format"),
        )
        return "binary" in marks or "contentMediaType" in schema


def _bytes_schema(source: dict[str, Any]) -> dict[str, Any]:
    return _BYTES | {"description": str(source.get("description") or "A file")[:_LONGEST_DESCRIPTION]}
