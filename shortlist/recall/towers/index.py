"""A Faiss index that narrows a large catalogue to the few items worth scoring exactly.

Items are clustered, and kept as 4-bit codes that Faiss scans in vector registers. That is 32 bytes an item, so each
process can afford its own copy, while the full vectors stay shared. Only a large catalogue imports this module.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np

from shortlist.arrays import Array, Codes, Floats

TRAINING_ITEMS = 65_536
LEAST_ITEMS = 256  # fewer cannot train the codes
SHARES = (1 / 64, 1 / 32, 1 / 16, *(eighths / 8 for eighths in range(1, 9)))  # of the clusters
BREADTHS = (2, 3, 5, 8, 16, 32)
SCANS_PER_BREADTH = 14_000  # codes that are scanned in the time that finding and scoring 200 more items takes


class Effort(NamedTuple):
    clusters: int  # how many are scanned
    breadth: int  # items found for each one wanted, since the codes only approximate the scores


class Index:
    def __init__(self, stored: Array) -> None:
        self._index: Any = faiss.deserialize_index(stored)

    def search(self, user: Floats, count: int, effort: Effort) -> Codes:
        """Items among which most of the best `count` lie."""
        _use_one_thread()
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = effort.clusters
        found = self._index.search(user[None], count * effort.breadth, params=parameters)[1][0]
        items: Codes = found[found >= 0].astype(np.int32)
        return items

    def least_effort(self, suffices: Callable[[Effort], bool]) -> Effort | None:
        return next(filter(suffices, self._efforts()), None)

    def _efforts(self) -> list[Effort]:
        """From the cheapest to the dearest."""
        lists, items = self._index.nlist, self._index.ntotal
        efforts = {Effort(max(1, round(lists * share)), breadth) for share in SHARES for breadth in BREADTHS}
        return sorted(efforts, key=lambda own: (own.clusters * items / lists + own.breadth * SCANS_PER_BREADTH, own))


def build(vectors: Floats, seed: int) -> Array:
    """The index as bytes, which are the same for the same vectors and seed."""
    _use_one_thread()
    count, width = vectors.shape
    clusters = min(int(np.sqrt(count)), min(count, TRAINING_ITEMS) // 40)
    index: Any = faiss.index_factory(width, f"IVF{clusters},PQ{width // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[np.random.default_rng(seed).permutation(count)[:TRAINING_ITEMS]])
    index.add(vectors)
    return np.asarray(faiss.serialize_index(index))


def _use_one_thread() -> None:
    """Faiss brings its own OpenMP beside LightGBM's, and this way starts no pool. The setting is each thread's own."""
    faiss.omp_set_num_threads(1)
