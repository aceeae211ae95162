"""The ranker's rows: replayed requests, sampled, and written to disk shard by shard."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shortlist.arrays import Floats
from shortlist.catalogue import EVENT_COUNT
from shortlist.config import Config
from shortlist.files import save_arrays
from shortlist.funnel import Funnel
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.fit.routes import RouteFits
from shortlist.pipelines.prepare.prepare import Prepared
from shortlist.pipelines.replay.shards import Shard, shards_of
from shortlist.pipelines.split.folds import Fold
from shortlist.ranking.samplers import PopularitySampler, Sample, sample_candidates

VISITOR_SHARE = 0.25  # of the requests lose their profile, or the ranker would lean on what a visitor lacks

Rows = tuple[int, Floats, Sample]  # a request's number, its matrix, and the sample with item codes for picks


def write_examples(
    prepared: Prepared, config: Config, fits: RouteFits, folds: Sequence[Fold], workers: Workers, name: str
) -> list[Path]:
    """Returns a folder for each shard, holding its `matrix`, `labels`, `weights`, `items` and `requests`."""
    tasks = []
    for number, fold in enumerate(folds):
        routes = fits.assemble(config.recall, fold.fitted)
        shards = shards_of(prepared.release, config, prepared.split.timeline.log, fold.requests, workers.count)
        folder = prepared.release.work / name / str(number)
        tasks += [partial(_write_shard, shard, routes, fold.seed, folder / str(shard.first)) for shard in shards]
    return workers.map(operator.call, tasks, f"Replaying {name}")


def _write_shard(shard: Shard, routes: Path, seed: int, folder: Path) -> Path:
    funnel = Funnel(shard.config, shard.release.schema, routes)
    sampler = _replayed_rows if shard.config.ranker.sampler == "replay" else _textbook_rows
    numbers, matrices, samples = zip(*sampler(shard, funnel, seed), strict=True)
    items, labels, weights = map(np.concatenate, zip(*samples, strict=True))
    requests = np.repeat(numbers, [len(matrix) for matrix in matrices])
    arrays = {"labels": labels, "weights": weights, "items": items, "requests": requests}
    save_arrays(folder, {"matrix": np.concatenate(matrices), **arrays})
    return folder


def _replayed_rows(shard: Shard, funnel: Funnel, seed: int) -> Iterator[Rows]:
    """Negatives come from the candidates that recall really produced, as they will in serving."""
    nothing = np.empty((0, len(funnel.assemble.names)), np.float32)
    for number, query, wanted in shard.replay():
        rng = np.random.default_rng([seed, number])
        if len(query.user.terms) and rng.random() < VISITOR_SHARE:
            query.user = query.user.without_profile()
        candidates = funnel.recall(query)
        sample = sample_candidates(candidates.items, np.unique(wanted), shard.config.replay.negatives, rng)
        matrix = funnel.assemble(query, candidates).T[sample.picks] if len(sample.picks) else nothing
        yield number, matrix, sample._replace(picks=candidates.items[sample.picks])


def _textbook_rows(shard: Shard, funnel: Funnel, seed: int) -> Iterator[Rows]:
    draw = None
    for number, query, wanted in shard.replay():
        draw = draw or PopularitySampler(query.catalogue.stats[:, EVENT_COUNT], query.catalogue.available)
        count, rng = shard.config.replay.negatives * len(wanted), np.random.default_rng([seed, number])
        items = np.concatenate([wanted, draw(query.user.history.items, count, rng)])
        _, matrix, places = funnel.describe(query, items)
        yield (
            number,
            matrix.T[places],
            Sample(items, np.arange(len(items)) < len(wanted), np.ones(len(items), np.float32)),
        )
