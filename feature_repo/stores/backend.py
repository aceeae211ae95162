"""What the online store needs of a database: keys, bytes, and writes that are whole and never go back in time."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple


class Record(NamedTuple):
    key: bytes
    stamp: int
    value: bytes | None  # None deletes the row, whatever its stamp, and keeps out any with an earlier stamp than this


Found = tuple[int, bytes] | None  # a stamp and a value


class Backend(ABC):
    """One release's rows. Every method raises `StoreError` if the database fails."""

    batch_size: int  # how many journal entries to apply in one write

    @abstractmethod
    def read(self, keys: Sequence[bytes]) -> list[Found]:
        """A few keys are read at one instant: never half of a write."""

    @abstractmethod
    def write(self, rows: Sequence[Record], provided: bytes | None = None) -> None:
        """All or nothing, skipping a row that is older than the stored one. Fails if the key `provided` is absent."""

    @abstractmethod
    def count(self, prefix: bytes) -> int: ...

    @abstractmethod
    def clear(self) -> None: ...

    def check_writable(self) -> None:  # noqa: B027
        """Fails if the rows are not this workspace's to change."""

    def scrub(self) -> None:  # noqa: B027
        """Leaves no trace of deleted rows in the database's own files, where that is in our hands."""


def digest(entity: str | bytes) -> bytes:
    """Rows are keyed by a hash of the id, so an erasure can be replayed from a journal that no longer holds the id."""
    return hashlib.sha256(entity.encode() if isinstance(entity, str) else entity).digest()[:16]
