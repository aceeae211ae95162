"""What an item view and a user view cost: a generated log with 10,000 items, and a year of daily rows for each."""

import argparse
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Bool, Float32, String

import shortlist
from benchmarks.scale.generate import EVENTS_PER_ITEM, EVENTS_PER_USER, START, generate
from benchmarks.speed.children import SHORTLIST, run
from benchmarks.speed.timing import Calls, side_by_side
from shortlist.columns import ITEM, STAMP, USER

ITEMS, REQUESTS, PUSHES = 10_000, 10_000, 7
EVENTS = ITEMS * EVENTS_PER_ITEM
USERS = EVENTS // EVENTS_PER_USER
STORES = """
project: company
provider: local
registry: registry.db
offline_store: {offline}
online_store: {{type: sqlite, path: online.db}}
entity_key_serialization_version: 3
"""


def make_project(folder: Path, offline: str) -> FeatureStore:
    """Daily prices of the items, and a monthly row for each user, on stock stores."""
    rng, start = np.random.default_rng(0), pd.Timestamp(START, unit="us", tz="UTC")
    days, items = np.divmod(np.arange(365 * ITEMS), ITEMS)
    months, users = np.divmod(np.arange(12 * USERS), USERS)
    prices = {ITEM: items, STAMP: start + pd.to_timedelta(days, "D"), "price": rng.uniform(2, 99, len(days))}
    prices |= {"stock": rng.integers(50, size=len(days)), "on_offer": rng.random(len(days)) < 0.05}
    members = {USER: users, STAMP: start + pd.to_timedelta(30 * months, "D"), "spend": rng.random(len(users))}
    members |= {"tier": rng.choice(["gold", "silver", "none"], len(users))}
    folder.mkdir()
    (folder / "feature_store.yaml").write_text(STORES.format(offline=offline))
    store, types = FeatureStore(str(folder)), {"on_offer": Bool, "tier": String}
    for name, key, columns in (("prices", ITEM, prices), ("members", USER, members)):
        pd.DataFrame(columns).astype({STAMP: "datetime64[us, UTC]"}).to_parquet(path := folder / f"{name}.parquet")
        entity = Entity(name=key, join_keys=[key], value_type=ValueType.INT64)
        schema = [Field(name=field, dtype=types.get(field, Float32)) for field in list(columns)[2:]]
        source = FileSource(path=str(path), timestamp_field=STAMP)
        store.apply([entity, FeatureView(name=name, entities=[entity], source=source, schema=schema)])
        store.write_to_online_store(name, pd.DataFrame(columns).drop_duplicates(key, keep="last"))
    return store


def seconds_until_served(store: FeatureStore, recommender: shortlist.Recommender, item: int) -> float:
    row = {ITEM: item, STAMP: pd.Timestamp.now("UTC"), "price": 1.0, "stock": 1.0, "on_offer": False}
    store.write_to_online_store("prices", pd.DataFrame([row]))
    start = time.perf_counter()
    while str(item) not in (entry.item_id for entry in recommender.recommend(filters={"price": {"at_most": 1}})):
        time.sleep(0.05)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--offline", default="file", help="the project's offline store: file or duckdb")
    parser.add_argument("--recipe", default="default")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, chdir(scratch):
        store, files = make_project(Path(scratch, "company"), options.offline), generate(Path(scratch), EVENTS)
        named = ['--set=features.views=["prices", "members"]', "--set=features.repo=../company"]
        for name, settings in (("without", []), ("with", named)):
            shortlist.init(*files, workspace=name)
            usage = run([SHORTLIST, "train", f"--set=recipe={options.recipe}", *settings], Path(name))
            print(f"Training {name} the views: {usage.seconds:.0f} s, {usage.peak_bytes / 1e9:.1f} GB", flush=True)

        recommenders, users = [shortlist.Recommender.open(name) for name in ("without", "with")], range(REQUESTS)
        latencies = side_by_side(*(Calls(recommender.recommend, users) for recommender in recommenders))
        for name, latency in zip(("without", "with"), latencies, strict=True):
            print(f"A request {name} them: {1000 * latency.median:.2f} ms, p99 {1000 * latency.p99:.2f} ms")
        waits = [seconds_until_served(store, recommenders[1], item) for item in range(0, ITEMS, ITEMS // PUSHES + 1)]
        print(f"A new price is served after {np.median(waits):.1f} s, and at most {max(waits):.1f} s")


if __name__ == "__main__":
    main()
