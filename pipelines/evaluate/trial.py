"""A new release beside the served one, on the events that came after the served one was made.

The new release's own test figures would not do: its routes there know only train, and the served release's know more.
So both are replayed from one cut, each with its own item index and vocabulary.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import Array
from shortlist.columns import ITEM, USER
from shortlist.metrics import bootstrap
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.fit.routes import RouteFits
from shortlist.pipelines.prepare.feature_rows import FeatureRows
from shortlist.pipelines.prepare.prepare import Prepared
from shortlist.pipelines.replay.outcomes import UNVARIED, Model, outcomes_of
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.split.folds import Fold, Timeline
from shortlist.pipelines.split.log import load_versions
from shortlist.pipelines.split.requests import Requests, fair_sample, next_clicks
from shortlist.release import Decisions, Release, Trial
from shortlist.serving.objections import mean_the_same
from shortlist.serving.releases import is_sound

LEAST_REQUESTS, MOST_REQUESTS, PER_USER = 30, 5000, 5


def try_against(served: Release | None, prepared: Prepared, fits: RouteFits, workers: Workers) -> Trial:
    """Call it once the new release's config, trees and decisions are written."""
    release, timeline = prepared.release, prepared.split.timeline
    if served is None or not _comparable(served, release):
        return Trial()
    log, train = timeline.log, timeline.train
    unseen = (timeline.tiers == train + 2) & (log.moments > served.basis.clock.settled)
    rng = np.random.default_rng(prepared.config.seed)
    requests = Requests.in_order([fair_sample(log, next_clicks(log, unseen), MOST_REQUESTS, PER_USER, rng)])
    if len(requests) < LEAST_REQUESTS:
        return Trial()

    cut = replace(timeline, tiers=np.where(unseen, train + 2, timeline.tiers.clip(max=train + 1)))
    known = train + release.config.refit
    routes = fits.on(cut, "trial").assemble(release.config.recall, known)
    own = _gains(release, routes, cut, Fold(known, requests, 0), release.work / "new", workers)
    other = _gains(
        served,
        served.routes,
        _as_seen_by(served, cut, release),
        Fold(known, requests, 0),
        release.work / "old",
        workers,
    )
    difference = bootstrap(own - other, requests.users)
    return Trial(against=served.id, requests=len(requests), served_ndcg=float(other.mean()), difference=difference)


def _comparable(served: Release, release: Release) -> bool:
    """The new one must have kept its newest events out of training."""
    return is_sound(served) and release.config.split.uses_request_time and mean_the_same(served.config, release.config)


def _as_seen_by(served: Release, timeline: Timeline, release: Release) -> Timeline:
    """With the served release's item index and tables, and the changes that the new one knows of."""
    log, index = timeline.log, pq.read_table(served.index_file)[ITEM].combine_chunks()
    index = pa.concat_arrays([index, log.item_ids.filter(pc.invert(pc.is_in(log.item_ids, index)))])
    items, users = load_versions(served.log, release.log)
    users = replace(users, first=users.first.filter(pc.is_in(users.first[USER], log.user_ids)))
    log = replace(log.with_item_order(index), item_versions=items, user_versions=users)
    return replace(timeline, log=log)


def _gains(release: Release, routes: Path, timeline: Timeline, fold: Fold, folder: Path, workers: Workers) -> Array:
    stage = Release(folder)
    rows = FeatureRows(stage, release.schema, timeline, [fold])
    rows.write("train")
    rows.write("held_out")
    rows.write_index()
    model = Model(routes, release, release.read(Decisions).order, varieties=[])
    shards = shards_of(stage, release.config, timeline.log, fold.requests, workers.count)
    return outcomes_of(model, shards, workers, "Comparing releases").gains(UNVARIED)
