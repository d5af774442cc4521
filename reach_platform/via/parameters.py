"""From a program's request to an action's parameters. It is the reverse of `probes/kinds/http/plan.py`."""

import re
from collections import defaultdict
from typing import Any

from agent_reach import binary, exact_json
from probes.kinds.http.config import HttpAction
from probes.kinds.http.styles import SEPARATORS, text_of
from probes.parameters import alternatives_of
from reach_platform.via import bodies
from reach_platform.via.bodies import Pairs, refused
from reach_platform.via.exchange import Incoming
from reach_platform.via.routes import Match

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][-+]?[0-9]{1,2})?")


class _Reader:
    def __init__(self, match: Match, request: Incoming) -> None:
        self.request, self.root = request, match.action.parameters
        self.action: HttpAction = match.action.defined
        self.declared: dict[str, Any] = self.root["properties"]

    def _types(self, schema: Any) -> set[str]:
        parts = alternatives_of(schema, self.root)
        named = (
            part.get("type") or ["integer" for one in part.get("enum", ()) if type(one) is int]
            for part in parts
        )
        return {kind for kinds in named for kind in ([kinds] if isinstance(kinds, str) else kinds)}

    def _inner(self, schema: Any, name: str | None = None) -> Any:
        """That of a property, or of a list's items."""
        parts = alternatives_of(schema, self.root)
        if name is None:
            return {"anyOf": [part.get("items") for part in parts]}
        return {
            "anyOf": [
                part.get("properties", {}).get(name, part.get("additionalProperties")) for part in parts
            ]
        }

    def _typed(self, text: Any, schema: Any) -> Any:
        """What does not fit stays text, which the schema then refuses."""
        types = self._types(schema)
        if not isinstance(text, str) or "string" in types:
            return text
        if types & {"integer", "number"} and _NUMBER.fullmatch(text):
            return exact_json.loads(text)
        if "boolean" in types and text.lower() in ("true", "false"):
            return text.lower() == "true"
        return bodies.json_in(text) if "object" in types and text.startswith("{") else text

    def _value(self, name: str, texts: list[Any], schema: Any) -> Any:
        style, types = self.action.styles.get(name), self._types(schema)
        may_repeat = "array" in types or (not types and name not in self.declared)
        if len(texts) > 1 and (not may_repeat or style not in (None, "spread")):
            raise refused(f"'{name[:64]}' is given twice.", name)
        if style == "json":
            return bodies.json_in(texts[0])
        if style in SEPARATORS and types & {"array", "object"}:
            texts = texts[0].split(SEPARATORS[style]) if texts[0] else []
            if "array" not in types:
                flat = [part for text in texts for part in text.split("=", 1)] if style == "pairs" else texts
                return self._fields(list(zip(flat[::2], [*flat[1::2], ""], strict=False)), schema)
        if "array" in types or len(texts) > 1:
            return [self._typed(text, self._inner(schema)) for text in texts]
        return self._typed(texts[0], schema)

    def _fields(self, pairs: Pairs, schema: Any) -> dict[str, Any]:
        grouped = _grouped(pairs)
        return {name: self._value(name, texts, self._inner(schema, name)) for name, texts in grouped.items()}

    def _deep(self, pairs: Pairs, schema: Any) -> Any:
        """Each name is what is left of one such as `items[0][price]`."""
        if all(name == "" for name, _ in pairs):
            return self._value("", [value for _, value in pairs], schema)
        inner: Pairs = []
        for place, (name, value) in enumerate(pairs):
            if not (step := re.fullmatch(r"\[([^][]*)]((\[[^][]*]){0,8})", name)):
                raise refused("A bracketed name is malformed, or nested too deeply.")
            inner.append((step[1] or f"{place}", (step[2], value)))
        if "array" in self._types(schema):
            return [self._deep(rest, self._inner(schema)) for rest in _grouped(inner).values()]
        return {name: self._deep(rest, self._inner(schema, name)) for name, rest in _grouped(inner).items()}

    def _names_in(self, location: str) -> dict[str, str]:
        """By the name at the target."""
        names = (
            name for name in (*self.declared, *self.action.fixed) if self.action.location_of(name) == location
        )
        return {self.action.sent_as.get(name, name): name for name in names if name != self.action.body_from}

    def _from_pairs(self, pairs: Pairs, location: str) -> dict[str, Any]:
        names, styles = self._names_in(location), self.action.styles
        spread = [
            name
            for name in names.values()
            if styles.get(name) == "spread" and "object" in self._types(self.declared.get(name))
        ]
        rest_to = (
            self.action.body_from
            if location == "body" and self.action.body_from
            else next(iter(spread), None)
        )
        plain, deep, rest = Pairs(), Pairs(), Pairs()
        for key, value in pairs:
            stem, bracket, tail = key.partition("[")
            if key in names and names[key] != rest_to:
                plain.append((names[key], value))
            elif bracket and styles.get(names.get(stem, "")) == "deep":
                deep.append((names[stem], (bracket + tail, value)))
            else:
                rest.append((key, value))
        if rest and not rest_to:
            raise _undeclared([key for key, _ in rest], "query key" if location == "query" else "field")
        params = {
            name: self._value(name, texts, self.declared.get(name)) for name, texts in _grouped(plain).items()
        }
        params |= {name: self._deep(tails, self.declared.get(name)) for name, tails in _grouped(deep).items()}
        return params | ({rest_to: self._fields(rest, self.declared[rest_to])} if rest_to and rest else {})

    def _from_headers(self) -> dict[str, Any]:
        names, given = (
            {sent.lower(): name for sent, name in self._names_in("header").items()},
            self.request.headers,
        )
        if conditions := [header for header in given if header.startswith("if-") and header not in names]:
            raise _undeclared(conditions, "header")
        # A fixed header is sent whatever the program's own is, as with `Accept`.
        wanted = {header: name for header, name in names.items() if header in given and name in self.declared}
        return {
            name: self._value(name, [given[header]], self.declared[name]) for header, name in wanted.items()
        }

    def _require_media_type(self, *accepted: str) -> None:
        """Among kinds of JSON patch, the media type says what the body means."""
        given, own = bodies.media_type_of(self.request), self.action.media_type
        if own:
            accepted = (own.lower(), *(() if "patch" in own else accepted))
        if given not in accepted:
            raise refused(
                f"This action takes a body of the type {accepted[0]}, and not {given[:64] or 'one without a type'}."
            )

    def _from_body(self) -> dict[str, Any]:
        request, action = self.request, self.action
        if not request.body:
            return {}
        if request.headers.get("content-encoding", "identity") != "identity":
            raise refused("A compressed body is not accepted.")
        if action.body == "raw":
            return {action.body_from or "": self._raw()}
        if action.body in ("form", "multipart"):
            self._require_media_type(
                *((bodies.FORM,) if action.body == "form" else (bodies.MULTIPART, bodies.FORM))
            )
            is_form = bodies.media_type_of(request) == bodies.FORM
            return self._from_pairs(
                bodies.pairs_in(request.body) if is_form else bodies.parts_in(request), "body"
            )
        self._require_media_type("application/json", "")
        value, names = bodies.json_in(request.body), self._names_in("body")
        if not isinstance(value, dict):
            if not action.body_from:
                raise refused("The body must be a JSON object.")
            return {action.body_from: value}
        params, rest = (
            {names[key]: item for key, item in value.items() if key in names},
            {k: v for k, v in value.items() if k not in names},
        )
        if rest and not action.body_from:
            raise _undeclared(list(rest), "field")
        return params | ({action.body_from: rest} if action.body_from else {})

    def _raw(self) -> Any:
        if self.action.media_type:
            self._require_media_type(binary.UNKNOWN_TYPE, "")
        if "object" in self._types(self.declared[self.action.body_from or ""]):
            return binary.encode(
                self.request.body, self.request.headers.get("content-type", binary.UNKNOWN_TYPE)
            )
        try:
            return self.request.body.decode()
        except UnicodeError:
            raise refused("This action takes text in UTF-8.") from None

    def read(self, path_values: dict[str, str]) -> dict[str, Any]:
        query = bodies.pairs_in(self.request.query)
        if self.action.path is None:
            if self.request.body:
                raise refused("This action takes no body.")
            fields = self._from_headers() | self._fields(query, None)
            return {"path": self.request.path or "/"} | ({"query": fields} if fields else {})
        params = {
            name: self._value(name, [text], self.declared.get(name)) for name, text in path_values.items()
        }
        params |= self._from_pairs(query, "query") | self._from_headers() | self._from_body()
        for name, value in self.action.fixed.items():
            if name in params and text_of(params.pop(name)) != text_of(value):
                raise refused(f"'{name}' is fixed for this action, and cannot have that value.", name)
        return params


def _grouped(pairs: Pairs) -> dict[str, list[Any]]:
    grouped = defaultdict(list)
    for name, value in pairs:
        grouped[name].append(value)
    return grouped


def _undeclared(names: list[str], what: str) -> Exception:
    """Dropping one, such as `dryRun` or a filter, would change what the request does."""
    names = list(dict.fromkeys(names))[:10]
    listed = ", ".join(repr(name[:64]) for name in names)
    return refused(
        f"The action does not declare the {what} {listed}. Leave it out, or ask an administrator.", *names
    )


def parameters_of(match: Match, request: Incoming) -> dict[str, Any]:
    """Raises ProbeError."""
    return _Reader(match, request).read(match.values)
