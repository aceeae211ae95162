"""Whether a release's online store can be used. A thread keeps trying to repair it, so no request waits for that."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import Literal

from shortlist.config.operations import StoreConfig
from shortlist.errors import ShortlistError, StoreError
from shortlist.feature_repo.change_log import EmptyStoreError
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.writer import Writer
from shortlist.forks import now_and_after_forks
from shortlist.workspace import WRITE_LOCK, Workspace

RETRY_SECONDS = 0.25
SLOW_REPLIES = 3  # in a row, and Redis counts as down
BEHIND_SECONDS = 2
SHORT_LAG = 500  # so many journal entries a request applies itself; more are left to a thread

StoreState = Literal["up", "behind", "down"]
log = logging.getLogger("shortlist")


class StoreHealth:
    def __init__(self, reader: Reader, writer: Writer | None, settings: StoreConfig) -> None:
        """Brings the store up. Only a writer on Redis opens without it: a replica could not tell what is hidden."""
        self._reader, self._writer, self._settings = reader, writer, settings
        self._workspace = Workspace.of(reader.release)
        self._outage: str | None = None  # its cause
        self._slow_replies, self._next_apply = 0, 0.0
        now_and_after_forks(self._new_lock)
        try:
            if writer:
                reader.store.backend.check_writable()
                writer.fill_if_empty()
                if not writer.is_current():
                    self._bring_up(writer)
            reader.sync()
        except StoreError as error:
            if not writer or not (settings.redis_url or reader.checkpoint):
                raise
            if reader.checkpoint is None:
                reader.load_without_store()
            self._note_outage(error)
        self._level_at = time.monotonic()  # when the store was last seen level with the journal

    def _new_lock(self) -> None:
        self._repairing = threading.Lock()

    @property
    def state(self) -> StoreState:
        if self._outage:
            return "down"
        return "behind" if self._reader.lag and time.monotonic() > self._level_at + BEHIND_SECONDS else "up"

    def sync(self, has_fallback: bool = False) -> None:
        """Before each request. Raises `StoreError` if the store cannot be read.

        Args:
            has_fallback: Whether the caller can do without the store, and so should not wait for a slow one.
        """
        self._reader.look_at_journal()
        if cause := self._outage:
            self._repair_soon()
            raise StoreError(cause)
        try:
            self._reader.sync()
            self._slow_replies = self._slow_replies + has_fallback if self._is_slow() else 0
            if self._slow_replies >= SLOW_REPLIES:
                raise self._too_slow()
        except StoreError as error:
            self.failed(error)
            raise
        if not self._reader.lag:
            self._level_at = time.monotonic()
        elif self._writer and time.monotonic() >= self._next_apply:
            # A writer died halfway, or wrote while it was on another release. If one is at work, it is not done yet.
            with self._workspace.lock_if_free(WRITE_LOCK) as taken:
                if taken and self._reader.lag <= SHORT_LAG:
                    self.try_applying_journal(self._writer)
                elif taken:
                    self._repair_soon()

    def failed(self, error: StoreError) -> None:
        self._note_outage(error)
        self._repair_soon()

    def try_applying_journal(self, writer: Writer) -> bool:
        """What is in the journal is safe, and a later request applies it. To report a failure would invite a double."""
        try:
            writer.apply_journal()
        except (StoreError, OSError) as error:
            log.warning("The online store lags behind the journal. %s", error)
            self._next_apply = time.monotonic() + RETRY_SECONDS
            return False
        return True

    def _is_slow(self) -> bool:
        return bool(self._settings.redis_url) and self._reader.reply_seconds > self._settings.slow_seconds

    def _too_slow(self) -> StoreError:
        limit = self._settings.slow_seconds
        return StoreError(f"Redis takes over {limit:g} seconds to answer. Check it, or raise `store.slow_seconds`.")

    def _note_outage(self, error: Exception) -> None:
        if self._outage != str(error):
            log.warning("Serving fallback lists until the online store is back. %s", error)
        self._outage = str(error)

    def _bring_up(self, writer: Writer) -> None:
        """A store that is whole can be read even if it takes no writes, as a full Redis or disk does not."""
        writer.fill_if_empty()
        with self._workspace.lock(WRITE_LOCK):
            self.try_applying_journal(writer)

    def _repair_soon(self) -> None:
        if self._repairing.acquire(blocking=False):
            arguments = weakref.WeakMethod(self._repair), self._repairing  # so that the thread ends with its release
            threading.Thread(target=_keep_trying, args=arguments, name="repair", daemon=True).start()

    def _repair(self) -> bool:
        try:
            with contextlib.suppress(EmptyStoreError):
                self._reader.ping()
                if self._is_slow():
                    raise self._too_slow()
            if self._writer:
                self._bring_up(self._writer)
            self._reader.sync()
        except (ShortlistError, OSError) as error:
            if self._outage:
                self._note_outage(error)
            return False
        if self._outage:
            log.info("The online store is back.")
        self._outage = None
        return True


def _keep_trying(reference: weakref.WeakMethod[Callable[[], bool]], repairing: "threading.Lock") -> None:
    try:
        while (repair := reference()) and not repair():
            del repair
            time.sleep(RETRY_SECONDS)
    finally:
        repairing.release()
