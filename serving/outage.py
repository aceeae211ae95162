"""Whether the online store is down. A thread keeps trying to repair it, so no request waits for a time-out."""

import logging
import threading
import time
import weakref
from collections.abc import Callable

from shortlist.errors import ShortlistError
from shortlist.forks import now_and_after_forks

RETRY_SECONDS = 0.25

log = logging.getLogger("shortlist")


class Outage:
    def __init__(self, repair: Callable[[], None]) -> None:
        """`repair` is a method. It is held weakly, so the thread ends when its owner is dropped."""
        self.cause: str | None = None
        self._repair = weakref.WeakMethod(repair)
        now_and_after_forks(self._new_lock)

    def _new_lock(self) -> None:
        self._repairing = threading.Lock()

    def begin(self, error: Exception) -> None:
        if self.cause != str(error):
            log.warning("Serving fallback lists until the online store is back. %s", error)
        self.cause = str(error)

    def repair_soon(self) -> None:
        if self._repairing.acquire(blocking=False):
            threading.Thread(target=self._keep_trying, name="repair", daemon=True).start()

    def _keep_trying(self) -> None:
        try:
            while not self._try():
                time.sleep(RETRY_SECONDS)
        finally:
            self._repairing.release()

    def _try(self) -> bool:
        if (repair := self._repair()) is None:
            return True
        try:
            repair()
        except (ShortlistError, OSError) as error:
            if self.cause:
                self.begin(error)
            return False
        if self.cause:
            log.info("The online store is back.")
        self.cause = None
        return True
