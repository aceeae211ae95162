"""How processes that share an online store keep in step: a checkpoint, and a ring of the latest changes."""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from shortlist.clock import Clock
from shortlist.errors import StoreError
from shortlist.feature_repo.stores.backend import Backend, Record

CHECKPOINT = b"head"  # the key that stores have always had it under
RING = 1024


class EmptyStoreError(StoreError):
    """The online store has no checkpoint: it was never filled, or it has lost everything."""


class Checkpoint(BaseModel):
    """How far a release's online store has got."""

    journal: str = ""  # its identity
    position: int  # in the journal
    epoch: str = ""  # of that position
    stamp: int  # of the last write; the next is later
    clock: Clock
    item_count: int
    whole: bool = True  # not so from a refill until the journal has been replayed
    sequence: int = 0  # counts writes
    token: str  # tells this write from one with the same number before the store was rebuilt or restored


class ChangedItems(NamedTuple):
    """The codes of the items whose rows changed."""

    trend: Sequence[int] = ()
    profiles: Sequence[int] = ()
    impressions: Sequence[int] = ()


class ChangeLog:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last: tuple[bytes, Checkpoint] | None = None

    def checkpoint(self) -> Checkpoint:
        (found,) = self._backend.read([CHECKPOINT])
        if found is None:
            raise EmptyStoreError("The online store is empty. The writer refills it by itself; try again shortly.")
        last = self._last
        if last is None or last[0] != found[1]:
            last = self._last = found[1], Checkpoint.model_validate_json(found[1])
        return last[1]

    def checkpoint_if_any(self) -> Checkpoint | None:
        try:
            return self.checkpoint()
        except EmptyStoreError:
            return None

    def start(self, stamp: int, clock: Clock, item_count: int) -> None:
        checkpoint = Checkpoint(
            position=0, stamp=stamp, clock=clock, item_count=item_count, whole=False, token=secrets.token_hex(8)
        )
        self._backend.write([Record(CHECKPOINT, stamp, checkpoint.model_dump_json().encode())])

    def publish(
        self, before: Checkpoint, after: Checkpoint, rows: list[Record], changes: ChangedItems, new_items: Sequence[str]
    ) -> None:
        """Writes the rows and moves the checkpoint in one step, so a journal entry is applied exactly once."""
        after = after.model_copy(update={"sequence": before.sequence + 1, "token": secrets.token_hex(8)})
        entry = json.dumps([before.token, after.token, *changes]).encode()
        bookkeeping = [
            *((_item_key(code), item.encode()) for code, item in enumerate(new_items, start=before.item_count)),
            (_change_key(after.sequence), entry),
            (CHECKPOINT, after.model_dump_json().encode()),
        ]
        self._backend.write(rows + [Record(key, after.stamp, value) for key, value in bookkeeping], provided=CHECKPOINT)

    def changes(self, since: Checkpoint, until: Checkpoint) -> ChangedItems | None:
        """None if they cannot be told, and everything must be read again."""
        if not 0 < until.sequence - since.sequence <= RING:
            return None
        token, changed = since.token, [set[int]() for _ in ChangedItems._fields]
        for found in self._backend.read([_change_key(at + 1) for at in range(since.sequence, until.sequence)]):
            if not found or (entry := json.loads(found[1]))[0] != token:
                return None
            token = entry[1]
            for codes, more in zip(changed, entry[2:], strict=False):
                codes.update(more)
        return ChangedItems(*map(sorted, changed))

    def item_ids(self, first: int, end: int) -> list[str]:
        """The items that joined the index after training."""
        ids = [
            found[1].decode() for found in self._backend.read([_item_key(code) for code in range(first, end)]) if found
        ]
        if len(ids) < end - first:
            raise EmptyStoreError("The online store was emptied while it was being read. Try again shortly.")
        return ids


def _item_key(code: int) -> bytes:
    return b"item:%d" % code


def _change_key(sequence: int) -> bytes:
    return b"change:%d" % (sequence % RING)
