"""Why each item of a list is where it is."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np

from shortlist.arrays import Array, Floats
from shortlist.funnel import Funnel
from shortlist.query import Query
from shortlist.recall.fusion import Candidates
from shortlist.request import ScoreRequest
from shortlist.rules.slots import Slot
from shortlist.serving.answers import Answer, Explanation
from shortlist.serving.history import ReadableHistory
from shortlist.serving.reasons import Reasons

Lock = AbstractContextManager[Any]
CONTRIBUTIONS = 5


def add_explanations(
    answer: Answer, funnel: Funnel, query: Query, slots: Sequence[Slot], history: ReadableHistory, lock: Lock
) -> None:
    """`slots` are the answer's. The catalogue's `lock` is taken for one of them at a time."""
    with lock:
        candidates, matrix, places = funnel.describe(query, np.array([slot.item for slot in slots], np.int32))
        scores, reasons = funnel.scores(query, candidates, matrix), Reasons(funnel, query, candidates, history)
    recall, features = funnel.recall, funnel.reranker.assemble
    credits = _credits(funnel, query, candidates, matrix, places, lock)
    for at, (slot, place, shares) in enumerate(zip(slots, places.tolist(), credits, strict=True)):
        ranks = sorted(zip(recall.routes, candidates.ranks[:, place].tolist(), strict=True), key=lambda pair: pair[1])
        moved = {features.names[row]: float(shares[row]) for row in np.argsort(-np.abs(shares)) if shares[row]}
        with lock:
            reason = reasons.of(slot, place, moved)
        largest = dict(list(moved.items())[:CONTRIBUTIONS])
        boost = query.controls.boosts[slot.item] if query.controls and query.controls.boosts is not None else 0
        explanation = Explanation(
            reason=reason.text,
            reason_routes=list(reason.routes),
            because_of=[query.catalogue.ids[code] for code in reason.items],
            routes={route.name: int(rank) + 1 for route, rank in ranks if rank < recall.depth},
            recall_rank=place + 1 if place < candidates.recalled else None,
            ranker_rank=int((scores[: candidates.recalled] > scores[place]).sum()) + 1,
            contributions=largest,
            meanings={name: features.meanings[name] for name in largest if name in features.meanings},
            rules=[rule for rule in (slot.rule, boost and f"boosted by {np.exp(boost):.3g}") if rule],
        )
        answer[at] = answer[at]._replace(explanation=explanation)


def _credits(funnel: Funnel, query: Query, candidates: Candidates, whole: Floats, places: Array, lock: Lock) -> Array:
    """For each item, what each feature added to its log-odds. The reranker's features begin with the ranker's."""
    model, credits = funnel.model, np.zeros((len(places), len(funnel.reranker.assemble.names)))
    share = np.full((len(places), 1), model.decisions.blend, float)  # of the reranker
    if isinstance(query.request, ScoreRequest):
        is_outside = places[:, None] >= candidates.recalled
        share[:] = {"reranker": True, "both": is_outside}.get(model.decisions.scoring, False)
        if model.decisions.scoring == "popularity":
            return credits
    if (trees := funnel.trees) and model.ranker and funnel.order == "ranker" and len(places):
        credits[:, trees.rows] = (1 - share) * _contributions(model.ranker.text)(whole[trees.rows].T[places])
    if (trees := funnel.reranker.trees) and model.reranker and share.any():
        matrix = whole[:, places]
        if model.schema.impressions:
            with lock:
                matrix = funnel.reranker.matrix(query, candidates.items[places])
        credits[:, trees.rows] += share * _contributions(model.reranker.text)(matrix[trees.rows].T)
        credits[:, : len(matrix)] += share * np.nan_to_num(matrix.T) * funnel.reranker.weights[: len(matrix)]
    return credits


@lru_cache(maxsize=4)
def _contributions(model: str) -> Callable[[Floats], Array]:
    from shortlist.ranking.contributions import Contributions  # late: nothing else in serving needs LightGBM

    return Contributions(model)
