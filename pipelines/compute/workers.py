"""Runs a function over shards: in this process for a small job, else on every core, or on a Ray cluster."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, TypeVar

import joblib

from shortlist.config.operations import ComputeConfig
from shortlist.errors import InputError
from shortlist.pipelines.compute.memory import Need
from shortlist.plugins import with_sources
from shortlist.progress import track

Shard = TypeVar("Shard")
Result = TypeVar("Result")

WORTH_A_PROCESS = 15_000  # requests: a worker takes seconds to import Feast
RETRIES = 3  # on Ray: a task only rewrites its own files, with the same bytes, so running it again is safe
# An idle worker exits, and leaves its memory to the fits in the main process. With memory to spare it stays for the
# next stage, since a new one takes seconds to start.
IDLE_SECONDS, IDLE_SECONDS_WITH_ROOM = 20, 90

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
        self._idle_seconds = IDLE_SECONDS_WITH_ROOM if room >= 3 * self.count else IDLE_SECONDS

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
        with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=self._idle_seconds, **start):
            run = joblib.Parallel(self.count, return_as="generator", max_nbytes=None)
            yield from run(joblib.delayed(function)(shard) for shard in shards)


def _end_with_parent(parent: int) -> None:
    """A process that is killed cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Cluster:
    """Runs shards as Ray tasks. Every node must see the workspace at the same path."""

    def __init__(self, address: str, this_node_only: bool) -> None:
        try:
            import ray
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
        except ImportError:
            raise InputError("`compute.ray_address` needs Ray. Install Shortlist with its [ray] extra.") from None
        self._ray: Any = ray
        if not self._ray.is_initialized():
            try:
                self._ray.init(address, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot join Ray at {address} ({error}). Check `compute.ray_address`.") from None
        here = NodeAffinitySchedulingStrategy(self._ray.get_runtime_context().get_node_id(), soft=False)
        placement = here if this_node_only else "SPREAD"
        self._task = self._ray.remote(num_cpus=1, max_retries=RETRIES, scheduling_strategy=placement)(_call)
        self.cores = max(int(self._ray.cluster_resources().get("CPU", 1)), 1)

    def run(self, function: Callable[[Any], Any], shards: Iterable[Any], at_once: int) -> Iterator[Any]:
        """Results in order. Only `at_once` shards are under way, so neither they nor their results pile up."""
        pending: deque[Any] = deque()
        try:
            for shard in shards:
                pending.append(self._task.remote(function, shard))
                if len(pending) >= at_once:
                    yield self._ray.get(pending.popleft())
            while pending:
                yield self._ray.get(pending.popleft())
        finally:
            for task in pending:
                self._ray.cancel(task)


def _call(function: Callable[[Any], Any], shard: Any) -> Any:
    return function(shard)
