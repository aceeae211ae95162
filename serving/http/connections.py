"""Drops a client that stalls. Uvicorn times out only the idle ones, between two requests."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

STALL_SECONDS = 10  # to send a whole request, or to take a reply


class Connection(HttpToolsProtocol):
    _is_receiving = True
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._is_receiving = True
        super().data_received(data)
        self._start_timer()

    def on_message_begin(self) -> None:
        self._is_receiving = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_receiving = False
        self._stop_timer()
        self._start_timer()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._start_timer()

    def _is_waiting_for_client(self) -> bool:
        return self._is_receiving or self.transport.get_write_buffer_size() > 0

    def _start_timer(self) -> None:
        if self._timer is None and self._is_waiting_for_client():
            self._timer = self.loop.call_later(STALL_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        self._timer = None
        if self._is_waiting_for_client():
            self.transport.abort()
