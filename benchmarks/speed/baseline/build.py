"""Fills the baseline's feature store from the log, and trains its ranker."""

import json
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import yaml
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float32, String

from benchmarks.speed.baseline.stack import CANDIDATES_FILE, COUNT, MEAN, MODEL_FILE, PREFERENCE, VIEWS, matrix_of
from benchmarks.speed.bench import SEED, Bench
from benchmarks.speed.scalars import GENRE, item_attributes, user_attributes
from shortlist.columns import ITEM, RATING, STAMP, USER

POSITIVES, NEGATIVES_EACH = 4000, 4  # only the size of the model bears on its speed


@cache
def baseline_folder(bench: Bench) -> Path:
    folder, tables = bench.folder(), _features(bench)
    store = stock_store(folder)
    for key, table in tables.items():
        rows = table.reset_index().assign(**{STAMP: pd.Timestamp.now("UTC")})
        declare(store, VIEWS[key], key, rows)
        # No request asks for other users, and a smaller store is no slower.
        store.write_to_online_store(VIEWS[key], rows[rows[key].isin(bench.users)] if key == USER else rows)
    _train(bench, tables).save_model(folder / MODEL_FILE)
    (folder / CANDIDATES_FILE).write_text(json.dumps(bench.candidates))
    return folder


def stock_store(folder: Path, offline_store: str = "file") -> FeatureStore:
    settings = {
        "project": "baseline",
        "provider": "local",
        "registry": {"path": str(folder / "registry.db"), "cache_ttl_seconds": 0},  # cached for good
        "offline_store": {"type": offline_store},
        "online_store": {"type": "sqlite", "path": str(folder / "online.db")},
        "entity_key_serialization_version": 3,
    }
    (folder / "feature_store.yaml").write_text(yaml.safe_dump(settings))
    return FeatureStore(str(folder))


def declare(store: FeatureStore, view: str, key: str, rows: pd.DataFrame) -> None:
    """A view of scalars, with `rows` as its source."""
    file, features = Path(store.repo_path, f"{view}.parquet"), rows.columns.drop([key, STAMP])
    rows.astype(dict.fromkeys(features, np.float32)).to_parquet(file, index=False)
    entity = Entity(name=key, join_keys=[key], value_type=ValueType.STRING)
    fields = [Field(name=key, dtype=String), *(Field(name=name, dtype=Float32) for name in features)]
    source = FileSource(name=f"{view}_rows", path=str(file), timestamp_field=STAMP)
    store.apply([entity, FeatureView(name=view, entities=[entity], schema=fields, source=source)])


def _features(bench: Bench) -> dict[str, pd.DataFrame]:
    events, tables = bench.events, {USER: user_attributes(bench), ITEM: item_attributes(bench)}
    for key, table in tables.items():
        table[COUNT.format(key)] = events.groupby(key).size().astype(float)
        if RATING in events:
            table[MEAN.format(key)] = events.groupby(key)[RATING].mean()
    flags = tables[ITEM].filter(like=GENRE).loc[events[ITEM]]
    tables[USER] = tables[USER].join(flags.groupby(events[USER].to_numpy()).mean().add_prefix(PREFERENCE))
    return tables


def _train(bench: Bench, tables: dict[str, pd.DataFrame]) -> lightgbm.Booster:
    """As many trees and leaves as the release's ranker has."""
    positives = bench.events.sample(POSITIVES, replace=True, random_state=SEED)
    negatives = bench.fresh_events(POSITIVES * NEGATIVES_EACH)
    pairs = pd.concat([positives[[USER, ITEM]], negatives[[USER, ITEM]]])
    matrix = matrix_of(tables[USER].loc[pairs[USER]], tables[ITEM].loc[pairs[ITEM]])
    settings = {"objective": "binary", "num_leaves": bench.release.config.ranker.leaves, "num_threads": 1}
    examples = lightgbm.Dataset(matrix, np.arange(len(pairs)) < POSITIVES)
    return lightgbm.train(settings | {"verbose": -1}, examples, bench.release.report.ranker.trees)
