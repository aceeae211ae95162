"""Items whose embeddings lie near those of the user's items. The embeddings are the user's own, or an encoder's.

It has no published source: it is content-based filtering by the cosine of dense vectors.
"""

import numpy as np

from shortlist.arrays import NO_ITEMS, Codes, Floats, NamedRows
from shortlist.catalogue import ALL_TIME, LEADERS
from shortlist.config.model import Options
from shortlist.kernels import summing_kernel
from shortlist.query import Query
from shortlist.recall.neighbours import decayed
from shortlist.recall.route import Arrays, Route, Sequences, best
from shortlist.recall.towers.nearest import dot

SCANNED_ITEMS = 30_000  # of a larger catalogue, only the most popular and the coldest are nominated
DECAYS, COMPARED = np.array([0.7, 0.98]), 20

SIGNALS = NamedRows()
COSINE = SIGNALS.add("cosine", "How like the user's last few items the candidate is in its embedding.")
LASTING = SIGNALS.add("lasting_cosine", "How like the user's longer history the candidate is in its embedding.")
CLOSEST = SIGNALS.add(
    "closest", f"How like the closest of the user's last {COMPARED} items the candidate's embedding is."
)


class ByVectors(Route):
    name = "vectors"
    description = "Items with an embedding like those of the user's items"
    why = "Close in content to the user's latest items"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.has_item_vectors

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return {}

    def nominate(self, query: Query, count: int) -> Codes:
        catalogue = query.catalogue
        if catalogue.size <= SCANNED_ITEMS:
            return self._nearest(query, np.arange(catalogue.size, dtype=np.int32), COSINE, count)
        pool = np.union1d(catalogue.hottest(ALL_TIME, query.allowed, LEADERS // 2), catalogue.cold())
        return self._nearest(query, pool, COSINE, count)

    def newcomers(self, query: Query, count: int) -> Codes:
        return self._nearest(query, query.catalogue.cold(), LASTING, count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        vectors = query.catalogue.vectors
        for signal, taste in zip((COSINE, LASTING), self._tastes(query), strict=True):
            out[signal] = _products(vectors, items, taste)
        _closest(vectors, items, query.recent.items[:COMPARED], out[CLOSEST])

    def _nearest(self, query: Query, pool: Codes, signal: int, count: int) -> Codes:
        pool = pool[query.allowed[pool]] if len(query.recent.items) else NO_ITEMS
        products = _products(query.catalogue.vectors, pool, self._tastes(query)[signal])
        return best(pool[products > 0], products[products > 0], count)

    def _tastes(self, query: Query) -> Floats:
        if self.name not in query.memo:
            recent = query.recent
            strengths = decayed(recent.lags, recent.weights, DECAYS)
            query.memo[self.name] = (
                strengths / (strengths.sum(axis=1, keepdims=True) + 1e-9) @ query.catalogue.vectors[recent.items]
            )
        tastes: Floats = query.memo[self.name]
        return tastes


@summing_kernel
def _products(vectors: Floats, items: Codes, taste: Floats) -> Floats:
    products = np.empty(len(items), np.float32)
    for at, item in enumerate(items):
        products[at] = dot(vectors[item], taste)
    return products


@summing_kernel
def _closest(vectors: Floats, items: Codes, others: Codes, out: Floats) -> None:
    for at, item in enumerate(items):
        for other in others:
            if other != item:
                out[at] = max(out[at], dot(vectors[item], vectors[other]))
