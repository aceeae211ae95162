"""What replicas must know of the journal, posted in Redis beside the releases' rows: its end, and what is hidden.

A replica's own rows may lag, because its release is no longer the writer's or because Redis is full. The bulletin is
one for all releases, and small enough to be written even then.
"""

import json
from typing import NamedTuple

from shortlist.clock import now
from shortlist.config.operations import StoreConfig
from shortlist.feature_repo.change_log import EmptyStoreError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.stores.backend import Backend, Record
from shortlist.feature_repo.stores.online import open_redis
from shortlist.workspace import Workspace

END, HIDDEN = b"end", b"hidden"
ENTRIES_AT_ONCE = 100_000


class End(NamedTuple):
    stamp: int  # when it was posted
    position: int
    epoch: str
    hidden_stamp: int  # when the hidden items last changed


class Bulletin:
    def __init__(self, workspace: Workspace, settings: StoreConfig) -> None:
        self._workspace, self._settings = workspace, settings
        self._backend: dict[str, Backend] = {}  # by the journal's identity
        self._end: End | None = None  # these two as a replica last read them
        self._hidden: dict[str, int] = {}  # with a position by which each was hidden

    def is_current(self, journal: Journal) -> bool:
        end = self._read_end(journal.identity)
        return end is not None and end.position == journal.position() and journal.holds(end.position, end.epoch)

    def post(self, journal: Journal) -> None:
        """The caller holds the write lock."""
        end, position = self._read_end(journal.identity), journal.position()
        stamp = max(now(), end.stamp + 1 if end else 0)
        end = end if end and journal.holds(end.position, end.epoch) else None
        if end and end.position == position:
            return
        runs = journal.entries(end.position if end else 0, position, ENTRIES_AT_ONCE, ["item"])
        changes = {
            change.entity: run.position if change.attributes["hidden"] else 0
            for run in runs
            for change in run.changes()
            if "hidden" in change.attributes
        }
        rows, hidden_stamp = [], end.hidden_stamp if end and not changes else stamp
        if hidden_stamp == stamp:
            hidden = (self._read_hidden(journal.identity) if end else {}) | changes
            rows.append(Record(HIDDEN, stamp, json.dumps({item: at for item, at in hidden.items() if at}).encode()))
        rows.append(Record(END, stamp, json.dumps([position, journal.epoch_at(position), hidden_stamp]).encode()))
        self._backend_of(journal.identity).write(rows, provided=END if end else None)

    def read(self, identity: str) -> int:
        """The journal's end. Raises `StoreError` if Redis has forgotten what was read from it before."""
        last = self._end
        end = self._read_end(identity)
        if last and (end is None or (end.stamp < last.stamp and end.position < last.position)):
            raise EmptyStoreError("The online store has lost writes. The writer restores them; try again shortly.")
        if end and (last is None or end.hidden_stamp != last.hidden_stamp):
            self._hidden = self._read_hidden(identity)
        self._end = end
        return end.position if end else 0

    def hidden_since(self, position: int) -> list[str]:
        """As of the latest `read`."""
        return [item for item, at in self._hidden.items() if at > position]

    def _read_end(self, identity: str) -> End | None:
        (found,) = self._backend_of(identity).read([END])
        return End(found[0], *json.loads(found[1])) if found else None

    def _read_hidden(self, identity: str) -> dict[str, int]:
        (found,) = self._backend_of(identity).read([HIDDEN])
        if found is None:
            raise EmptyStoreError("The online store was emptied while it was being read. Try again shortly.")
        return dict(json.loads(found[1]))

    def _backend_of(self, identity: str) -> Backend:
        if identity not in self._backend:
            self._backend[identity] = open_redis(self._workspace, self._settings, f"journal:{identity}", is_urgent=True)
        return self._backend[identity]
