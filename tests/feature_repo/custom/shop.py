"""A shop in which the offers of the moment drive the choices, and Feast projects that describe it."""

from datetime import timedelta

import numpy as np
import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Bool, Float32, Float64, Int32, Int64, String, UnixTimestamp

from tests.logs import SMALL, START, make_workspace
from tests.serving.support import configure

ITEMS, USERS, PERIODS, PERIOD = 400, 150, 240, pd.Timedelta(hours=6)
END = START + PERIODS * PERIOD
TIME = "event_timestamp"
SETTINGS = SMALL | {"events.repeats": True, "recall.routes": ["popularity", "itemcf", "flagged", "context"]}
MEMBER_TYPES = {
    "tier": String,
    "points": Int32,
    "spend": Float64,
    "rounded": Float32,
    "is_new": Bool,
    "joined": UnixTimestamp,
    "wishes": Array(String),
    "stores": Array(Int64),
    "taste": Array(Float64),
}


def make_shop():
    """Events, and a row for each item and period. Ten offers take 60% of the choices, the cheaper ones more."""
    rng = np.random.default_rng(0)
    offered = np.array([rng.choice(ITEMS, 10, replace=False) for _ in range(PERIODS)])
    seconds = np.sort(rng.integers(PERIODS * 6 * 3600, size=3000))
    prices = rng.uniform(2, 9, (PERIODS, ITEMS))
    cheapest_first = np.take_along_axis(offered, np.take_along_axis(prices, offered, 1).argsort(axis=1), 1)
    picks = cheapest_first[seconds // (6 * 3600), rng.triangular(0, 0, 10, len(seconds)).astype(int)]
    picks = np.where(rng.random(len(seconds)) < 0.6, picks, rng.integers(ITEMS, size=len(seconds)))
    events = {"user_id": rng.integers(USERS, size=len(picks)).astype(str), "item_id": [f"i{n}" for n in picks]}
    periods, items = np.divmod(np.arange(PERIODS * ITEMS), ITEMS)
    offers = {"item_id": [f"i{n}" for n in items], TIME: START + periods * PERIOD}
    offers |= {"on_offer": (offered[periods] == items[:, None]).any(axis=1), "price": prices.ravel()}
    return pd.DataFrame(events | {"timestamp": START + pd.to_timedelta(seconds, unit="s")}), pd.DataFrame(offers)


def make_members():
    """Up to a row a week for each user, with every type of field, and gaps that outlast a TTL of ten days."""
    rng, rows = np.random.default_rng(1), []
    for user in range(USERS):
        for week in np.flatnonzero(rng.random(9) < 0.7).tolist():
            values = {
                "tier": rng.choice(["Gold", "silver", None]),
                "points": week * 1000 + user,
                "spend": rng.choice([rng.random(), np.nan]),
                "rounded": rng.random(),
                "is_new": week < 2,
                "joined": START - pd.Timedelta(days=user) if user % 7 else None,
                "wishes": [f"i{n}" for n in rng.integers(20, size=1 + user % 3)],
                "stores": [user % 4, 9],
                "taste": rng.random(3).tolist(),
            }
            rows.append({"user_id": user, TIME: START + pd.Timedelta(weeks=week), **values})
    return pd.DataFrame(rows).astype({"points": "int32", "joined": "datetime64[us, UTC]"})


def make_project(folder, offline="file", online="type: sqlite\n  path: online.db"):
    """A Feast project on stock stores, with relative paths, applied and materialized."""
    folder.mkdir()
    (folder / "feature_store.yaml").write_text(
        f"project: company\nprovider: local\nregistry: registry.db\noffline_store:\n  type: {offline}\n"
        f"online_store:\n  {online}\nentity_key_serialization_version: 3\n"
    )
    offers = make_shop()[1].rename(columns={"price": "Price in EUR"})
    offers[(offers[TIME].dt.hour == 0) & (offers[TIME].dt.day % 4 == 1)].to_parquet(folder / "offers.parquet")
    make_members().to_parquet(folder / "members.parquet")
    store = FeatureStore(str(folder))
    store.apply(declarations())
    store.materialize(START.to_pydatetime(), END.to_pydatetime())
    return store


def declarations(price=Float32):
    product = Entity(name="product", join_keys=["item_id"], value_type=ValueType.STRING)
    member = Entity(name="member", join_keys=["user_id"], value_type=ValueType.INT64)
    offers = FeatureView(
        name="offers",
        entities=[product],
        source=FileSource(path="offers.parquet", timestamp_field=TIME, field_mapping={"Price in EUR": "price"}),
        schema=[Field(name="on_offer", dtype=Bool), Field(name="price", dtype=price)],
    )
    members = FeatureView(
        name="members",
        entities=[member],
        source=FileSource(path="members.parquet", timestamp_field=TIME),
        schema=[Field(name=name, dtype=dtype) for name, dtype in MEMBER_TYPES.items()],
        ttl=timedelta(days=10),
    )
    return [product, member, offers, members]


def make_shop_workspace(folder, **features):
    make_workspace(folder, make_shop()[0], attributes=False)
    return configure(folder, features=features) if features else folder
