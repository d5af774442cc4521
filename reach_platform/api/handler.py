"""Serving the routes that programs call: one hop to a thread, and none of the middleware that pages need."""

import io
from typing import Any

from a2wsgi.wsgi import build_environ
from django.core.handlers.base import BaseHandler
from django.core.handlers.exception import convert_exception_to_response
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from agent_reach import exact_json
from reach_platform.runtime.exchange import Message, Send
from reach_platform.runtime.threads import Threads

MONITORING = ("/healthz", "/readyz", "/metrics")  # asked by address, so under any host name


def _accepted(call: dict[str, Any]) -> HttpResponse:
    return HttpResponse(exact_json.dumps(call), status=202, content_type="application/json")


class AgentHandler(BaseHandler):
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._view_middleware = self._template_response_middleware = self._exception_middleware = list[Any]()
        self._middleware_chain = convert_exception_to_response(self._for_our_host)

    def _for_our_host(self, request: HttpRequest) -> HttpResponseBase:
        if request.path not in MONITORING:
            request.get_host()  # raises for any other
        return self._get_response(request)  # type: ignore[attr-defined]

    async def __call__(self, scope: Message, body: bytes, send: Send) -> None:
        def respond() -> Any:
            return self.get_response(WSGIRequest(dict(build_environ(scope, io.BytesIO(body)))))  # type: ignore[arg-type]

        answers_with_a_call = scope["path"].startswith("/api/v1/calls")
        response = await self._threads.run(respond, if_cut_off=_accepted if answers_with_a_call else None)
        content = response.content
        headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in response.items()]
        headers += [(b"content-length", b"%d" % len(content)), (b"x-content-type-options", b"nosniff")]
        await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": content})
