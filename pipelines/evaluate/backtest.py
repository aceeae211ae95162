"""A new release beside the served one, on the events that came after the served one was made.

The new release's test metrics would not do: its routes there know only train, and the served release's know more.
So both are replayed from one cut, each with its own item index and vocabulary.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import Array
from shortlist.attributes import Schema
from shortlist.columns import ITEM
from shortlist.files import link_folder
from shortlist.metrics import bootstrap
from shortlist.model import Model
from shortlist.pipelines.prepare.feature_rows import FeatureRows
from shortlist.pipelines.replay.outcomes import UNVARIED, outcomes_of
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.folds import Fold
from shortlist.pipelines.split.log import delays_of, load_versions
from shortlist.pipelines.split.requests import Requests, fair_sample, next_clicks
from shortlist.pipelines.split.timeline import Timeline
from shortlist.release import Backtest, Release
from shortlist.serving.objections import mean_the_same
from shortlist.serving.promotion import is_sound

LEAST_REQUESTS, MOST_REQUESTS, PER_USER = 30, 5000, 5


def backtest(run: Run, model: Model, served: Release | None) -> Backtest:
    timeline, config = run.split.timeline, model.config
    # Under leave-one-out, the new model has not kept its newest events out of training.
    if not (served and timeline.by_time and is_sound(served) and mean_the_same(served.config, config)):
        return Backtest()
    if not _fields_of(served.schema) <= _fields_of(run.schema):  # this run has not read what the served release needs
        return Backtest()
    log = timeline.log
    unseen = (timeline.periods == timeline.test) & (log.moments > served.basis.clock.settled)
    rng = np.random.default_rng(config.seed)
    requests = Requests.in_order([fair_sample(log, next_clicks(log, unseen), MOST_REQUESTS, PER_USER, rng)])
    if len(requests) < LEAST_REQUESTS:
        return Backtest()

    cut = replace(timeline, periods=np.where(unseen, timeline.test, timeline.periods.clip(max=timeline.valid)))
    fold = Fold(timeline.valid if config.refit else timeline.train, requests, seed=0)
    model = replace(model, routes=run.fits.on(cut, "backtest").assemble(config.recall, fold.fitted))
    new = _gains(model, cut, fold, run, "new")
    old = _gains(Model.load(served), _as_seen_by(served, cut, run.release), fold, run, "old")
    difference = bootstrap(new - old, requests.users)
    return Backtest(against=served.id, requests=len(requests), served_ndcg=float(old.mean()), difference=difference)


def _fields_of(schema: Schema) -> set[tuple[str, str, str]]:
    return {(view.ref(field), view.entity, field.dtype) for view in schema.views for field in view.fields}


def _as_seen_by(served: Release, timeline: Timeline, release: Release) -> Timeline:
    """With the served release's item index and tables, and the changes that the new one knows of."""
    log, index = timeline.log, pq.read_table(served.index_file)[ITEM].combine_chunks()
    index = pa.concat_arrays([index, log.item_ids.filter(pc.invert(pc.is_in(log.item_ids, index)))])
    items, users = load_versions(served.log, release.log, delays_of(log.real_times, log.moments))
    log = replace(
        log.with_item_order(index), item_versions=items.of_ids(index), user_versions=users.of_ids(log.user_ids)
    )
    return replace(timeline, log=log)


def _gains(model: Model, timeline: Timeline, fold: Fold, run: Run, name: str) -> Array:
    stage, workers = Release(run.release.work / name), run.workers
    if not timeline.log.impressions:
        model = replace(model, schema=model.schema.model_copy(update={"impressions": None}))
    model = replace(model, reranker=None, decisions=model.decisions.model_copy(update={"blend": 0}))
    for view in model.schema.views:
        link_folder(run.release.features / view.name, stage.features / view.name)
    rows = FeatureRows(stage, model.schema, timeline, [fold])
    rows.write("train")
    rows.write("held_out")
    rows.write_index()
    shards = shards_of(stage, model.config, timeline.log, fold.requests, workers.count)
    return outcomes_of(model, [], shards, workers, "Comparing releases").gains(UNVARIED)
