"""Why a list is as it is: for each item, and for the funnel as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.catalogue import UNKNOWN_ITEM
from shortlist.funnel import Ranked
from shortlist.query import Query
from shortlist.recall.route import Route, checked_codes
from shortlist.rules.filters import passing
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Explanation, Mention, Removal, Trace
from shortlist.serving.engine import Engine, Limits

REASONS, CONTRIBUTIONS, MENTIONS = 3, 5, 20


def explanations(engine: Engine, query: Query, ranked: Ranked, places: Array) -> list[Explanation]:
    """Of the candidates at these places. Call it without the engine's lock, which it takes for one item at a time."""
    candidates, recall, names = ranked.candidates, engine.funnel.recall, engine.funnel.assemble.names
    ranker_scores = engine.funnel.scores(candidates, ranked.matrix)
    shares = np.zeros((len(places), len(names)))
    if (trees := engine.funnel.trees) and engine.funnel.order == "ranker" and len(places):
        shares[:, trees.rows] = _contributions(engine.release.model_file)(ranked.matrix[trees.rows].T[places])
    found = []
    for place, own in zip(places.tolist(), shares, strict=True):
        ranks = sorted(zip(recall.routes, candidates.ranks[:, place].tolist(), strict=True), key=lambda pair: pair[1])
        with engine.live.lock:
            because = _reasons([route for route, _ in ranks], query, int(candidates.items[place]))
        explanation = Explanation(
            routes={route.name: int(rank) + 1 for route, rank in ranks if rank < recall.depth},
            recall_rank=place + 1 if place < candidates.recalled else None,
            ranker_rank=int((ranker_scores[: candidates.recalled] > ranker_scores[place]).sum()) + 1,
            because_of=[query.catalogue.ids[code] for code in because],
            contributions={names[at]: float(own[at]) for at in np.argsort(-np.abs(own))[:CONTRIBUTIONS] if own[at]},
        )
        found.append(explanation)
    return found


def _reasons(routes: Sequence[Route], query: Query, item: int) -> list[int]:
    found: dict[int, None] = {}
    for route in routes:
        if len(found) < REASONS:
            found |= dict.fromkeys(checked_codes(route, route.reasons(query, item), query)[:REASONS].tolist())
    return list(found)[:REASONS]


def trace(engine: Engine, query: Query, limits: Limits, pages: Sequence[Ranked]) -> Trace:
    catalogue, recall, first = query.catalogue, engine.funnel.recall, pages[0]

    def mentions(items: Codes) -> list[Mention]:
        return [Mention(catalogue.ids[item], catalogue.titles[item]) for item in items[:MENTIONS].tolist()]

    nominations = zip(recall.routes, first.candidates.nominations, strict=True)
    plain = engine.funnel.rank(query, len(first.places), Variety()).items
    return Trace(
        history=mentions(query.user.history.items[::-1]),
        routes={route.name: mentions(items) for route, items in nominations if len(items)},
        candidates=first.candidates.recalled,
        removed=[
            *_ruled_out(engine, query, limits),
            *(Removal(own.item_id, own.title, "variety") for own in mentions(plain[~np.isin(plain, first.items)])),
        ],
    )


def _ruled_out(engine: Engine, query: Query, limits: Limits) -> list[Removal]:
    """The items that would have led the candidates, were there no rules."""
    catalogue = query.catalogue
    everything = catalogue.available | catalogue.hidden
    everything[UNKNOWN_ITEM] = False
    leaders = engine.funnel.recall(replace(query, allowed=everything, memo={})).items[:MENTIONS]
    fits_filters, removed = passing(catalogue, limits.filters), []
    for item in leaders[~query.allowed[leaders]].tolist():
        name = catalogue.ids[item]
        broken: dict[Any, bool] = {
            "hidden": catalogue.hidden[item],
            "blocklist": name in engine.blocklist,
            "excluded": name in limits.exclude,
            "filters": not fits_filters[item],
            "seen": True,
        }
        removed.append(Removal(name, catalogue.titles[item], next(rule for rule, applies in broken.items() if applies)))
    return removed


@lru_cache(maxsize=2)
def _contributions(model_file: Path) -> Callable[[Floats], Array]:
    from shortlist.ranking.contributions import Contributions  # late: nothing else in serving needs LightGBM

    return Contributions(model_file.read_text())
