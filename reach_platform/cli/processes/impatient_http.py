"""Closing connections whose client stalls. Uvicorn times only the pause after an answer."""

import asyncio
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

PATIENCE_SECONDS = 10  # to begin a request, and again to finish it
_SLOWEST_UPLOAD = 20_000  # each so many bytes of a body add a second
_UNREAD_ANSWER_MS = 20_000


class ImpatientProtocol(HttpToolsProtocol):
    _timer: asyncio.TimerHandle | None = None
    _extra_seconds = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # only Linux has it
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_ANSWER_MS)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._start_timer()

    def on_message_begin(self) -> None:
        self._stop_timer()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._extra_seconds += len(body) / _SLOWEST_UPLOAD
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._stop_timer()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.more_body:  # a pipelined request that has not all come
            self._start_timer()

    def shutdown(self) -> None:
        if self._waits_for_client():
            self.transport.close()
        else:
            super().shutdown()

    def _waits_for_client(self) -> bool:
        if self.cycle is None or self.cycle.response_complete:
            return True
        return self.cycle.more_body and not self.pipeline

    def _start_timer(self) -> None:
        if self._timer is None and self._waits_for_client():
            self._timer = self.loop.call_later(PATIENCE_SECONDS, self._time_is_up)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._extra_seconds = None, 0.0

    def _time_is_up(self) -> None:
        if self._extra_seconds:
            self._timer = self.loop.call_later(self._extra_seconds, self._time_is_up)
            self._extra_seconds = 0.0
        else:
            self.transport.abort()
