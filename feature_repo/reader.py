"""Reads a release's online store, and keeps its items in arrays as any process changes them. Replicas do no more."""

import threading
from time import perf_counter

import numpy as np

from shortlist.config.operations import StoreConfig
from shortlist.feature_repo.bulletin import Bulletin
from shortlist.feature_repo.change_log import ChangeLog, Checkpoint, EmptyStoreError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.views.impressions import item_impressions
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import ITEM_PROFILE
from shortlist.forks import now_and_after_forks
from shortlist.query import User
from shortlist.release import Release
from shortlist.workspace import Workspace


class Reader:
    def __init__(self, release: Release, settings: StoreConfig, journal: Journal | None) -> None:
        """Without the `journal`, it learns of its end and of hidden items from the bulletin in Redis."""
        self.release, self._journal = release, journal
        self.store = Store(release, settings)
        self.retrieval, self.change_log = Retrieval(self.store), ChangeLog(self.store.backend)
        self.bulletin = Bulletin(Workspace.of(release), settings) if settings.redis_url else None
        self.catalogue = self.retrieval.empty_catalogue()
        self.checkpoint: Checkpoint | None = None  # what the catalogue reflects
        self.journal_end = 0  # as it was last seen
        self.reply_seconds = 0.0  # how long the store last took over one row
        self._hidden: tuple[tuple[int, int], list[str]] = ((0, 0), [])  # between these positions
        now_and_after_forks(self._new_lock)

    def _new_lock(self) -> None:
        self.lock = threading.RLock()  # held while the catalogue is read or changed

    @property
    def position(self) -> int:
        """How much of the journal the catalogue reflects."""
        return self.checkpoint.position if self.checkpoint else 0

    @property
    def lag(self) -> int:
        """How many entries of the journal the online store lacks."""
        return max(self.journal_end - self.position, 0)

    def look_at_journal(self) -> None:
        """This needs no store, so the writer's instance hears of hidden items in an outage too."""
        if self._journal:
            self.journal_end = max(self._journal.position(), self.journal_end)

    def sync(self) -> None:
        """Before each request. Raises `StoreError` if the store cannot be read, or has lost what it had."""
        with self.lock:
            at_least = self.position
            if not self._journal and self.bulletin and (identity := (self.checkpoint or self.ping()).journal):
                self.journal_end = self.bulletin.read(identity)
                at_least = min(at_least, self.journal_end)  # the writer may have gone back to a backup
            self.follow(at_least)

    def follow(self, at_least: int | None = None) -> Checkpoint:
        """Refetches the items that any process has changed. With nothing new, it costs one read of one row.

        With `at_least`, it refuses a store that is half refilled or short of that position: hidden items would return.
        """
        with self.lock:
            checkpoint = self.ping()
            if at_least is not None and (not checkpoint.whole or checkpoint.position < at_least):
                raise EmptyStoreError("The online store has lost writes. The writer restores them; try again shortly.")
            if self.checkpoint and checkpoint.token == self.checkpoint.token:
                return checkpoint
            changed = self.change_log.changes(self.checkpoint, checkpoint) if self.checkpoint else None
            if not changed and self.is_foreign(checkpoint):
                raise EmptyStoreError("The online store follows another journal. It is being rebuilt; try again then.")
            catalogue = self.catalogue if changed else self.retrieval.empty_catalogue()
            catalogue.views = self.catalogue.views  # their rows come from another store
            if checkpoint.item_count > catalogue.size:
                catalogue.extend(self.change_log.item_ids(catalogue.size, checkpoint.item_count))
            if changed:
                for view, codes in zip((item_trend.name, ITEM_PROFILE, item_impressions.name), changed, strict=True):
                    self.retrieval.load_items(catalogue, np.array(codes, np.int32), view=view)
            else:
                self.retrieval.load_items(catalogue)
                self.ping()  # a store that was emptied meanwhile must not pass for one with blank items
            self.catalogue, self.checkpoint = catalogue, checkpoint
            return checkpoint

    def ping(self) -> Checkpoint:
        """Raises `StoreError` unless the store answers. It takes no lock, so a time-out keeps no request waiting."""
        start = perf_counter()
        checkpoint = self.change_log.checkpoint()
        self.reply_seconds = perf_counter() - start
        return checkpoint

    def is_foreign(self, checkpoint: Checkpoint) -> bool:
        """Whether the store has applied entries that the journal lacks, as after a restore."""
        return self._journal is not None and not self._journal.holds(checkpoint.position, checkpoint.epoch)

    def users(self, ids: list[str]) -> list[User]:
        users = self.retrieval.users(ids)
        newest = max((int(user.history.items.max(initial=0)) for user in users), default=0)
        if newest >= self.catalogue.size:  # another process recorded a new item since `sync`
            self.follow(at_least=self.position)
            if newest >= self.catalogue.size:
                raise EmptyStoreError("The online store was emptied while it was being read. Try again shortly.")
        return users

    def newly_hidden(self) -> list[str]:
        """An item is hidden once the journal says so, even while the store lags behind it."""
        span = self.position, self.journal_end
        if not self.lag:
            return []
        if self._hidden[0] != span and self._journal:
            self._hidden = span, [item for item, hidden in self._journal.hidden_items(span[0]).items() if hidden]
        elif self._hidden[0] != span and self.bulletin:
            self._hidden = span, self.bulletin.hidden_since(span[0])
        return self._hidden[1]

    def load_without_store(self) -> None:
        """The items as they were when the release was made: enough for a fallback list."""
        with self.lock:
            self.retrieval.load_items(self.catalogue, moment=self.release.basis.last_stamp)
