"""The insides of a training run, for tests that compare one run with another."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from shortlist.config import load_config
from shortlist.files import checksum, load_arrays
from shortlist.pipelines.examples.write import write_examples
from shortlist.pipelines.fit.tune import tune_recall
from shortlist.pipelines.prepare.prepare import prepare
from shortlist.pipelines.run import Run
from shortlist.workspace import Workspace


def prepared_in(folder, settings):
    return prepare(Workspace(folder), load_config(folder, settings))


def replayed_in(folder, settings):
    """A run that has written its train and valid examples, and those."""
    run = Run.start(prepared_in(folder, settings))
    run = replace(run, config=run.config.with_recall(tune_recall(run)))
    parts = {"train": run.split.examples, "valid": [run.split.stopping]}
    return run, [write_examples(run, run.config, folds, name) for name, folds in parts.items()]


def rows_in(examples):
    shards = [load_arrays(shard.folder) for shard in examples.shards]
    return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}


def item_ids_of(release):
    return np.array(pq.read_table(release.index_file)["item_id"].to_pylist())


def trees_of(release):
    """The LightGBM model without the list of parameters at its end, which names the number of threads."""
    return release.model_file.read_text().partition("\nparameters:")[0]


def learnt_by(release):
    """All that a release has learnt and measured, in a form that `==` compares."""
    routes = {path.relative_to(release.routes): checksum(path) for path in release.routes.rglob("*.npy")}
    report = release.report.model_dump()
    del report["ranker"]["curves"]  # LightGBM sums its metric thread by thread, so their last digits vary
    return {"trees": trees_of(release), "routes": routes, "report": report}
