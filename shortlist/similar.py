"""Substitutes for one item: those with like content that the same people have.

What people have says little of an item with few events, so it counts by how many there are.
"""

import numpy as np

from shortlist.arrays import Array, Floats
from shortlist.catalogue import EVENT_COUNT, LOG_POPULARITY
from shortlist.config.model import RecallConfig
from shortlist.funnel import Funnel
from shortlist.model import Model
from shortlist.query import Query
from shortlist.recall.fusion import Candidates

BY_USERS = "itemcf.decay_0"
BY_CONTENT = ("attributes.cosine", "text.cosine", "vectors.cosine")
ROUTES = ("itemcf", "attributes", "text", "vectors", "popularity")
HALF_TRUSTED = 30  # events of the rarer of two items
USERS_SHARE, UNLIKE_SHARE = 0.6, 0.35  # of the score; and of that, what an item of quite other content can get


class SimilarFunnel(Funnel):
    """Its queries are those of a visitor who has touched the one item. Scores lie between 0 and 1."""

    def __init__(self, model: Model) -> None:
        routes = tuple(name for name in ROUTES if name in model.config.recall.routes or (model.routes / name).exists())
        recall = RecallConfig(
            routes=routes,
            options=model.config.recall.options,
            weights={"popularity": 0},
            newcomers=model.config.recall.newcomers,
        )
        ranker = model.config.ranker.model_copy(update={"features": ("routes",)})
        config, schema = (
            model.config.model_copy(update={"recall": recall, "ranker": ranker}),
            model.schema.model_copy(update={"impressions": None}),
        )
        super().__init__(Model(config, schema, model.routes))
        self._closest, rows = None, {name: row for row, name in enumerate(self.assemble.names)}
        self._by_users, self._by_content = rows.get(BY_USERS), [rows[name] for name in BY_CONTENT if name in rows]

    def scores(self, query: Query, candidates: Candidates, matrix: Floats, places: Array | None = None) -> Array:
        stats, signals = query.catalogue.stats, matrix.astype(np.float64)
        scores = 0.005 * (1 + np.tanh(stats[candidates.items, LOG_POPULARITY] / 10))  # settles ties
        # Only what the item has: one without a title is not unlike all others for that.
        content = signals[[row for row in self._by_content if signals[row, : candidates.recalled].any()]].clip(0, 1)
        likeness = content.mean(axis=0) if len(content) else np.ones(len(scores))
        scores += 0.99 * (1 - USERS_SHARE) * likeness * bool(len(content))
        if self._by_users is not None:
            events = np.minimum(stats[candidates.items, EVENT_COUNT], stats[query.recent.items[0], EVENT_COUNT])
            cosines = signals[self._by_users]
            closeness = (cosines / max(cosines[: candidates.recalled].max(initial=0), 1e-9)).clip(max=1)
            trusted = closeness * events / (events + HALF_TRUSTED)
            scores += 0.99 * USERS_SHARE * trusted * (UNLIKE_SHARE + (1 - UNLIKE_SHARE) * likeness)
        return np.asarray(scores if places is None else scores[places])
