"""A Faiss index that narrows a large catalogue to the few items worth scoring exactly.

Items are clustered, and kept as 4-bit codes that Faiss scans in vector registers. That is 32 bytes an item, so each
process can afford its own copy, while the full vectors stay shared. Only a large catalogue imports this module.

What matters is not how far apart two items lie, but how differently users score them. So the index holds them in a
space that is stretched where users' vectors are long, and a search then has far fewer of them to scan.

The scan is that of Andre, Kermarrec and Le Scouarnec, "Cache Locality Is Not Enough", 2015.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.recall.route import Arrays

TRAINING_ITEMS = 65_536
LEAST_ITEMS = 256  # fewer cannot train the codes
SHARES = np.geomspace(1 / 64, 1, 31)  # of the clusters
BREADTHS = (3, 5, 8, 16, 32)
LEAST_STRETCH = 0.05  # of the mean, since a sample of users misses some directions
SCANS_PER_BREADTH = 14_000  # codes that are scanned in the time that finding and scoring 200 more items takes


class Effort(NamedTuple):
    clusters: int  # how many are scanned
    breadth: int  # items found for each one asked for, since the codes only approximate the scores


class Index:
    def __init__(self, stored: Arrays) -> None:
        self._index: Any = faiss.deserialize_index(stored["index"])
        self._into_space = stored["index_space"]

    def search(self, user: Floats, count: int, effort: Effort) -> Codes:
        """Items among which most of the best `count` lie."""
        _use_one_thread()
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = effort.clusters
        found = self._index.search(user[None] @ self._into_space, count * effort.breadth, params=parameters)[1][0]
        items: Codes = found[found >= 0].astype(np.int32)
        return items

    def least_effort(self, suffices: Callable[[Effort], bool]) -> Effort | None:
        """The cheapest for which `suffices` holds, given that more effort never does worse."""
        lists, items = self._index.nlist, self._index.ntotal
        cheapest = None

        def cost(effort: Effort) -> float:
            return float(effort.clusters * items / lists + effort.breadth * SCANS_PER_BREADTH)

        for breadth in BREADTHS:
            efforts = [Effort(max(1, round(lists * share)), breadth) for share in SHARES.tolist()]
            efforts = [effort for effort in efforts if not cheapest or cost(effort) < cost(cheapest)]
            if efforts and suffices(efforts[-1]):
                cheapest = efforts[bisect_left(efforts, True, hi=len(efforts) - 1, key=suffices)]
        return cheapest


def build(vectors: Floats, users: Floats, seed: int) -> dict[str, Array]:
    """An index of the item `vectors`, shaped by the vectors of some `users`. The same seed gives the same arrays."""
    _use_one_thread()
    random, (count, width) = np.random.default_rng(seed), vectors.shape
    for_items, for_users = _space(users, random)
    placed = vectors @ for_items
    placed -= placed.mean(axis=0)  # shifts all of a user's scores alike
    sample = placed[random.permutation(count)[:TRAINING_ITEMS]]
    # Left to itself, Faiss would cluster by direction alone, and so mix the popular items with the rare.
    means = faiss.Kmeans(width, min(int(np.sqrt(count)), len(sample) // 40), niter=10)
    means.train(sample)
    centres: Any = means.index
    index: Any = faiss.IndexIVFPQFastScan(centres, width, means.k, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual = True
    index.train(sample)
    index.add(placed)
    centres.metric_type = faiss.METRIC_INNER_PRODUCT  # an item joins the nearest cluster; a user scans the best scored
    return {"index": np.asarray(faiss.serialize_index(index)), "index_space": for_users}


def _space(users: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A matrix for items and one for users, which together leave every dot product as it was."""
    spreads, axes = np.linalg.eigh(users.T.astype(np.float64) @ users / len(users))
    stretch = np.sqrt(spreads + LEAST_STRETCH * spreads.mean())
    turn = np.linalg.qr(random.normal(size=axes.shape))[0]  # shares the long axes out among the codes
    return ((axes * stretch) @ turn).astype(np.float32), ((axes / stretch) @ turn).astype(np.float32)


def _use_one_thread() -> None:
    """Faiss brings its own OpenMP beside LightGBM's, and this way starts no pool. The setting is each thread's own."""
    faiss.omp_set_num_threads(1)
