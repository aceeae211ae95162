"""The ranker's training rows as a DataFrame, for a notebook or another model."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist.columns import ITEM, USER, WEIGHT
from shortlist.config import load_config
from shortlist.files import load_arrays
from shortlist.pipelines.examples.write import write_examples
from shortlist.pipelines.fit.ranker import check_learnable
from shortlist.pipelines.fit.tune import tune_recall
from shortlist.pipelines.prepare.prepare import prepare, training_lock
from shortlist.pipelines.run import Run
from shortlist.workspace import Workspace


def training_matrix(workspace: str | Path = ".", settings: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The rows that `train` would fit on: user_id, item_id, time, label, weight, and a column for each feature.

    `time` is the moment as of which the user's history was read. Like `shortlist prepare`, this leaves an unfinished
    release that the next `train` can reuse, and does not touch the served one.

    Args:
        workspace: The folder with shortlist.toml.
        settings: Overrides by dotted name, as `--set` takes them.
    """
    home = Workspace(workspace)
    config = load_config(home.root, settings)
    with training_lock(home, config):
        run = Run.start(prepare(home, config))
        try:
            rows = write_examples(run, run.config.with_recall(tune_recall(run)), run.split.examples, "train")
            check_learnable(rows)
            return pd.concat([_rows(run, shard.folder, rows.names) for shard in rows.shards], ignore_index=True)
        finally:
            shutil.rmtree(run.release.work, ignore_errors=True)


def _rows(run: Run, shard: Path, names: list[str]) -> pd.DataFrame:
    arrays, log = load_arrays(shard), run.split.timeline.log
    requests = run.split.examples[int(shard.parent.name)].requests.take(arrays["requests"])
    keys = {
        USER: log.user_ids.take(requests.users).to_pandas(),
        ITEM: log.item_ids.take(arrays["items"]).to_pandas(),
        "time": pd.to_datetime(requests.moments, unit="us", utc=True),
        "label": arrays["labels"].astype(np.int8),
        WEIGHT: arrays["weights"],
    }
    return pd.concat([pd.DataFrame(keys), pd.DataFrame(arrays["matrix"], columns=names, copy=True)], axis=1)
