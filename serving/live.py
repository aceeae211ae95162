"""A release's features, kept up to date: with the journal by whoever writes, and with the online store by everyone."""

import contextlib
import threading

import numpy as np
from google.protobuf.message import DecodeError

from shortlist.arrays import NO_ITEMS
from shortlist.catalogue import Trend
from shortlist.errors import ReleaseError, StoreError
from shortlist.feature_repo.names import ITEM_PROFILE, ITEM_TREND
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.query import User
from shortlist.release import Release
from shortlist.serving.erasure import purge_files
from shortlist.serving.feed import Changes, EmptyStoreError, Feed, Head
from shortlist.serving.fresh import Update
from shortlist.serving.journal import Journal, Run
from shortlist.workspace import Workspace


class LiveFeatures:
    def __init__(self, release: Release) -> None:
        self.release = release
        self.config, self.basis = release.config, release.basis
        try:
            self.retrieval = Retrieval(Store(release))
        except DecodeError:
            registry = release.features / "registry.db"
            raise ReleaseError(f"{registry} is damaged. Delete it: it will be rebuilt.") from None
        self.catalogue = self.retrieval.empty_catalogue()
        self.head: Head | None = None  # what the catalogue reflects
        self.lock = threading.RLock()  # held while the catalogue is read or changed
        self._indexed = self.catalogue.size
        self._feed = Feed(self.retrieval.store.rows)

    def follow(self, forward_only: bool = False) -> Head:
        """Refetches the items that any process has changed. With nothing new, it costs one read of one row.

        `forward_only` refuses a store that is half refilled or has gone back in time: hidden items would return.
        """
        with self.lock:
            head = self._feed.head()
            if forward_only and (not head.whole or (self.head and head.position < self.head.position)):
                raise EmptyStoreError("The online store has lost writes. The writer restores them; try again shortly.")
            if self.head is not None and head.token == self.head.token:
                return head
            changes = self._feed.changes(self.head, head) if self.head else None
            catalogue = self.catalogue if changes else self.retrieval.empty_catalogue()
            if head.item_count > catalogue.size:
                catalogue.extend(self._feed.item_ids(catalogue.size, head.item_count))
            if changes:
                for view, codes in ((ITEM_PROFILE, changes.profiles), (ITEM_TREND, changes.trend)):
                    self.retrieval.load_items(catalogue, np.array(codes, np.int32), views=[view])
            else:
                self.retrieval.load_items(catalogue)
                self._feed.head()  # a store that was emptied meanwhile must not pass for one with blank items
            self.catalogue, self.head = catalogue, head
            return head

    def ping(self) -> None:
        """Raises `StoreError` unless the store answers. It takes no lock, so a time-out keeps no request waiting."""
        self._feed.head()

    def users(self, ids: list[str]) -> list[User]:
        users = self.retrieval.users(ids)
        newest = max((int(user.history.items.max(initial=0)) for user in users), default=0)
        if newest >= self.catalogue.size:  # another process recorded a new item since `follow`
            self.follow(forward_only=True)
            if newest >= self.catalogue.size:
                raise EmptyStoreError("The online store was emptied while it was being read. Try again shortly.")
        return users

    def rehearse(self) -> None:
        """Works out an event's rows without writing them, so that the first real one waits for no compiler."""
        if self.head:
            with contextlib.suppress(StoreError):
                event = Run("event", 0, [(0, "event", None, "?", "?", self.head.clock.newest, None, None, None)])
                Update(self.retrieval, self.catalogue, self.config, self.basis, 0).add_events(
                    event.events(), self.head.clock
                )
                self.catalogue.set_trend(NO_ITEMS, Trend.blank(0))

    def load_without_store(self) -> None:
        """The items as they were when the release was made: enough for a fallback list."""
        with self.lock:
            self.retrieval.load_items(self.catalogue, moment=self.basis.last_stamp)

    def catch_up(self, journal: Journal) -> None:
        """Applies what the journal holds and the store does not, refilling an empty store first.

        Recording, promotion, rollback and recovery all come through here, holding the workspace's write lock.
        """
        self.fill_if_empty()
        head = self.follow()
        base, end, size = self.basis.journal_position, journal.position(), self.retrieval.store.rows.batch_size
        if end < max(base, head.position):
            raise ReleaseError(
                f"Release {self.release.id} knows more of the journal than data/journal.db holds. Restore the journal "
                "from a newer backup, or retrain with `shortlist train`."
            )
        # Training took in the events and erasures up to its base. Only the journal knows what is hidden.
        for run in journal.runs(head.position, base, size, ["item", "user"]):
            head = self._apply(head, run)
        if head.position < base:
            head = self._apply(head, Run("erasure", base, []))
        for run in journal.runs(head.position, end, size):
            head = self._apply(head, run)
        if not head.whole:
            self._feed.publish(head, head.model_copy(update={"whole": True}), [], Changes(), [])
            self.follow()

    def fill_if_empty(self) -> None:
        """Materializes the Parquet. That can take minutes, so do it before taking the write lock."""
        if self._feed.has_head():
            return
        with Workspace.of(self.release).lock("fill"):
            if not self._feed.has_head():
                self.retrieval.store.materialize()
                self._feed.start(self.basis.last_stamp, self.basis.clock, self._indexed)

    def _apply(self, head: Head, run: Run) -> Head:
        clock, update = head.clock, Update(self.retrieval, self.catalogue, self.config, self.basis, head.stamp + 1)
        if run.kind == "event":
            clock = update.add_events(run.events(), clock)
        elif run.kind == "item":
            update.change_items(run.changes())
        elif run.kind == "user":
            update.change_users(run.changes())
        else:
            purge_files(self.release, set(run.erased()))
            update.erase(run.erased())
        moved = {"position": run.position, "stamp": update.stamp, "clock": clock}
        after = head.model_copy(update=moved | {"item_count": head.item_count + len(update.new_items)})
        self._feed.publish(head, after, update.rows, update.changes, list(update.new_items))
        if run.kind == "erasure":
            self.retrieval.store.rows.scrub()
        return self.follow()
