"""Feature rows held in memory: as the online store has them, or as the Parquet and the journal say that it should."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shortlist.arrays import Array, Times
from shortlist.catalogue import Catalogue
from shortlist.feature_repo.names import ITEM_PROFILE, ITEM_VIEWS, USER_VIEWS
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Columns
from shortlist.pipelines.prepare.sources import ENTRIES_AT_ONCE
from shortlist.serving.feed import Head
from shortlist.serving.fresh import RECORD, Update
from shortlist.serving.journal import Journal
from shortlist.serving.live import LiveFeatures


class Snapshot(Retrieval):
    """Every item and some users, read once. It answers like the store that it was read from."""

    def __init__(self, live: LiveFeatures, user_ids: list[str], moment: int | None = None) -> None:
        super().__init__(live.retrieval.store)
        self.user_ids, self.item_ids = user_ids, live.catalogue.ids[1:]
        self.views: dict[str, Columns] = {}
        self._places: dict[str, dict[str, int]] = {}
        for views, ids in ((USER_VIEWS, self.user_ids), (ITEM_VIEWS, self.item_ids)):
            self.views |= live.retrieval.fetch(views, ids, moment)
            places = {key: at for at, key in enumerate(ids)}
            self._places |= dict.fromkeys(views, places)

    def fetch(self, views: Sequence[str], ids: list[str], moments: Times | int | None = None) -> dict[str, Columns]:
        found = {}
        for view in views:
            places = [self._places[view].get(key) for key in ids]
            columns = self.views[view].items()
            found[view] = {name: [None if at is None else own[at] for at in places] for name, own in columns}
        return found

    def put(self, view: str, ids: Sequence[str], columns: Columns) -> None:
        for row, key in enumerate(ids):
            if (at := self._places[view].get(key)) is not None:
                for name, column in self.views[view].items():
                    column[at] = columns[name][row]

    def keep_users(self, count: int) -> None:
        """Only the first so many are compared."""
        self.user_ids = self.user_ids[:count]
        for view in USER_VIEWS:
            self.views[view] = {name: column[:count] for name, column in self.views[view].items()}

    def catalogue(self) -> Catalogue:
        catalogue = self.empty_catalogue()
        catalogue.extend(self.item_ids[catalogue.size - 1 :])
        self.load_items(catalogue)
        return catalogue


@dataclass
class _InMemory(Update):
    retrieval: Snapshot
    spoken_for: dict[str, Array] = field(default_factory=dict)

    def _spoken_for(self, user: str) -> Array:
        return self.spoken_for.get(user, np.empty(0, RECORD))

    def _speak_for(self, user: str, records: Array) -> None:
        self.spoken_for[user] = records

    def _write(self, view: str, ids: Sequence[str], columns: Columns) -> None:
        self.retrieval.put(view, ids, columns)


def recomputed(live: LiveFeatures, user_ids: list[str], journal: Journal, head: Head) -> tuple[Snapshot, int]:
    """The offline rows with the journal applied up to `head`, and how many of those entries were erased."""
    base, clock = live.basis.journal_position, live.basis.clock
    # What an event adds to its item depends on its user's past, so every user with a fresh event is followed.
    snapshot = Snapshot(live, list(dict.fromkeys([*user_ids, *journal.users(base)])), live.basis.last_stamp)
    update = _InMemory(snapshot, snapshot.catalogue(), live.config, live.basis, stamp=0)
    earlier = journal.runs(0, base, ENTRIES_AT_ONCE, ["item", "user"])
    position, erased, gaps = base, 0, 0
    for runs in (earlier, journal.runs(base, head.position, ENTRIES_AT_ONCE)):
        for run in runs:
            if run.position > base:
                position, gaps = run.position, gaps + run.position - position - len(run.entries)
            if run.kind == "event":
                clock = update.add_events(run.events(), clock)
            elif run.kind == "user":
                update.change_users(run.changes())
            elif run.kind == "item":
                update.change_items(run.changes())
                snapshot.load_items(update.catalogue, np.array(update.changes.profiles, np.int32), views=[ITEM_PROFILE])
            else:
                erased = gaps
    snapshot.keep_users(len(user_ids))
    return snapshot, erased
