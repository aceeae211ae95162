"""Why a list is as it is: for each item, and for the funnel as a whole."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.catalogue import UNKNOWN_ITEM
from shortlist.funnel import Funnel, Ranked
from shortlist.query import Query
from shortlist.recall.route import Route, checked_codes
from shortlist.request import ScoreRequest
from shortlist.rules.filters import passing
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Answer, Explanation, Mention, Removal, Trace

REASONS, CONTRIBUTIONS, MENTIONS = 3, 5, 20


def add_explanations(
    answer: Answer,
    funnel: Funnel,
    query: Query,
    shown: Sequence[tuple[Ranked, Array]],
    lock: AbstractContextManager[Any],
) -> None:
    """`shown` has the places of the answer's items in each run. The catalogue's `lock` is taken for one at a time."""
    found = [one for ranked, places in shown for one in _explanations(funnel, query, ranked, places, lock)]
    answer[:] = [entry._replace(explanation=one) for entry, one in zip(answer, found, strict=True)]


def _explanations(
    funnel: Funnel, query: Query, ranked: Ranked, places: Array, lock: AbstractContextManager[Any]
) -> list[Explanation]:
    candidates, recall, names = ranked.candidates, funnel.recall, funnel.reranker.assemble.names
    ranker_scores, all_shares = (
        funnel.scores(query, candidates, ranked.matrix),
        _credits(funnel, query, ranked, places, lock),
    )
    found = []
    for place, shares in zip(places.tolist(), all_shares, strict=True):
        ranks = sorted(zip(recall.routes, candidates.ranks[:, place].tolist(), strict=True), key=lambda pair: pair[1])
        with lock:
            because = _reasons([route for route, _ in ranks], query, int(candidates.items[place]))
        explanation = Explanation(
            routes={route.name: int(rank) + 1 for route, rank in ranks if rank < recall.depth},
            recall_rank=place + 1 if place < candidates.recalled else None,
            ranker_rank=int((ranker_scores[: candidates.recalled] > ranker_scores[place]).sum()) + 1,
            because_of=[query.catalogue.ids[code] for code in because],
            contributions={
                names[at]: float(shares[at]) for at in np.argsort(-np.abs(shares))[:CONTRIBUTIONS] if shares[at]
            },
        )
        found.append(explanation)
    return found


def _credits(funnel: Funnel, query: Query, ranked: Ranked, places: Array, lock: AbstractContextManager[Any]) -> Array:
    """For each item, what each feature added to its log-odds. The reranker's features begin with the ranker's."""
    model, credits = funnel.model, np.zeros((len(places), len(funnel.reranker.assemble.names)))
    share = np.full((len(places), 1), model.decisions.blend, float)  # of the reranker
    if isinstance(query.request, ScoreRequest):
        is_outside = places[:, None] >= ranked.candidates.recalled
        share[:] = {"reranker": True, "both": is_outside}.get(model.decisions.scoring, False)
        if model.decisions.scoring == "popularity":
            return credits
    if (trees := funnel.trees) and model.ranker and funnel.order == "ranker" and len(places):
        credits[:, trees.rows] = (1 - share) * _contributions(model.ranker.text)(ranked.matrix[trees.rows].T[places])
    if (trees := funnel.reranker.trees) and model.reranker and share.any():
        matrix = ranked.matrix[:, places]
        if model.schema.impressions:
            with lock:
                matrix = funnel.reranker.matrix(query, ranked.candidates.items[places])
        credits[:, trees.rows] += share * _contributions(model.reranker.text)(matrix[trees.rows].T)
        credits[:, : len(matrix)] += share * np.nan_to_num(matrix.T) * funnel.reranker.weights[: len(matrix)]
    return credits


def _reasons(routes: Sequence[Route], query: Query, item: int) -> list[int]:
    found: dict[int, None] = {}
    for route in routes:
        if len(found) < REASONS:
            found |= dict.fromkeys(checked_codes(route, route.reasons(query, item), query)[:REASONS].tolist())
    return list(found)[:REASONS]


def trace(funnel: Funnel, query: Query, blocklist: Sequence[str], pages: Sequence[Ranked]) -> Trace:
    catalogue, recall, first = query.catalogue, funnel.recall, pages[0]

    def mentions(items: Codes) -> list[Mention]:
        return [Mention(catalogue.ids[item], catalogue.titles[item]) for item in items[:MENTIONS].tolist()]

    nominations = zip(recall.routes, first.candidates.nominations, strict=True)
    plain = funnel.rank([query], len(first.places), Variety())[0].items
    return Trace(
        history=mentions(query.user.history.items[::-1]),
        routes={route.name: mentions(items) for route, items in nominations if len(items)},
        candidates=first.candidates.recalled,
        removed=[
            *_ruled_out(funnel, query, blocklist),
            *(Removal(one.item_id, one.title, "variety") for one in mentions(plain[~np.isin(plain, first.items)])),
        ],
    )


def _ruled_out(funnel: Funnel, query: Query, blocklist: Sequence[str]) -> list[Removal]:
    """The items that would have led the candidates, were there no rules."""
    catalogue = query.catalogue
    everything = catalogue.available | catalogue.hidden
    everything[UNKNOWN_ITEM] = False
    leaders = funnel.recall([replace(query, allowed=everything, memo={})])[0].items[:MENTIONS]
    fits_filters, removed = passing(catalogue, query.request.filters, query.real_time), []
    for item in leaders[~query.allowed[leaders]].tolist():
        name = catalogue.ids[item]
        broken: dict[Any, bool] = {
            "hidden": catalogue.hidden[item],
            "blocklist": name in blocklist,
            "excluded": name in query.request.exclude,
            "filters": not fits_filters[item],
            "seen": True,
        }
        removed.append(Removal(name, catalogue.titles[item], next(rule for rule, applies in broken.items() if applies)))
    return removed


@lru_cache(maxsize=4)
def _contributions(model: str) -> Callable[[Floats], Array]:
    from shortlist.ranking.contributions import Contributions  # late: nothing else in serving needs LightGBM

    return Contributions(model)
