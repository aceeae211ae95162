"""A release's features, kept up to date: with the journal by whoever writes, and with the online store by everyone."""

import contextlib
import threading
from time import perf_counter

import numpy as np

from shortlist.arrays import NO_ITEMS
from shortlist.catalogue import Trend
from shortlist.config import load_config
from shortlist.config.operations import StoreConfig
from shortlist.errors import ReleaseError, StoreError
from shortlist.feature_repo.names import ITEM_PROFILE, ITEM_TREND
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.forks import now_and_after_forks
from shortlist.query import User
from shortlist.release import Release
from shortlist.serving.bulletin import Bulletin
from shortlist.serving.erasure import purge_files
from shortlist.serving.feed import Changes, EmptyStoreError, Feed, Head
from shortlist.serving.fresh import Update
from shortlist.serving.journal import Journal, Run
from shortlist.workspace import Workspace


class LiveFeatures:
    def __init__(self, release: Release, journal: Journal | None = None, settings: StoreConfig | None = None) -> None:
        """A replica has no `journal`. `settings` are by default the workspace's."""
        self.release, self._journal = release, journal
        self.config, self.basis = release.config, release.basis
        workspace = Workspace.of(release)
        settings = settings or load_config(workspace.root).store
        self.retrieval = Retrieval(Store(release, settings))
        self.bulletin = Bulletin(workspace, settings) if settings.redis_url else None
        self.reply_seconds = 0.0  # how long the store last took over one row
        self.catalogue = self.retrieval.empty_catalogue()
        self.head: Head | None = None  # what the catalogue reflects
        self._indexed = self.catalogue.size
        self._feed = Feed(self.retrieval.store.rows)
        now_and_after_forks(self._new_lock)

    def _new_lock(self) -> None:
        self.lock = threading.RLock()  # held while the catalogue is read or changed

    def follow(self, at_least: int | None = None) -> Head:
        """Refetches the items that any process has changed. With nothing new, it costs one read of one row.

        With `at_least`, it refuses a store that is half refilled or short of that position: hidden items would return.
        """
        with self.lock:
            head = self.ping()
            if at_least is not None and (not head.whole or head.position < at_least):
                raise EmptyStoreError("The online store has lost writes. The writer restores them; try again shortly.")
            if self.head is not None and head.token == self.head.token:
                return head
            changes = self._feed.changes(self.head, head) if self.head else None
            if not changes and self._is_foreign(head):
                raise EmptyStoreError("The online store follows another journal. It is being rebuilt; try again then.")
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

    @property
    def position(self) -> int:
        """How much of the journal the catalogue reflects."""
        return self.head.position if self.head else 0

    def ping(self) -> Head:
        """Raises `StoreError` unless the store answers. It takes no lock, so a time-out keeps no request waiting."""
        start = perf_counter()
        head = self._feed.head()
        self.reply_seconds = perf_counter() - start
        return head

    def users(self, ids: list[str]) -> list[User]:
        users = self.retrieval.users(ids)
        newest = max((int(user.history.items.max(initial=0)) for user in users), default=0)
        if newest >= self.catalogue.size:  # another process recorded a new item since `follow`
            self.follow(at_least=self.position)
            if newest >= self.catalogue.size:
                raise EmptyStoreError("The online store was emptied while it was being read. Try again shortly.")
        return users

    def rehearse(self) -> None:
        """Works out an event's rows without writing them, so that the first real one waits for no compiler."""
        if self.head:
            with contextlib.suppress(StoreError):
                event = Run("event", 0, [(0, "event", None, None, "?", "?", self.head.clock.newest, None, None, None)])
                Update(self.retrieval, self.catalogue, self.config, self.basis, 0).add_events(
                    event.events(), self.head.clock
                )
                self.catalogue.set_trend(NO_ITEMS, Trend.blank(0))

    def load_without_store(self) -> None:
        """The items as they were when the release was made: enough for a fallback list."""
        with self.lock:
            self.retrieval.load_items(self.catalogue, moment=self.basis.last_stamp)

    def catch_up(self) -> None:
        """Applies what the journal holds and the store does not, refilling an empty store first.

        Recording, promotion, rollback and recovery all come through here, holding the workspace's write lock.
        """
        journal = self._journal
        assert journal is not None
        self.fill_if_empty()
        if self.bulletin:
            self.bulletin.post(journal)
        head = self.follow()
        base, end, size = self.basis.journal_position, journal.position(), self.retrieval.store.rows.batch_size
        # Training took in the events and erasures up to its base. Only the journal knows what is hidden.
        for run in journal.runs(head.position, base, size, ["item", "user"]):
            head = self._apply(head, run)
        if head.position < base:
            head = self._apply(head, Run("erasure", base, []))
        for run in journal.runs(head.position, end, size):
            head = self._apply(head, run)
        if not head.whole or head.journal != journal.identity:
            whole = head.model_copy(update={"whole": True, "journal": journal.identity, "stamp": head.stamp + 1})
            self._feed.publish(head, whole, [], Changes(), [])
            self.follow()

    def fill_if_empty(self) -> None:
        """Materializes the Parquet. That can take minutes, so do it before taking the write lock."""
        head = self._feed.head_if_any()
        if head and self.head and head.token == self.head.token:
            return
        self._check_journal(head)
        if head and not self._is_foreign(head):
            return
        with Workspace.of(self.release).lock("fill"):
            if (head := self._feed.head_if_any()) and self._is_foreign(head):
                self.retrieval.store.rows.clear()
                self.retrieval.store.rows.scrub()
            elif head:
                return
            self.retrieval.store.materialize()
            self._feed.start(self.basis.last_stamp, self.basis.clock, self._indexed)

    def _is_foreign(self, head: Head) -> bool:
        """Whether the store has applied entries that the journal lacks, as after a restore."""
        return self._journal is not None and not self._journal.holds(head.position, head.epoch)

    def _check_journal(self, head: Head | None) -> None:
        """A store can be rebuilt to fit the journal. A release cannot, and an empty journal is surely a lost one."""
        if self._journal is None:
            return
        is_lost = head and head.position and not self._journal.position()
        if is_lost or not self._journal.holds(self.basis.journal_position, self.basis.journal_epoch):
            raise ReleaseError(
                f"Release {self.release.id} knows writes that data/journal.db lacks. Restore the journal with "
                "`shortlist restore BACKUP`, or retrain with `shortlist train`."
            )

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
        assert self._journal is not None
        epoch = self._journal.epoch_at(run.position)
        moved = {"position": run.position, "epoch": epoch, "stamp": update.stamp, "clock": clock}
        after = head.model_copy(update=moved | {"item_count": head.item_count + len(update.new_items)})
        self._feed.publish(head, after, update.rows, update.changes, list(update.new_items))
        if run.kind == "erasure" and run.entries:
            self.retrieval.store.rows.scrub()
        return self.follow()
