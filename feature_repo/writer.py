"""Brings a release's online store up to the journal. Recording, promotion and recovery all come through here."""

import contextlib
from collections.abc import Sequence
from typing import Literal

from shortlist.arrays import NO_ITEMS
from shortlist.catalogue import Trend
from shortlist.config.operations import StoreConfig
from shortlist.errors import ReleaseError, StoreError
from shortlist.feature_repo.change_log import ChangedItems, Checkpoint
from shortlist.feature_repo.erasure import purge_files
from shortlist.feature_repo.journal import Change, Entries, Journal
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.store import SPOKEN_FOR
from shortlist.feature_repo.stores.backend import Record, digest
from shortlist.feature_repo.update import Update
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE, apply_changes
from shortlist.release import Release
from shortlist.workspace import Workspace


class Writer:
    def __init__(self, release: Release, settings: StoreConfig, journal: Journal) -> None:
        self.release, self.journal = release, journal
        self.reader = Reader(release, settings, journal)  # a fresh row follows from the one before it
        self._store, self._change_log = self.reader.store, self.reader.change_log
        self._config, self._basis, self._indexed = release.config, release.basis, self.reader.catalogue.size

    def is_current(self) -> bool:
        """Whether the store has the whole journal. Raises `StoreError` if it cannot be read."""
        checkpoint = self.reader.follow()
        return checkpoint.whole and (checkpoint.journal, checkpoint.position) == (
            self.journal.identity,
            self.journal.position(),
        )

    def fill_if_empty(self) -> None:
        """Materializes the Parquet. That can take minutes, so do it before taking the write lock."""
        checkpoint, known = self._change_log.checkpoint_if_any(), self.reader.checkpoint
        if checkpoint and known and checkpoint.token == known.token:
            return
        self._check_journal(checkpoint)
        if checkpoint and not self.reader.is_foreign(checkpoint):
            return
        with Workspace.of(self.release).lock("fill"):
            if (checkpoint := self._change_log.checkpoint_if_any()) and self.reader.is_foreign(checkpoint):
                self._store.backend.clear()
                self._store.backend.scrub()
            elif checkpoint:
                return
            self._store.materialize()
            self._change_log.start(self._basis.last_stamp, self._basis.clock, self._indexed)

    def apply_journal(self) -> None:
        """Applies what the store lacks, refilling an empty one first. The caller holds the write lock."""
        self.fill_if_empty()
        self.post_bulletin()
        checkpoint, journal, size = self.reader.follow(), self.journal, self._store.backend.batch_size
        for entries in journal.entries_to_apply(self._basis, checkpoint.position, journal.position(), size):
            checkpoint = self._apply(checkpoint, entries)
        if not checkpoint.whole or checkpoint.journal != journal.identity:
            whole = {"whole": True, "journal": journal.identity, "stamp": checkpoint.stamp + 1}
            self._change_log.publish(checkpoint, checkpoint.model_copy(update=whole), [], ChangedItems(), [])
            self.reader.follow()

    def post_bulletin(self) -> None:
        """For the replicas, if there can be any. The caller holds the write lock."""
        if self.reader.bulletin:
            self.reader.bulletin.post(self.journal)

    def add_changes(self, kind: Literal["item", "user"], changes: Sequence[Change]) -> int:
        """Journals those that change something, so that a nightly stock list does not swell the journal.

        Returns their number. The caller holds the write lock.
        """
        try:
            self.apply_journal()
        except StoreError:  # with a store that lags, nothing can be said to change nothing
            return self.journal.add_changes(kind, changes)
        view, ids = ITEM_PROFILE if kind == "item" else USER_PROFILE, list(dict.fromkeys(one.entity for one in changes))
        profiles = dict(zip(ids, self.reader.retrieval.profiles(view, ids), strict=True))
        steps = apply_changes(profiles, (change[:2] for change in changes), self._store.arrow_schema(view))
        effective = [
            change._replace(
                previous={name: before[name] for name in change.attributes if before["listed"] and name != "hidden"}
            )
            for change, (before, after) in zip(changes, steps, strict=True)
            if before != after
        ]
        return self.journal.add_changes(kind, effective)

    def rehearse(self) -> None:
        """Works out an event's rows without writing them, so that the first real one waits for no compiler."""
        if checkpoint := self.reader.checkpoint:
            with contextlib.suppress(StoreError):
                event = (0, "event", None, None, "?", "?", self._basis.clock.newest, *[None] * 6)
                self._update(checkpoint).apply(Entries("event", 0, [event]))
                self.reader.catalogue.set_trend(NO_ITEMS, Trend.blank(0))

    def _update(self, checkpoint: Checkpoint) -> Update:
        reader = self.reader
        return Update(
            reader.retrieval, reader.catalogue, self._config, self._basis, checkpoint.clock, self._store.spoken_for
        )

    def _apply(self, checkpoint: Checkpoint, entries: Entries) -> Checkpoint:
        update, store = self._update(checkpoint).apply(entries), self._store
        stamp = max(checkpoint.stamp, update.clock.newest) + 1
        records = [record for user in update.erased for record in store.deletions(user)]
        records += [Record(SPOKEN_FOR + digest(user), stamp, events) for user, events in update.spoken_for.items()]
        for view, (ids, cells) in update.rows.items():
            records += store.layouts[view].encode(ids, cells, [stamp] * len(ids))
        moved = {
            "position": entries.position,
            "epoch": self.journal.epoch_at(entries.position),
            "stamp": stamp,
            "clock": update.clock,
            "item_count": checkpoint.item_count + len(update.new_items),
        }
        if update.erased:
            purge_files(self.release, set(update.erased))
        after = checkpoint.model_copy(update=moved)
        self._change_log.publish(checkpoint, after, records, update.changed, list(update.new_items))
        if update.erased:
            store.backend.scrub()
        return self.reader.follow()

    def _check_journal(self, checkpoint: Checkpoint | None) -> None:
        """A store can be rebuilt to fit the journal. A release cannot, and an empty journal is surely a lost one."""
        is_lost = checkpoint and checkpoint.position and not self.journal.position()
        if is_lost or not self.journal.holds(self._basis.journal_position, self._basis.journal_epoch):
            raise ReleaseError(
                f"Release {self.release.id} knows writes that data/journal.db lacks. Restore the journal with "
                "`shortlist restore BACKUP`, or retrain with `shortlist train`."
            )
