"""Writes the examples of some folds to disk, shard by shard."""

import operator
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shortlist.config import Config
from shortlist.files import save_arrays
from shortlist.funnel import Funnel
from shortlist.model import Model
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.fit.datasets import Examples
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.folds import Fold


def write_examples(run: Run, config: Config, folds: Sequence[Fold], name: str) -> Examples:
    """Each fold is replayed with the routes of `config`, as they were fitted before it."""
    tasks = []
    for number, fold in enumerate(folds):
        model, folder = run.model(config, fold.fitted), run.release.work / name / str(number)
        for shard in run.shards(config, fold.requests):
            tasks.append(partial(_write_shard, shard, model, fold.seed, folder / str(shard.first)))
    return Examples.in_folders(run.workers.map(operator.call, tasks, f"Replaying {name}"), Funnel(model).assemble)


def _write_shard(shard: Shard, model: Model, seed: int, folder: Path) -> Path:
    examples = source_of(model.config).examples(shard, Funnel(model), seed)
    numbers, *columns = zip(*examples, strict=True)
    arrays = dict(zip(("matrix", "items", "labels", "weights"), map(np.concatenate, columns), strict=True))
    save_arrays(folder, arrays | {"requests": np.repeat(numbers, [len(matrix) for matrix in columns[0]])})
    return folder
