"""Training and serving agree: on the features, on the ranker's matrix, and on its scores."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import lightgbm as lgb
import numpy as np

from shortlist.arrays import Codes
from shortlist.feature_repo.stores.backend import digest
from shortlist.feature_repo.views.impressions import item_impressions
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.funnel import Funnel, make_query
from shortlist.pipelines.verify.check import Check, differences, faults_by_feature
from shortlist.pipelines.verify.snapshot import Snapshot
from shortlist.query import Query
from shortlist.request import MAX_K, Request

FEATURES, MATRIX, SCORER = "offline and online features", "offline and online matrices", "fast scorer and LightGBM"
SCORE_TOLERANCE = 1e-9  # in log-odds


class Sides(NamedTuple):
    offline: Snapshot
    online: Snapshot


def check_features(sides: Sides, erased_entries: int) -> Check:
    offline, online = sides
    left_out = _adopt_erased(sides, item_trend.name, erased_entries)
    if erased_entries and item_impressions.name in offline.views:  # one entry can be a whole list
        left_out = max(left_out, _adopt_erased(sides, item_impressions.name, erased_entries * MAX_K))
    faults = []
    for view, columns in offline.views.items():
        kind, ids = ("item", offline.item_ids) if view in offline.store.item_views else ("user", offline.user_ids)
        found = {f"{view}.{name}": keys for name, keys in differences(ids, columns, online.views[view])}
        faults += faults_by_feature(found, f"differs for {kind}")
    count = sum(map(len, offline.views.values()))
    scope = f"{count} features of {len(offline.user_ids):,} users and all {len(offline.item_ids):,} items"
    if left_out:
        scope += f"; left out the counts of {left_out:,} items, which include fresh events that were since erased"
    return Check(FEATURES, scope, faults)


def _adopt_erased(sides: Sides, view: str, erased_entries: int) -> int:
    """An erased event still counts towards its item, and nothing says which item that was.

    So each may excuse one item whose row was written after the release was made. Any more, and none is excused.
    """
    offline, online = sides
    if not erased_entries:
        return 0
    found = differences(offline.item_ids, offline.views[view], online.views[view])
    items, store = sorted({item for _, some in found for item in some}), online.store
    rows = store.backend.read([store.layouts[view].prefix + digest(item) for item in items])
    last_stamp = store.release.basis.last_stamp
    items = [item for item, row in zip(items, rows, strict=True) if row and row[0] > last_stamp]
    if len(items) > erased_entries:
        return 0
    offline.put(view, items, online.fetch([view], items)[view])
    return len(items)


def check_matrices(funnel: Funnel, sides: Sides) -> Check:
    """Covers every route and feature, the user's plug-ins too: each must be a function of what Feast returned."""
    found, broken, names = (
        defaultdict(list),
        defaultdict(list),
        funnel.reranker.assemble.names,
    )  # the ranker's come first
    queries = (_queries(funnel, side) for side in sides)
    for user, offline, online in zip(sides.online.user_ids, *queries, strict=True):
        for route in funnel.recall.routes:
            if not _are_distinct_and_allowed(route.nominate(online, funnel.recall.depth), online):
                broken[f"The route {route.name}"].append(user)
        if broken:
            continue
        candidates, matrix, _ = funnel.describe(online)
        expected_candidates, expected, places = funnel.describe(offline, candidates.items)
        if not np.array_equal(candidates.items, expected_candidates.items):
            found["The list of candidates"].append(user)
        pairs = [(matrix, expected[:, places])]
        if funnel.model.schema.impressions:
            pairs.append(
                (funnel.reranker.matrix(online, candidates.items), funnel.reranker.matrix(offline, candidates.items))
            )
        for one, other in pairs:
            for row in np.flatnonzero(~np.isclose(one, other, 0, 0, equal_nan=True).all(axis=1)):
                found[names[row]].append(user)
    faults = faults_by_feature(broken, "nominates an item twice, or one that is not allowed, for user")
    faults += faults_by_feature(found, "differs for user")
    scope = f"{len(names)} features of the candidates of {len(sides.online.user_ids):,} users"
    return Check(MATRIX, scope, faults)


def check_scorer(funnel: Funnel, online: Snapshot) -> Check:
    assert funnel.trees and funnel.model.ranker
    booster, rows = lgb.Booster(model_str=funnel.model.ranker.text), funnel.trees.rows
    gaps = np.concatenate(
        [
            np.abs(funnel.trees.log_odds(matrix) - booster.predict(matrix[rows].T, raw_score=True, num_threads=1))
            for matrix in (funnel.describe(query)[1] for query in _queries(funnel, online))
            if matrix.size
        ]
        or [np.zeros(0)]
    )
    wrong = int((~(gaps <= SCORE_TOLERANCE)).sum())
    faults = [f"{wrong:,} scores differ, by up to {gaps.max():.2g} in log-odds"] if wrong else []
    return Check(SCORER, f"{len(gaps):,} scores", faults)


def _queries(funnel: Funnel, snapshot: Snapshot) -> Iterator[Query]:
    catalogue = snapshot.catalogue()
    for user_id, user in zip(snapshot.user_ids, snapshot.users(snapshot.user_ids), strict=True):
        yield make_query(
            funnel.model.config, Request(user_id=user_id), user, catalogue, context=snapshot.schema.context
        )


def _are_distinct_and_allowed(items: Codes, query: Query) -> bool:
    inside = ((items >= 0) & (items < len(query.allowed))).all()
    return bool(inside and query.allowed[items].all() and len(np.unique(items)) == len(items))
