import re
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx

from agent_reach import Health, Request
from probes.kinds.base import (
    Effect,
    Grant,
    Kind,
    TokenRejected,
    network_security,
    object_schema,
    out_of_bounds,
    text_schema,
)
from probes.kinds.http import auth, paths
from probes.kinds.http.answers import REDIRECTS, head_of, refuses_credential, result_of
from probes.kinds.http.config import SHAPE, HttpAction, HttpConfig, header_name
from probes.kinds.http.plan import Plan, plan
from probes.kinds.http.transport import Answer, Transport
from probes.sandbox import progress
from probes.schema import SchemaError, did_you_mean

MOST_REDIRECTS = 5
GATEWAY_HEADERS = {"authorization", "host", "content-length", "content-type", "transfer-encoding"} | {
    "connection",
    "cookie",
    "idempotency-key",
    "reach-user",
    "traceparent",
}


class HttpProbe(Kind[HttpConfig, HttpAction]):
    Config = HttpConfig
    Definition = HttpAction
    most_in_flight = 250
    has_catch_all = True

    def describe(self) -> list[dict[str, Any]]:
        if not self.config.graphql:
            return self._catch_all()
        document = text_schema("A GraphQL document with only queries")
        query = {
            "name": f"{self.id}_query",
            "operation": "query",
            "description": f"Read from {self.id} with a GraphQL query.",
            "parameters": object_schema(
                "query", query=document, variables={"type": "object"}, operationName={"type": "string"}
            ),
        }
        return [*(self._catch_all() if self.config.allowed_paths else ()), query]

    def implied_actions(self) -> list[dict[str, Any]]:
        return self.describe()[-1:] if self.config.graphql else []

    def own_parameters(self, definition: HttpAction) -> dict[str, Any]:
        shape = object_schema("query", query={"type": "string"}, variables={"type": "object"})
        said = "Optional: the mutation's document, for the fields to return and for which arguments are enums"
        return {SHAPE: shape | {"description": said}} if definition.mutation else {}

    def renamed_fields(self, definition: HttpAction, params: dict[str, Any]) -> dict[str, str]:
        if not definition.is_graphql:
            return {}
        from probes.kinds.http import graphql

        return graphql.aliased_fields(params, is_mutation=bool(definition.mutation))

    def _catch_all(self) -> list[dict[str, Any]]:
        if not self.config.allowed_paths:
            raise SchemaError("an HTTP probe with no `actions` needs this list", "allowed_paths")
        properties = {
            "path": {"type": "string", "description": "The path to read, starting with /"},
            "query": {"type": "object", "description": "Query parameters by name"},
        }
        return [
            {
                "name": f"{self.id}_get",
                "description": f"Read from {self.id} with an HTTP GET.",
                "parameters": {"type": "object", "properties": properties, "required": ["path"]},
            }
        ]

    def effect(self, definition: HttpAction, declared: Effect | None) -> Effect:
        if definition.mutation:
            if declared == "read":
                raise SchemaError("a mutation cannot be a read", "effect")
            return "write"
        if declared == "read" and definition.method in ("PUT", "PATCH", "DELETE"):
            raise SchemaError(f"a {definition.method} cannot be a read", "effect")
        return declared or ("read" if definition.method in ("GET", "HEAD", "QUERY") else "write")

    def validate_action(self, definition: HttpAction, parameters: dict[str, Any]) -> None:
        declared, required = parameters.get("properties", {}), parameters.get("required", [])
        if definition.is_graphql:
            return self._validate_graphql(definition)
        if definition.path is None:
            if definition.method != "GET" or parameters != self._catch_all()[0]["parameters"]:
                raise SchemaError("this key is required", "path")
            return None
        if self.config.graphql and paths.segments(definition.path) == paths.segments(self.config.graphql):
            raise SchemaError("is the probe's `graphql`, whose actions name a `mutation`", "path")
        for name in definition.path_names:
            if name not in required and name not in definition.fixed:
                hint = did_you_mean(name, required)
                raise SchemaError(f"{{{name}}} must be a required parameter.{hint}", "path")
        for name in definition.fixed.keys() & declared.keys():
            raise SchemaError(
                "is also a parameter, but a fixed value is not the model's to set", "fixed", name
            )
        for name in definition.slashes.keys() - set(definition.path_names):
            raise SchemaError(
                f"is not in the path.{did_you_mean(name, definition.path_names)}", "slashes", name
            )
        if definition.body == "raw":
            in_body = [
                name for name in [*declared, *definition.fixed] if definition.location_of(name) == "body"
            ]
            if in_body != [definition.body_from] or self.config.auth.field:
                raise SchemaError(
                    "a raw body is the one parameter in `body_from`. Give the others `locations`", "body"
                )
        for key in ("locations", "sent_as", "styles", "part_types"):
            for name in getattr(definition, key).keys() - {*declared, *definition.fixed}:
                raise SchemaError(f"is not a parameter.{did_you_mean(name, declared)}", key, name)
        if definition.body_from and definition.body_from not in declared:
            raise SchemaError(
                f"is not a parameter.{did_you_mean(definition.body_from, declared)}", "body_from"
            )
        sent = set()
        for name in [*declared, *definition.fixed]:
            location, wire_name = definition.location_of(name), definition.sent_as.get(name, name)
            if location == "header":
                self._validate_header(wire_name)
            if (place := (location, wire_name.lower() if location == "header" else wire_name)) in sent:
                raise SchemaError(f"two values would be sent as '{wire_name}'", "sent_as", name)
            sent.add(place)
        allowed = self.config.allowed_paths
        # An action such as /{section}/7 may or may not fit; each call is checked anyway.
        known = definition.path.partition("{")[0].rpartition("/")[0] if definition.path_names else None
        if allowed is not None and not (
            paths.is_within(definition.path, allowed)
            or (known is not None and any(paths.is_within(path, [known]) for path in allowed))
        ):
            raise SchemaError(f"is outside `allowed_paths` ({', '.join(allowed)})", "path")
        return None

    def _validate_graphql(self, definition: HttpAction) -> None:
        key = "mutation" if definition.mutation else "operation"
        if not self.config.graphql:
            raise SchemaError("needs `graphql` on the probe", key)
        for name in definition.model_dump(exclude_defaults=True).keys() - {key, "response_headers"}:
            raise SchemaError(f"does not go with `{key}`", name)

    def _validate_header(self, name: str) -> None:
        try:
            header_name(name)
        except ValueError as error:
            raise SchemaError(str(error), "locations", name) from None
        if name.lower().replace("_", "-") in {*GATEWAY_HEADERS, self.config.auth.key_header.lower()}:
            raise SchemaError("this header is set by the gateway", "locations", name)

    def address(self, definition: HttpAction, params: dict[str, Any]) -> str:
        planned = plan(self.config, definition, params)
        return f"{planned.method} {str(planned.url).partition('?')[0]}"

    def own_address(self) -> str:
        return self.config.base_url

    def boundary(self) -> dict[str, str]:
        allowed = self.config.allowed_paths
        return {
            "Target": self.config.base_url,
            "Allowed paths": "those of its actions" if allowed is None else ", ".join(allowed),
        }

    def config_warnings(self) -> list[str]:
        client = self.config.auth
        if not (
            self.config.connects_accounts and client.scope and "user_scope" in client.authorization_params
        ):
            return []
        return [
            "`auth.scope` asks for a bot's token, which is never used as a person's. Remove it and keep "
            "`user_scope`. Anyone whose stored credential is the bot's must connect their account again."
        ]

    def warnings(self, definition: HttpAction) -> list[str]:
        return [
            f"Its path is sent with :{name} as it stands. For a parameter, write {{{name}}}."
            for name in re.findall(r"/:(\w+)", definition.path or "")
        ]

    def limits(self, definition: HttpAction) -> list[str]:
        if definition.path is not None or definition.is_graphql:
            return []
        return [f"Only these paths and those below them: {', '.join(self.config.allowed_paths or [])}."]

    def covers(self, wide: HttpAction, narrow: HttpAction) -> bool:
        if wide.is_graphql or narrow.is_graphql:
            return (wide.operation, wide.mutation) == (narrow.operation, narrow.mutation)
        if wide.path is None:
            return narrow.method == "GET" and "header" not in narrow.locations.values()
        return (wide.method, wide.path, wide.fixed) == (narrow.method, narrow.path, narrow.fixed)

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        url, config = httpx.URL(self.config.base_url), self.config
        authenticated = config.auth.type != "none" or bool(config.tls.cert_file)
        return network_security(url.host, authenticated=authenticated, encrypted=url.scheme == "https")

    @cached_property
    def _transport(self) -> Transport:
        return Transport(self.config.base_url, self.config.tls)

    async def invoke(self, request: Request) -> Any:
        definition = self.definition(request.definition)
        planned = plan(self.config, definition, request.params)
        headers = {"traceparent": request.traceparent}
        if request.caller:
            headers["Reach-User"] = quote(request.caller.username, safe="@+")
        if request.write:
            headers["Idempotency-Key"] = f'"{request.call_id}"'
        planned = replace(planned, headers=planned.headers | headers)

        answer = await self._send(planned, write=request.write, limit=request.max_result_size)
        for _ in range(0 if request.write else MOST_REDIRECTS):
            if answer.status not in REDIRECTS or "location" not in answer.headers:
                break
            planned = self._redirected(planned, answer)
            answer = await self._send(planned, write=False, limit=request.max_result_size)
        wanted = (
            self.config.response_headers
            if definition.response_headers is None
            else definition.response_headers
        )
        returned = {name: answer.headers[name] for name in wanted if name in answer.headers}
        progress.current.get().response = {
            "status": answer.status,
            "headers": returned,
            "http": head_of(answer, planned.url),
        }
        return result_of(answer, request, self.config.response)

    async def check(self) -> Health:
        path = self.config.health_path or next(iter(self.config.allowed_paths or []), "")
        url = httpx.URL(self.config.base_url + paths.encode(path))
        if self.config.auth.field:
            url = auth.with_query_value(url, self.config.auth.field, self.config.auth.main_secret)
        answer = await self._send(Plan("GET", url), write=False, limit=65536)
        status = answer.status
        detail = f"GET {path or '/'} answered {status}"
        if refuses_credential(answer, self.config.response):
            raise TokenRejected(detail, details={"credential": "rejected"})
        if status == 403:
            return Health(False, detail, "rejected")
        # Without a health path, a 404 or 405 still shows that the target is there.
        ok = status < (300 if self.config.health_path else 500)
        if self.config.auth.type == "none":
            return Health(ok, detail, "not needed")
        return Health(ok, detail, "valid" if status < 300 else "not verified")

    async def revoke(self) -> None:
        await self._transport.close()

    async def fetch_token(self, refresh: str | None) -> Grant:
        return await auth.fetch_token(
            self.config.auth, refresh, tls=self.config.tls, personal=self.config.personal_credentials
        )

    async def _send(self, planned: Plan, *, write: bool, limit: int) -> Answer:
        return await self._transport.send(auth.signed(planned, self.config.auth), write=write, limit=limit)

    def _redirected(self, planned: Plan, answer: Answer) -> Plan:
        base = httpx.URL(self.config.base_url)
        refusal = out_of_bounds("The target redirected outside `allowed_paths`; that was not followed.")
        try:
            url = planned.url.join(answer.headers["location"])
        except (httpx.InvalidURL, ValueError):
            raise refusal from None
        prefix = base.raw_path.decode().rstrip("/")
        allowed = [prefix + path for path in self.config.allowed_paths or []]
        same_origin = (url.scheme, url.host, url.port, url.userinfo) == (
            base.scheme,
            base.host,
            base.port,
            b"",
        )
        if not same_origin or not paths.is_within(url.raw_path.decode().partition("?")[0], allowed):
            raise refusal
        if answer.status in (307, 308) or planned.method == "HEAD":
            return replace(planned, url=url)
        return replace(planned, method="GET", url=url, content=None)
