"""From one operation to one action."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from probes.kinds.http.paths import PLACEHOLDER
from probes.kinds.http.probe import GATEWAY_HEADERS
from reach_platform.manifest.openapi.schemas import Schemas, Unusable, is_set

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_COLLECTIONS = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe"}
_DELIMITED = {"form": "comma", "simple": "comma", "spaceDelimited": "space", "pipeDelimited": "pipe"}
_PRECEDENCE = ("path", "body", "query", "header")  # of those that share a name, the first keeps it
_LONGEST_DESCRIPTION = 1000


@dataclass(frozen=True)
class Input:
    name: str
    location: str
    schema: Any
    required: bool
    style: str | None = None
    is_whole_body: bool = False


class Operation:
    def __init__(self, document: dict[str, Any], path: str, method: str, item: dict[str, Any]) -> None:
        self._schemas = Schemas(document)
        self._document, self._path, self._method = document, path, method
        self._shared, self._own = item.get("parameters") or [], item[method.lower()]
        self._body_keys: dict[str, Any] = {"body": "none"} if method in ("POST", "PUT", "PATCH") else {}

    def entry(self) -> dict[str, Any]:
        """Raises Unusable."""
        summary, more = (str(self._own.get(key) or "").strip() for key in ("summary", "description"))
        described = more if more.startswith(summary) else f"{summary.rstrip('.')}. {more}".strip()
        inputs = self._named(self._inputs())
        elsewhere = "query" if self._method in ("GET", "HEAD", "DELETE") else "body"
        root = {
            "type": "object",
            "properties": {name: given.schema for name, given in inputs.items()},
            "required": [name for name, given in inputs.items() if given.required],
        }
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
            },
            "sent_as": {
                n: given.name for n, given in inputs.items() if n != given.name and not given.is_whole_body
            },
            "styles": {name: given.style for name, given in inputs.items() if given.style},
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
            elif location == "cookie" or parameter.get("type") == "file":
                if required:
                    raise Unusable(f"it needs the {'cookie' if location == 'cookie' else 'file'} '{name}'")
            elif location == "formData":
                self._body_keys = {
                    "body": "multipart" if _MULTIPART in accepted and _FORM not in accepted else "form"
                }
                inputs.append(self._parameter(name, "body", parameter, required))
            elif not (location == "path" and name not in in_path) and not (
                location == "header" and name.lower() in {*GATEWAY_HEADERS, "accept", "accept-encoding"}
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
            raise Unusable(f"the {style} style of path parameters is not supported")
        whole = self._schemas.flattened(schema)
        options = [whole, *map(self._schemas.resolved, whole.get("oneOf") or whole.get("anyOf") or ())]
        kinds = str([option.get("type", "object" * ("properties" in option)) for option in options])
        if "array" not in kinds and "object" not in kinds:
            return None
        if "swagger" in self._document:
            return _COLLECTIONS.get(rules.get("collectionFormat", "csv"))
        if style == "deepObject":
            return "deep"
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
            kind.partition(";")[0].strip().lower(): media for kind, media in body.get("content", {}).items()
        }
        as_json = sorted(
            (k for k in content if k.endswith(("/json", "+json", "/*"))), key="application/json".__ne__
        )
        kind = next((kind for kind in (*as_json, _FORM, _MULTIPART) if kind in content), None)
        if kind is None:
            if content:
                raise Unusable(f"its body is {', '.join(content)}, not JSON or a form")
            return []
        media = content[kind] or {}
        self._body_keys = (
            {"body": {_FORM: "form", _MULTIPART: "multipart"}[kind]} if kind not in as_json else {}
        )
        if kind in as_json and kind != "application/json" and "*" not in kind:
            self._body_keys["media_type"] = kind
        whole = self._schemas.flattened(media.get("schema"))
        open_ended = whole.get("additionalProperties") or whole.keys() & {"oneOf", "anyOf"}
        if open_ended or not whole.get("properties"):
            if kind not in as_json and whole.get("type", "object") != "object":
                raise Unusable("its form is not an object")
            schema = self._schemas.convert(media.get("schema"))
            return [Input("body", "body", schema, is_set(body.get("required")), is_whole_body=True)]
        fields, required = self._schemas.writable(whole), whole.get("required") or ()
        if kind in as_json:
            return [
                Input(name, "body", self._schemas.convert(s), name in required) for name, s in fields.items()
            ]
        files = {name for name, schema in fields.items() if self._is_file(schema)}
        for name in sorted(files if files == fields.keys() else files & set(required)):
            raise Unusable(f"it needs the file '{name}'")
        rules = media.get("encoding", {})
        return [
            Input(
                name,
                "body",
                self._schemas.convert(s),
                name in required,
                self._style(rules.get(name, {}), s, "body"),
            )
            for name, s in fields.items()
            if name not in files
        ]

    def _is_file(self, node: Any) -> bool:
        schema = self._schemas.resolved(node)
        marks = (
            schema.get("format"),
            schema.get("contentEncoding"),
            self._schemas.resolved(schema.get("items")).get("format"),
        )
        return "binary" in marks or "contentMediaType" in schema
