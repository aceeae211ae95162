"""Keeps the user's custom views within reach of a request: all items' rows in memory, and a user's on demand.

Feast cannot say what has changed, so a thread reads all the items again and again. It also finds out when a store
that was down is back, so that no request waits for that.
"""

import logging
import threading
import time
import weakref
from collections.abc import Iterator

import numpy as np

from shortlist.errors import ShortlistError, StoreError
from shortlist.feature_repo.change_log import EmptyStoreError
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.retrieval import add_custom_rows
from shortlist.fields import CustomView
from shortlist.forks import now_and_after_forks
from shortlist.query import User

REST_SECONDS = 2  # between two reads of all the items
ITEMS_AT_ONCE, BUSY_SHARE = 100, 0.25  # a read holds the GIL, so each is short, and requests get most of the time

log = logging.getLogger("shortlist")


class CustomViews:
    def __init__(self, reader: Reader, may_write: bool) -> None:
        self._reader, self._schema, self._may_write = reader, reader.store.schema, may_write
        self.outages: dict[str, str] = {}  # the cause, by view
        for view in self._schema.views:
            for _ in self._read(view, items_at_once=5000):
                pass
            if view.entity == "item" and view.name in self.outages:  # the release's copy is the next best thing
                ids, catalogue = reader.catalogue.ids[1:], reader.catalogue
                catalogue.views[view.name].put(catalogue.codes_of(ids), *reader.retrieval.latest_copied(view, ids))
        now_and_after_forks(self._forget_thread)
        self.keep_fresh()

    def _forget_thread(self) -> None:
        self._has_thread = False

    def keep_fresh(self) -> None:
        """Before each request, since a child of `fork()` has lost the thread."""
        if self._schema.views and not self._has_thread:
            self._has_thread = True
            threading.Thread(target=_keep_reading, args=(weakref.ref(self),), name="views", daemon=True).start()

    def add_to(self, users: list[User], ids: list[str], real_time: int) -> None:
        """Gives users their rows of the views whose store is up."""
        for view in self._schema.user_views:
            if view.name not in self.outages:
                try:
                    add_custom_rows(users, view, self._reader.retrieval.custom(view, ids), real_time)
                except ShortlistError as error:
                    self._note_outage(view, error)

    def require_all(self) -> None:
        for cause in list(self.outages.values()):
            raise StoreError(cause)

    def read_all(self) -> Iterator[None]:
        """One round, which yields after each read."""
        for view in self._schema.views:
            yield from self._read(view, ITEMS_AT_ONCE)

    def _read(self, view: CustomView, items_at_once: int) -> Iterator[None]:
        reader = self._reader
        try:
            self._check_filled(view)
            for start in range(1, reader.catalogue.size if view.entity == "item" else 0, items_at_once):
                ids = reader.catalogue.ids[start : start + items_at_once]
                rows = reader.retrieval.custom(view, ids)
                with reader.lock:
                    codes = reader.catalogue.codes_of(ids)
                    is_known = np.flatnonzero(codes)  # the catalogue may have been rebuilt meanwhile
                    columns = {name: column[is_known] for name, column in rows.columns.items()}
                    reader.catalogue.views[view.name].put(codes[is_known], columns, rows.stamps[is_known])
                yield
        except ShortlistError as error:
            self._note_outage(view, error)
        else:
            if self.outages.pop(view.name, None):
                log.info("The store of the view %s is back.", view.name)

    def _check_filled(self, view: CustomView) -> None:
        """The workspace's own store is refilled from the view's source, as after a move to Redis."""
        retrieval = self._reader.retrieval
        try:
            retrieval.check_filled(view)
        except EmptyStoreError:
            if not (self._may_write and self._schema.are_views_in_workspace):
                raise
            retrieval.store.project.materialize(view)
            retrieval.check_filled(view)

    def _note_outage(self, view: CustomView, error: Exception) -> None:
        if view.name not in self.outages:
            log.warning("Serving without fresh values until the store is back. %s", error)
        self.outages[view.name] = str(error)


def _keep_reading(reference: weakref.ref[CustomViews]) -> None:
    """Until the release is dropped."""
    while True:
        time.sleep(REST_SECONDS)
        if (views := reference()) is None:
            return
        start = time.thread_time()
        for _ in views.read_all():
            time.sleep((time.thread_time() - start) * (1 / BUSY_SHARE - 1))
            start = time.thread_time()
        del views
