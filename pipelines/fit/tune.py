"""Tunes recall to a log, on its valid part only: each route's options first, then the fusion weights."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats, offsets_of
from shortlist.config.model import Options, RecallConfig, Weights
from shortlist.files import load_arrays
from shortlist.kernels import kernel
from shortlist.metrics import ideal_gain
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.run import Run
from shortlist.recall.fusion import votes_by_rank
from shortlist.recall.popularity import Popularity
from shortlist.recall.registry import idle_routes, options_for, route_class
from shortlist.recall.route import nominations_of

MAX_REQUESTS = 5000
LEAST_REQUESTS = 200  # of one kind, for it to get weights of its own
MAX_SEARCHED_EVENTS = 2_000_000  # beyond this, a further fit of a route costs minutes
WEIGHTS = (0, 0.05, 0.12, 0.3, 0.6, 1, 2)
START_WEIGHT = 0.3
MARGIN = 0.001  # a relative gain below this is noise, and no reason to move a weight or to keep a route


class Variant(NamedTuple):
    name: str
    options: Options
    folder: Path


class Nominated(NamedTuple):
    """One request's nominations: a row for each variant, padded with -1."""

    items: Codes
    labels: Codes
    starts_visit: bool


def tune_recall(run: Run) -> RecallConfig:
    config, valid, fits = run.config.recall, run.split.valid, run.fits
    names = [name for name in config.routes if route_class(name).applies_to(fits.sequences(valid.fitted))]
    if not config.adapt:
        return config.model_copy(update={"routes": tuple(names)})
    is_large = len(fits.sequences(valid.fitted).items) > MAX_SEARCHED_EVENTS
    grid = [(name, options) for name in names for options in _options_to_try(name, config, is_large)]
    folders = fits.all_fitted([(route_class(name), options) for name, options in grid], valid.fitted)
    variants = [Variant(name, options, folder) for (name, options), folder in zip(grid, folders, strict=True)]
    sample = valid.requests.take(slice(None, None, -(-len(valid.requests) // MAX_REQUESTS)))
    parts = run.workers.map(partial(_nominate, variants), run.shards(run.config, sample), "Replaying valid")
    requests = [request for part in parts for request in part]

    alone = [Fusion(requests, [at], config).quality(np.ones(1)) for at in range(len(variants))]
    chosen = [max((at for at, one in enumerate(variants) if one.name == name), key=alone.__getitem__) for name in names]
    routes = [route_class(name).name for name in names]

    def weights(starts_visit: bool) -> Weights:
        alike = [request for request in requests if request.starts_visit == starts_visit]
        fusion = Fusion(alike if len(alike) >= LEAST_REQUESTS else requests, chosen, config)
        return _climb(fusion, routes, config.weights_for(starts_visit))

    update = {
        "routes": tuple(names),
        "options": {route: variants[at].options for route, at in zip(routes, chosen, strict=True)},
        "weights": weights(starts_visit=False),
        "return_weights": weights(starts_visit=True),
    }
    tuned = config.model_copy(update=update)
    return tuned.without(idle_routes(tuned)) if is_large else tuned


def _options_to_try(name: str, config: RecallConfig, is_large: bool) -> list[Options]:
    route = route_class(name)
    if is_large and route is not Popularity:  # it alone has nothing to fit
        return [options_for(route, config)]
    open_choices = {
        key: values for key, values in route.choices.items() if key not in config.options.get(route.name, {})
    }
    options = options_for(route, config)
    return [options | dict(zip(open_choices, values, strict=True)) for values in product(*open_choices.values())]


def _nominate(variants: Sequence[Variant], shard: Shard) -> list[Nominated]:
    routes = [route_class(name)(options, load_arrays(folder)) for name, options, folder in variants]
    depth, results = shard.config.recall.candidates, []
    for batch in shard.batches():
        queries = [replayed.query for replayed in batch]
        items = np.full((len(batch), len(routes), depth), -1, np.int32)
        for at, route in enumerate(routes):
            for query in queries:
                query.memo.pop(route.name, None)  # another variant's
            route.prepare(queries)
            for row, query in zip(items[:, at], queries, strict=True):
                found = nominations_of(route, query, depth)
                row[: len(found)] = found
        for its_items, (_, query, labels, _) in zip(items, batch, strict=True):
            results.append(Nominated(its_items, np.unique(labels), query.starts_visit))
    return results


class Fusion:
    """Some routes' votes on many requests, so that any weights can be judged without another replay."""

    def __init__(self, requests: Sequence[Nominated], rows: Sequence[int], config: RecallConfig) -> None:
        by_rank, blocks, hits = votes_by_rank(config), [], []
        for request in requests:
            routes, ranks = np.nonzero(request.items[rows] >= 0)
            items, places = np.unique(request.items[rows][routes, ranks], return_inverse=True)
            block = np.zeros((len(items), len(rows)), np.float32)
            block[places, routes] = by_rank[ranks]
            blocks.append(block)
            hits.append(np.flatnonzero((items[:, None] == request.labels).any(axis=1)))
        self._votes, self._depth = np.concatenate(blocks), config.candidates
        self._offsets = offsets_of(np.array([len(block) for block in blocks]))
        self._hits, self._hit_offsets = np.concatenate(hits), offsets_of(np.array([len(found) for found in hits]))
        self._worth = 1 / ideal_gain(np.array([len(request.labels) for request in requests]))

    def quality(self, weights: Array) -> float:
        totals = self._votes @ weights.astype(np.float32)
        return _quality(totals, self._offsets, self._hits, self._hit_offsets, self._worth, self._depth)


@kernel
def _quality(totals: Floats, offsets: Array, hits: Array, hit_offsets: Array, worth: Array, depth: int) -> float:
    """Mostly whether a positive makes the candidates, since the ranker reorders them; a little, how high it stands."""
    quality = 0.0
    for request in range(len(worth)):
        votes = totals[offsets[request] : offsets[request + 1]]
        for hit in hits[hit_offsets[request] : hit_offsets[request + 1]]:
            score, rank = votes[hit], 0
            for other in range(len(votes)):
                rank += votes[other] > score
            if score > 0 and rank < depth:
                quality += worth[request] * (0.2 + 1 / np.log2(rank + 2))
    return quality


def _climb(fusion: Fusion, routes: Sequence[str], fixed: Weights) -> Weights:
    """Coordinate ascent. A weight moves only for a clear gain, and falls to zero wherever that costs nothing clear."""
    leader = max(range(len(routes)), key=lambda route: fusion.quality(np.eye(len(routes))[route]))
    weights = np.array([fixed.get(name, 1 if at == leader else START_WEIGHT) for at, name in enumerate(routes)], float)
    for _, route in product(range(3), range(len(weights))):
        if routes[route] in fixed:
            continue
        qualities = {}
        for weight in WEIGHTS:
            moved = weights.copy()
            moved[route] = weight
            qualities[weight] = fusion.quality(moved)
        good_enough = [weight for weight in WEIGHTS if qualities[weight] >= (1 - MARGIN) * max(qualities.values())]
        if good_enough[0] == 0 and np.count_nonzero(np.delete(weights, route)):
            weights[route] = 0
        elif weights[route] not in good_enough:
            weights[route] = max(good_enough, key=qualities.__getitem__)
    return dict(zip(routes, weights.tolist(), strict=True))
