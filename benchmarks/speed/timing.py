"""Times calls in this process."""

import gc
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

TURNS = 5


class Calls(NamedTuple):
    function: Callable[[Any], object]
    arguments: Sequence[Any]


class Latency(NamedTuple):
    median: float
    p99: float


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


def side_by_side(*sides: Calls) -> list[Latency]:
    """The sides take turns, so that a busy spell of the machine hits them all.

    A turn is many calls, and its first is not timed: Feast stores in one process evict each other's cache.
    """
    gc.collect()
    gc.freeze()  # as a server does, or full collections would walk all that the benchmark has loaded
    seconds: list[list[float]] = [[] for _ in sides]
    for turn in range(TURNS):
        for (function, arguments), timings in zip(sides, seconds, strict=True):
            timings += [seconds_of(function, argument) for argument in arguments[turn::TURNS]][1:]
    return [Latency(*np.quantile(timings, [0.5, 0.99]).tolist()) for timings in seconds]
