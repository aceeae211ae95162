"""Runs a function over shards: in this process for a small job, else on every core, or on a Ray cluster."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TypeVar

import joblib

from shortlist.config.operations import ComputeConfig
from shortlist.pipelines.compute.cluster import Cluster
from shortlist.pipelines.compute.memory import Need
from shortlist.plugins import with_sources
from shortlist.progress import track

Shard = TypeVar("Shard")
Result = TypeVar("Result")

WORTH_A_PROCESS = 15_000  # requests: a worker takes seconds to import Feast
IDLE_SECONDS = 20  # then a worker exits, and leaves its memory to the fits in the main process

# joblib replaces a worker that has grown by 300 MB, as one with a large shard does. No task is lost by it.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given to the executor")


class Workers:
    def __init__(
        self, config: ComputeConfig, requests: int, need: Need | None = None, *, this_node_only: bool = False
    ) -> None:
        room = (need or Need()).workers_that_fit(config)
        self._cluster = Cluster(config.ray_address, this_node_only) if config.ray_address else None
        if self._cluster:
            self.count = config.workers or self._cluster.cores
        else:
            self.count = min(config.workers or (joblib.cpu_count() if requests >= WORTH_A_PROCESS else 1), room)

    def map(self, function: Callable[[Shard], Result], shards: Sequence[Shard], description: str) -> list[Result]:
        return list(self.stream(function, shards, description))

    def stream(
        self, function: Callable[[Shard], Result], shards: Iterable[Shard], description: str
    ) -> Iterator[Result]:
        """Results come in the order of the shards, and do not depend on where each ran."""
        total = len(shards) if isinstance(shards, Sized) else None
        yield from track(self._run(with_sources(function), shards), description, total)

    def _run(self, function: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
        if self._cluster:
            yield from self._cluster.run(function, shards, at_once=2 * self.count)
            return
        start = {"initializer": _end_with_parent, "initargs": (os.getpid(),)}
        with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=IDLE_SECONDS, **start):
            run = joblib.Parallel(self.count, return_as="generator", max_nbytes=None)
            yield from run(joblib.delayed(function)(shard) for shard in shards)


def _end_with_parent(parent: int) -> None:
    """A process that is killed cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
