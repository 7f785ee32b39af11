"""The queue of requests, whose items are batched for the one thread that runs the model."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

MAX_QUEUED_REQUESTS, MAX_QUEUED_CHARS = 256, 50_000_000
# A long request is done in turns, so that it holds up no other and stops when its client goes.
_TURN_ITEMS, _TURN_CHARS = 256, 50_000
_MAX_GATHER_SECONDS = 0.02


class Item(Protocol):
    @property
    def n_chars(self) -> int: ...


Work = Callable[[list[Any]], list[Any]]


class QueueFullError(Exception):
    pass


@dataclass(eq=False)
class _Job:
    work: Work
    items: Sequence[Item]
    n_chars: int
    answer: asyncio.Future[list[Any]]
    results: list[Any] = field(default_factory=list)


class Batcher:
    """All but the work itself happens on the event loop, so there are no locks."""

    def __init__(self) -> None:
        self._jobs = deque[_Job]()
        self._arrived = asyncio.Event()

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, work: Work, items: Sequence[Item]) -> asyncio.Future[list[Any]]:
        """`work` gives a result for each item. Cancelling the future drops those not begun."""
        n_chars = sum(item.n_chars for item in items)
        n_queued = sum(job.n_chars for job in self._jobs)
        if len(self._jobs) >= MAX_QUEUED_REQUESTS or n_queued + n_chars > MAX_QUEUED_CHARS:
            raise QueueFullError
        job = _Job(work, items, n_chars, asyncio.get_running_loop().create_future())
        job.answer.add_done_callback(lambda _: self._jobs.remove(job))
        self._jobs.append(job)
        self._arrived.set()
        return job.answer

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1, "he2eel") as worker:
            task = asyncio.create_task(self._take_turns(worker))
            try:
                yield
            finally:
                task.cancel()

    async def _take_turns(self, worker: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if not (turn := self._next_turn()):
                self._arrived.clear()
                await self._arrived.wait()
                continue
            work, parts = next(iter(turn)).work, list(turn.values())
            began = loop.time()
            outcomes = await loop.run_in_executor(worker, _run, work, parts)
            n_clients = len(self._jobs)
            for job, outcome in zip(turn, outcomes, strict=True):
                self._record(job, outcome)
            await self._gather(n_clients, min((loop.time() - began) / 2, _MAX_GATHER_SECONDS))

    async def _gather(self, n_clients: int, seconds: float) -> None:
        """Clients just answered tend to ask again at once, and each batch has a high fixed cost.

        Without this they would split into two halves that take turns. A lone client never waits.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while sum(not job.answer.done() for job in self._jobs) < n_clients:
                    self._arrived.clear()
                    await self._arrived.wait()

    def _next_turn(self) -> dict[_Job, list[Item]]:
        """From the first job in the queue, and from those after it that need the same work."""
        jobs = [job for job in self._jobs if not job.answer.done()]
        turn, n_items, n_chars = dict[_Job, list[Item]](), 0, 0
        for job in (job for job in jobs if job.work == jobs[0].work):
            if n_items >= _TURN_ITEMS or n_chars >= _TURN_CHARS:
                break
            turn[job] = []
            for item in job.items[len(job.results) : len(job.results) + _TURN_ITEMS - n_items]:
                if n_chars < _TURN_CHARS:
                    turn[job].append(item)
                    n_items, n_chars = n_items + 1, n_chars + item.n_chars
        return turn

    def _record(self, job: _Job, outcome: list[Any] | Exception) -> None:
        if job.answer.done():
            return
        if isinstance(outcome, Exception):
            job.answer.set_exception(outcome)
            return
        job.results += outcome
        if len(job.results) >= len(job.items):
            job.answer.set_result(job.results)
        else:
            self._jobs.remove(job)
            self._jobs.append(job)


def _run(work: Work, parts: list[list[Item]]) -> list[list[Any] | Exception]:
    """Where the batch fails, each request's part is tried alone."""
    try:
        results = iter(work([item for part in parts for item in part]))
        return [[next(results) for _ in part] for part in parts]
    except Exception as error:
        return [error] if len(parts) == 1 else [_run(work, [part])[0] for part in parts]
