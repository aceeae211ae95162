"""An experiment's arms, and which of them a user is in.

A hash of the id puts each user into one of 10,000 buckets, and the arms own buckets. So every process finds the same
arm, with nothing to look up.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from shortlist.clock import now
from shortlist.errors import InputError

Measure = Literal["weighted_events_per_user", "clicks_per_user", "weighted_events_per_list", "clicks_per_list"]

BUCKETS, NO_ARM = 10_000, -1
MAX_ARMS = 5


class Arm(BaseModel):
    name: str
    release: str | None  # None for the caller's own recommender
    placement: str | None = None
    rules: dict[str, Any] = {}  # that placement's fields as they were at the start, so that no edit changes the arm


class Experiment(BaseModel):
    id: str  # it also salts the hash, so each experiment deals the users afresh
    arms: list[Arm]  # the first is the control
    placements: list[str] = []  # only requests for these take part; by default, all
    measure: Measure  # decides the winner
    started: int  # in microseconds since 1970
    journal_position: int  # at the start
    owners: list[tuple[int, int]] = [(NO_ARM, BUCKETS)]  # runs of buckets: the arm's place, and how many
    phase: int = 0  # rises when the proportions change. Users of different phases cannot be compared
    phase_started: int = 0
    last_position: int | None = None  # of the journal, once it has stopped

    @property
    def releases(self) -> list[str]:
        return list(dict.fromkeys(arm.release for arm in self.arms if arm.release))

    @property
    def shares(self) -> list[float]:
        """Of all users, in percent."""
        return [100 * count / BUCKETS for count in self._counts()]

    def place_of(self, user_id: str) -> int:
        """Of the user's arm among `arms`, or `NO_ARM`."""
        digest = hashlib.blake2b(f"{self.id}:{user_id}".encode(), digest_size=8).digest()
        return self._owner_of_each[int.from_bytes(digest) % BUCKETS]

    def with_shares(self, shares: Sequence[float]) -> Self:
        """An arm grows by users who were in none, and then by those whom the control gives up. Nobody else moves."""
        before, after, owners = self._counts(), self._buckets_for(shares), np.array(self._owner_of_each)
        for arm, old, new in list(zip(self.arms, before, after, strict=True))[1:]:
            if new < old:
                raise InputError(
                    f"The arm {arm.name} has {100 * old / BUCKETS:g}%, and a smaller share would move its users back. "
                    "Give it at least that, or stop the experiment."
                )
        given_up = np.flatnonzero(owners == 0)[after[0] :]
        free = np.concatenate([np.flatnonzero(owners == NO_ARM), given_up])
        gains = np.repeat(np.arange(len(after)), np.subtract(after, before).clip(0))
        owners[given_up] = NO_ARM
        owners[free[: len(gains)]] = gains
        is_in_proportion = all(new * before[0] == old * after[0] for old, new in zip(before, after, strict=True))
        changes: dict[str, Any] = {
            "owners": [(owner, len(list(run))) for owner, run in groupby(owners.tolist())],
        }
        if not any(before) or not is_in_proportion:
            changes |= {"phase": self.phase + 1, "phase_started": now()}
        return self.model_validate(self.model_dump() | changes)

    @cached_property
    def _owner_of_each(self) -> list[int]:
        return [owner for owner, count in self.owners for _ in range(count)]

    def _counts(self) -> list[int]:
        return [sum(count for owner, count in self.owners if owner == place) for place in range(len(self.arms))]

    def _buckets_for(self, shares: Sequence[float]) -> list[int]:
        if len(shares) != len(self.arms):
            raise InputError(f"There are {len(self.arms)} arms and {len(shares)} shares. Give one for each, in order.")
        if not all(0.01 <= share <= 100 for share in shares) or sum(shares) > 100 + 1e-9:
            raise InputError("Shares are percentages of all users. Give each at least 0.01, and at most 100 in all.")
        if abs(sum(shares) - 1) < 1e-9:
            raise InputError("The shares add up to 1, but they are percentages. Write 0.9 and 0.1 as 90 and 10.")
        return [int(share * BUCKETS / 100 + 1e-6) for share in shares]
