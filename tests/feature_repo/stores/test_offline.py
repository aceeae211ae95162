"""The ASOF store, through real Feast, against `pandas.merge_asof` and against Feast's own DuckDB store."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.data_format import ParquetFormat
from feast.types import Int64, String

from tests.logs import START

ASOF = "shortlist.feature_repo.stores.offline.AsofOfflineStore"
TIME = "event_timestamp"


def make_rows(seed, size, keys, unit="us"):
    """Times lie so close that many fall on, just before and just after those of another table."""
    rng = np.random.default_rng(seed)
    times = START + pd.to_timedelta(rng.integers(60, size=size), unit=unit)
    return pd.DataFrame({"key": rng.integers(keys, size=size).astype(str), TIME: times})


def stored_rows(unit="us"):
    return make_rows(0, 400, keys=20, unit=unit).assign(value=np.arange(400))


def open_store(folder, rows, kind=ASOF, ttl=None):
    (folder / "rows").mkdir(parents=True)
    for at, part in enumerate((rows[:150], rows[150:])):
        part.to_parquet(folder / "rows" / f"{at}.parquet", index=False, row_group_size=64, coerce_timestamps="us")
    config = RepoConfig(
        project="test",
        provider="local",
        registry=str(folder / "registry.db"),
        offline_store={"type": kind},
        online_store={"type": "sqlite", "path": str(folder / "online.db")},
        materialization={"pull_latest_features": True},
        entity_key_serialization_version=3,
    )
    store = FeatureStore(str(folder), config)
    entity = Entity(name="thing", join_keys=["key"], value_type=ValueType.STRING)
    source = FileSource(path=str(folder / "rows"), file_format=ParquetFormat(), timestamp_field=TIME)
    schema = [Field(name="key", dtype=String), Field(name="value", dtype=Int64)]
    store.apply([entity, FeatureView(name="view", entities=[entity], schema=schema, source=source, ttl=ttl)])
    return store


def retrieve(store, asked):
    return store.get_historical_features(asked, ["view:value"]).to_df()


@pytest.mark.parametrize("ttl", [None, timedelta(seconds=2)])
@pytest.mark.parametrize("unit", ["us", "s"])
def test_each_row_gets_what_merge_asof_gives_in_the_order_asked(tmp_path, unit, ttl):
    stored, asked = stored_rows(unit), make_rows(1, 2000, keys=23, unit=unit)
    assert stored.duplicated(["key", TIME]).any() and asked.duplicated().any()
    by_time = asked.reset_index().sort_values(TIME), stored.sort_values(TIME, kind="stable")
    expected = pd.merge_asof(*by_time, on=TIME, by="key", tolerance=ttl).sort_values("index")
    found = retrieve(open_store(tmp_path, stored, ttl=ttl), asked)
    assert found.key.tolist() == asked.key.tolist()
    assert 0 < expected.value.isna().mean() < 1
    np.testing.assert_array_equal(found.value, expected.value)


def test_it_agrees_with_the_stock_duckdb_store(tmp_path):
    # The stock store picks any one of tied rows, and keeps no order.
    stored, asked = stored_rows().drop_duplicates(["key", TIME]), make_rows(1, 500, keys=23).drop_duplicates()
    ours, stock = (
        retrieve(open_store(tmp_path / name, stored, kind), asked).sort_values(["key", TIME])
        for name, kind in (("own", ASOF), ("stock", "duckdb"))
    )
    assert len(ours) == len(asked)
    np.testing.assert_array_equal(ours.value, stock.value)


def test_the_time_zone_of_a_question_does_not_change_its_answer(tmp_path):
    store, asked = open_store(tmp_path, stored_rows()), make_rows(1, 100, keys=20)
    for times in (asked[TIME].dt.tz_convert("Asia/Kolkata"), asked[TIME].dt.tz_localize(None)):
        np.testing.assert_array_equal(
            retrieve(store, asked.assign(**{TIME: times})).value, retrieve(store, asked).value
        )


def test_materializing_takes_each_keys_latest_row_up_to_the_end(tmp_path):
    stored, end = stored_rows("s"), START + timedelta(seconds=30)
    store = open_store(tmp_path, stored)
    store.materialize(START.to_pydatetime(), end.to_pydatetime())
    expected = stored[stored[TIME] <= end].sort_values(TIME, kind="stable").groupby("key").value.last()
    found = store.get_online_features(["view:value"], {"key": expected.index.tolist()}).to_dict()
    assert found["value"] == expected.tolist()
