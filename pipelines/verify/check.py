"""The outcome of one check, and how values are compared."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from shortlist.feature_repo.stores.values import Columns
from shortlist.io.names import listing

Key = TypeVar("Key")


@dataclass(frozen=True)
class Check:
    name: str
    scope: str  # what was looked at, and what was left out
    faults: list[str] = field(default_factory=list)
    ran: bool = True

    @property
    def passed(self) -> bool:
        return self.ran and not self.faults


def faults_by_feature(found: Mapping[str, Iterable[str]], what: str) -> list[str]:
    """A sentence for each feature with any ids, such as "user_stats.event_count differs for user '7'"."""
    distinct = {feature: list(dict.fromkeys(ids)) for feature, ids in found.items()}
    return [f"{feature} {what} {listing(ids, most=3)}" for feature, ids in distinct.items() if ids]


def differences(ids: Sequence[Key], one: Columns, other: Columns) -> Iterator[tuple[str, list[Key]]]:
    """Each feature of `one`, with the ids for which the two hold different values."""
    for name, column in one.items():
        yield name, [key for key, *pair in zip(ids, column, other[name], strict=True) if not _same(*pair)]


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray | np.generic) or isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=True)
    return bool(one == other or (one in ([], None) and other in ([], None)))  # no words are a missing value
