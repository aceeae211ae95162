"""Why a list is as it is: for each item, and for the funnel as a whole."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.catalogue import UNKNOWN_ITEM
from shortlist.funnel import Funnel
from shortlist.lists import Listed
from shortlist.query import Query
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route, checked_codes
from shortlist.request import ScoreRequest
from shortlist.rules.filters import passing
from shortlist.rules.slots import Slot
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Answer, Explanation, Mention, Removal, Trace

Lock = AbstractContextManager[Any]
REASONS, CONTRIBUTIONS, MENTIONS = 3, 5, 20


def add_explanations(answer: Answer, funnel: Funnel, query: Query, slots: Sequence[Slot], lock: Lock) -> None:
    """`slots` are the answer's. The catalogue's `lock` is taken for one of them at a time."""
    with lock:
        candidates, matrix, places = funnel.describe(query, np.array([slot.item for slot in slots], np.int32))
        scores = funnel.scores(query, candidates, matrix)
    recall, names, credits = (
        funnel.recall,
        funnel.reranker.assemble.names,
        _credits(funnel, query, candidates, matrix, places, lock),
    )
    for at, (slot, place, shares) in enumerate(zip(slots, places.tolist(), credits, strict=True)):
        ranks = sorted(zip(recall.routes, candidates.ranks[:, place].tolist(), strict=True), key=lambda pair: pair[1])
        with lock:
            because = _reasons([route for route, _ in ranks], query, slot.item)
        boost = query.controls.boosts[slot.item] if query.controls and query.controls.boosts is not None else 0
        explanation = Explanation(
            routes={route.name: int(rank) + 1 for route, rank in ranks if rank < recall.depth},
            recall_rank=place + 1 if place < candidates.recalled else None,
            ranker_rank=int((scores[: candidates.recalled] > scores[place]).sum()) + 1,
            because_of=[query.catalogue.ids[code] for code in because],
            contributions={
                names[row]: float(shares[row]) for row in np.argsort(-np.abs(shares))[:CONTRIBUTIONS] if shares[row]
            },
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


def _reasons(routes: Sequence[Route], query: Query, item: int) -> list[int]:
    found: dict[int, None] = {}
    for route in routes:
        if len(found) < REASONS:
            found |= dict.fromkeys(checked_codes(route, route.reasons(query, item), query)[:REASONS].tolist())
    return list(found)[:REASONS]


def trace(funnel: Funnel, query: Query, blocklist: Sequence[str], variety: Variety, listed: Listed) -> Trace:
    catalogue, candidates = query.catalogue, listed.first.candidates

    def mentions(items: Codes) -> list[Mention]:
        return [Mention(catalogue.ids[item], catalogue.titles[item]) for item in items[:MENTIONS].tolist()]

    nominations = zip(funnel.recall.routes, candidates.nominations, strict=True)
    return Trace(
        history=mentions(query.user.history.items[::-1]),
        routes={route.name: mentions(items) for route, items in nominations if len(items)},
        candidates=candidates.recalled,
        removed=[*_ruled_out(funnel, query, blocklist), *_passed_over(query, variety, listed)],
    )


def _passed_over(query: Query, variety: Variety, listed: Listed) -> list[Removal]:
    """The items that would have made the list by their scores alone."""
    catalogue, first, count = query.catalogue, listed.first, len(listed.slots)
    items, scores = first.candidates.items[first.is_eligible], first.scores[first.is_eligible]

    def top(rules: Variety) -> list[int]:
        return list(items[rules.arrange(catalogue, items, scores, count)].tolist())

    kept, removed = {slot.item for slot in listed.slots}, []
    fits = query.controls.caps.fit() if query.controls and query.controls.caps else np.ones(catalogue.size, bool)
    without_copies, varied = top(Variety(near_copies=variety.near_copies)), top(variety)
    for item in [item for item in top(Variety()) if item not in kept][:MENTIONS]:
        broken: dict[Any, bool] = {
            "max_per": not fits[item],
            "near_copies": item not in without_copies,
            "variety": item not in varied,
            "displaced": True,  # by a pin, a boost, a new item or exploration
        }
        removed.append(Removal(catalogue.ids[item], catalogue.titles[item], _first_that_holds(broken)))
    return removed


def _first_that_holds(rules: dict[Any, bool]) -> Any:
    return next(rule for rule, holds in rules.items() if holds)


def _ruled_out(funnel: Funnel, query: Query, blocklist: Sequence[str]) -> list[Removal]:
    """The items that would have led the candidates, were there no rules."""
    catalogue = query.catalogue
    everything = catalogue.available | catalogue.hidden
    everything[UNKNOWN_ITEM] = everything[catalogue.codes.get(getattr(query.request, "item_id", ""), 0)] = False
    leaders = funnel.recall([replace(query, allowed=everything, memo={})])[0].items[:MENTIONS]
    fits_filters, removed = passing(catalogue, query.request.filters, query.real_time), []
    for item in leaders[~query.allowed[leaders]].tolist():
        name = catalogue.ids[item]
        broken: dict[Any, bool] = {
            "hidden": catalogue.hidden[item],
            "blocklist": name in blocklist,
            "excluded": name in query.request.exclude,
            "cart": name in query.request.cart,
            "filters": not fits_filters[item],
            "seen": True,
        }
        removed.append(Removal(name, catalogue.titles[item], _first_that_holds(broken)))
    return removed


@lru_cache(maxsize=4)
def _contributions(model: str) -> Callable[[Floats], Array]:
    from shortlist.ranking.contributions import Contributions  # late: nothing else in serving needs LightGBM

    return Contributions(model)
