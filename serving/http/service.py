"""Runs the `Recommender` for an event loop: quick reads on the loop itself, and all that may wait on threads."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from shortlist.config import Config
from shortlist.errors import ShortlistError, StoreError
from shortlist.feature_repo.journal import Receipt
from shortlist.forks import now_and_after_forks
from shortlist.serving.http.access import Access
from shortlist.serving.http.logs import log
from shortlist.serving.http.metrics import Metrics
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.manager import ReleaseManager
from shortlist.serving.recommender import Recommender
from shortlist.serving.writes import Checked, checked_events

Result = TypeVar("Result")

WATCH_SECONDS, RETRY_SECONDS = 0.25, 5
MOST_AT_ONCE = 64  # requests in one write
MOST_WAITING, WAIT_SECONDS = 1000, 3  # writes in the queue, and how long each may wait there and again for the lock
OVERLOADED = "Writes are coming faster than they can be made, and this one was not. Try again."


class Service:
    def __init__(self, manager: ReleaseManager, access: Access) -> None:
        self.manager, self.access, self.metrics = manager, access, Metrics(manager)
        self.recommender = Recommender(manager, write_patience=WAIT_SECONDS)
        self.on_settings: Callable[[Config], None] = lambda settings: None  # told of each sound edit
        now_and_after_forks(self._without_threads)

    def _without_threads(self) -> None:
        # Apart, so that writes that queue for the workspace's lock keep no read waiting.
        self._writer, self._readers = ThreadPoolExecutor(1, "write"), ThreadPoolExecutor(2, "read")
        self._loader = ThreadPoolExecutor(1, "load")
        self._unrecorded: deque[tuple[object, Future[Receipt]]] = deque()
        self._waiting = 0
        self._stop: threading.Event | None = None  # of the thread that watches

    def start_watching(self) -> None:
        """An app that is mounted in another is told of no start, so every request calls this too."""
        if self._stop is None:
            self._stop = threading.Event()
            self.look_around()
            threading.Thread(target=_watch, args=(weakref.ref(self), self._stop), name="watch", daemon=True).start()

    async def read(self, work: Callable[[], Result], quickly_from: LoadedRelease | None = None) -> Result:
        """On a thread, unless a release is named: an ordinary read takes less time than the handing over would add."""
        if quickly_from is None:
            return await asyncio.wrap_future(self._readers.submit(work))
        while not (lock := quickly_from.reader.lock).acquire(blocking=False):
            await asyncio.sleep(0.001)
        try:
            return work()
        finally:
            lock.release()

    async def read_named(self, work: Callable[[], Result]) -> Result:
        """For a request that names its release. Loading that can take long, and must keep no other read waiting."""
        return await asyncio.wrap_future(self._loader.submit(work))

    async def write(self, work: Callable[[], Result]) -> Result:
        return await self._in_turn(lambda: self._writer.submit(work))

    async def record(self, events: object) -> Receipt:
        """Events that arrive during a write share the next one, so a queue drains faster the longer it is."""

        def enqueue() -> Future[Receipt]:
            outcome: Future[Receipt] = Future()
            self._unrecorded.append((events, outcome))
            self._writer.submit(self._record_waiting)
            return outcome

        return await self._in_turn(enqueue)

    async def _in_turn(self, enqueue: Callable[[], Future[Result]]) -> Result:
        """A write that has not begun in time is withdrawn, so a refusal always means that nothing was written."""
        if self._waiting >= MOST_WAITING or len(self._unrecorded) >= MOST_WAITING:
            raise StoreError(OVERLOADED)
        self._waiting += 1
        outcome = enqueue()
        try:
            await asyncio.wait([awaited := asyncio.wrap_future(outcome)], timeout=WAIT_SECONDS)
            if outcome.cancel():
                raise StoreError(OVERLOADED)
            return await awaited
        finally:
            self._waiting -= 1

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        """A worker takes no connection before it is warm, so callers never meet a cold one."""
        self.recommender.warm_up()
        self.start_watching()
        log.info("Ready.", extra={"fields": {"release": self.recommender.release}})
        try:
            yield
        finally:
            if self._stop:
                self._stop.set()
            self._stop = None

    def _record_waiting(self) -> None:
        checked: dict[Future[Receipt], Checked] = {}
        for _ in range(min(len(self._unrecorded), MOST_AT_ONCE)):
            events, outcome = self._unrecorded.popleft()
            if outcome.set_running_or_notify_cancel():
                with _failing([outcome]):
                    checked[outcome] = checked_events(events, self.recommender.config)
        if checked:
            with _failing(checked):
                receipts = self.recommender.record_checked([one.events for one in checked.values()])
                for (outcome, one), receipt in zip(checked.items(), receipts, strict=True):
                    outcome.set_result(receipt._replace(ignored=one.ignored))

    def look_around(self) -> float:
        """Takes up edited settings and a new release. Returns the seconds until the next look."""
        settings = self.manager.settings
        try:
            self.manager.tend()
            if self.recommender.refresh():
                log.info("Switched release.", extra={"fields": {"release": self.recommender.release}})
            if self.manager.settings is not settings:
                self.on_settings(self.manager.settings)
        except Exception as error:  # whatever it is, the release that works stays in service
            expected = isinstance(error, ShortlistError | OSError)
            log.error("Still serving %s. %s", self.recommender.release, error, exc_info=not expected)
            return RETRY_SECONDS
        return WATCH_SECONDS


def _watch(reference: weakref.ref[Service], stop: threading.Event) -> None:
    """Until the service stops, or is dropped."""
    pause = WATCH_SECONDS
    while not stop.wait(pause) and (service := reference()):
        pause = service.look_around()
        del service


@contextmanager
def _failing(outcomes: Iterable[Future[Receipt]]) -> Iterator[None]:
    """Hands a failure to the callers who wait for these outcomes."""
    try:
        yield
    except Exception as error:
        for outcome in outcomes:
            outcome.set_exception(error)
