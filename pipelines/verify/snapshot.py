"""Feature rows held in memory: as the online store has them, or as the Parquet and the journal say that it should."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.arrays import Times
from shortlist.catalogue import Catalogue
from shortlist.feature_repo.journal import ENTRIES_AT_ONCE, Journal
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.stores.values import Columns
from shortlist.feature_repo.update import Update
from shortlist.feature_repo.views.profiles import ITEM_PROFILE


class Snapshot(Retrieval):
    """Every item and some users, read once. It answers like the store that it was read from."""

    def __init__(self, reader: Reader, user_ids: list[str], moment: int | None = None) -> None:
        super().__init__(reader.store)
        self.user_ids, self.item_ids = user_ids, reader.catalogue.ids[1:]
        self.views: dict[str, Columns] = {}
        self._places: dict[str, dict[str, int]] = {}
        for views, ids in ((self.store.user_views, self.user_ids), (self.store.item_views, self.item_ids)):
            self.views |= reader.retrieval.fetch(views, ids, moment)
            places = {key: at for at, key in enumerate(ids)}
            self._places |= dict.fromkeys(views, places)

    def fetch(self, views: Sequence[str], ids: list[str], moments: Times | int | None = None) -> dict[str, Columns]:
        found = {}
        for view in views:
            places, columns = [self._places[view].get(key) for key in ids], self.views[view].items()
            cells = {name: [None if at is None else column[at] for at in places] for name, column in columns}
            found[view] = self.store.layouts[view].typed(cells)
        return found

    def put(self, view: str, ids: Sequence[str], cells: Mapping[str, Any]) -> None:
        columns = self.store.layouts[view].typed(cells)
        for row, key in enumerate(ids):
            if (at := self._places[view].get(key)) is not None:
                for name, column in self.views[view].items():
                    column[at] = columns[name][row]

    def keep_users(self, count: int) -> None:
        """Only the first so many are compared."""
        self.user_ids = self.user_ids[:count]
        for view in self.store.user_views:
            self.views[view] = {name: column[:count] for name, column in self.views[view].items()}

    def catalogue(self) -> Catalogue:
        catalogue = self.empty_catalogue()
        catalogue.extend(self.item_ids[catalogue.size - 1 :])
        self.load_items(catalogue)
        return catalogue


def recomputed(reader: Reader, user_ids: list[str], journal: Journal) -> tuple[Snapshot, int]:
    """The offline rows with as much of the journal as the reader has, and how many of those entries were erased."""
    config, basis = reader.release.config, reader.release.basis
    base, clock, spoken_for = basis.journal_position, basis.clock, defaultdict[str, bytes](bytes)
    # What an event adds to its item depends on its user's past, so every user with a fresh event is followed.
    snapshot = Snapshot(reader, list(dict.fromkeys([*user_ids, *journal.users(base)])), basis.last_stamp)
    catalogue, position, erased, gaps = snapshot.catalogue(), base, 0, 0
    for entries in journal.entries_to_apply(basis, 0, reader.position, ENTRIES_AT_ONCE):
        update = Update(snapshot, catalogue, config, basis, clock, spoken_for.__getitem__).apply(entries)
        clock = update.clock
        spoken_for |= update.spoken_for
        for view, (ids, cells) in update.rows.items():
            snapshot.put(view, ids, cells)
        snapshot.load_items(catalogue, np.array(update.changed.profiles, np.int32), view=ITEM_PROFILE)
        if entries.position > base:
            position, gaps = entries.position, gaps + entries.position - position - len(entries.rows)
        if update.erased:
            erased = gaps
    snapshot.keep_users(len(user_ids))
    return snapshot, erased
