"""A connection that its client cannot hold for ever."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_STALL_SECONDS = 20


class Connection(H11Protocol):
    """Uvicorn's only timer starts after an answer, and any byte stops it.

    Here a request's head must arrive in time, and an answer must be read. A body has its own limit.
    """

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timer for the first request's head."""
        super().connection_made(transport)
        self._watch()

    def on_response_complete(self) -> None:
        """Start the timer again, for the answer to be read and the next request to come."""
        super().on_response_complete()
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the timer."""
        self._stop_watching()
        super().connection_lost(exc)

    def _watch(self) -> None:
        self._stop_watching()
        n_unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(MAX_STALL_SECONDS, self._end_if_stalled, n_unsent)

    def _stop_watching(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _end_if_stalled(self, n_unsent_before: int) -> None:
        n_unsent = self.transport.get_write_buffer_size()
        has_request = self.cycle is not None and not self.cycle.response_complete
        if n_unsent == n_unsent_before and (n_unsent or not has_request):
            self.transport.abort()  # To close it would wait for the client to read.
        else:
            self._watch()
