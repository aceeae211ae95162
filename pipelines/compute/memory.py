"""How much memory a job may use, and an estimate of what it needs. docs/scale.md states the same figures."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

from shortlist.config.operations import ComputeConfig
from shortlist.errors import InputError

GB = 10**9
AMPLE_EVENTS = 2_000_000  # from here on, the replayed requests and the ranker's rows grow no more
CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class Need(NamedTuple):
    """Bytes, at the peak."""

    main: float = 0.8 * GB
    worker: float = 0.5 * GB

    @classmethod
    def of_training(cls, events: int, items: int = 0) -> "Need":
        """The main process holds the log and fits the routes. A worker holds the catalogue and a shard's changes."""
        idle, early = cls(), min(events, AMPLE_EVENTS)
        return cls(
            idle.main + 900 * early + 120 * events + 2000 * items,
            idle.worker + 250 * early + 30 * events + 1500 * items,
        )

    def workers_that_fit(self, config: ComputeConfig) -> int:
        """At least one: a job that has no room for that is refused."""
        limit = config.memory or _installed()
        if limit < self.main + self.worker:
            raise InputError(
                f"This job needs an estimated {(self.main + self.worker) / GB:.1f} GB of memory, and has "
                f"{limit / GB:.1f} GB. Raise `compute.memory`, use a larger machine, or export a shorter period."
            )
        return max(int((limit - self.main) // self.worker), 1)


def _installed() -> int:
    limits = [int(psutil.virtual_memory().total)]
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(path.read_text()))
    return min(limits)
