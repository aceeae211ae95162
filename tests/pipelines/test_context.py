"""Columns that describe a request, or one item in it: from `init` to the ranker, and back through the journal."""

import json

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from feast import FeatureStore

import shortlist
from shortlist.config import load_config
from shortlist.errors import InputError
from shortlist.serving.http.app import create_app
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import SMALL, START, make_workspace
from tests.serving.support import copy, ids

DEVICES = ["Phone", "Laptop", "TV"]
SETTINGS = SMALL | {"events.repeats": True, "recall.routes": ["popularity", "itemcf", "context"]}


def make_visits(size=4000):
    """Item n is mostly taken on device n % 3, and has a price of about n."""
    rng = np.random.default_rng(0)
    devices = rng.integers(3, size=size)
    items = np.where(rng.random(size) < 0.85, 3 * rng.integers(12, size=size) + devices, rng.integers(600, size=size))
    events = {"user_id": rng.integers(200, size=size), "item_id": items, "Device Type": np.take(DEVICES, devices)}
    events |= {"price": (items + rng.random(size)).round(2), "signed_in": rng.choice(["yes", "no"], size)}
    return pd.DataFrame(events | {"timestamp": START + pd.to_timedelta(np.sort(rng.integers(9**7, size=size)), "s")})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    make_workspace(folder, make_visits(), attributes=False, context=["device type", "price", "signed_in"])
    shortlist.train(folder, SETTINGS)
    return folder


def test_init_tells_which_columns_describe_an_item_and_feast_has_them_all(shop):
    events = load_config(shop).events
    assert (events.context, events.per_item) == (("Device Type", "price", "signed_in"), ("price",))
    source = FeatureStore(str(shop / "feature_repo")).get_data_source("request_context")
    assert {one.name: str(one.dtype) for one in source.schema} == {
        "device_type": "String",
        "price": "Float32",
        "signed_in": "Bool",
    }


def test_the_list_follows_the_device_and_does_without_one(shop):
    recommender = shortlist.Recommender.open(shop)
    for number, device in enumerate(DEVICES):
        answer = recommender.recommend(1, context={"Device Type": device.upper(), "signed_in": True})
        assert [int(item) % 3 for item in ids(answer)] == [number] * 10
    plain = recommender.recommend(1)
    assert max(map(int, ids(plain))) < 36 and len({int(item) % 3 for item in ids(plain)}) > 1
    assert recommender.recommend(1, context={"device_type": "fridge", "signed_in": "perhaps"}) == plain
    assert recommender.recommend(1, context={"device_type": None}) == plain


def test_replay_has_each_requests_context_and_time_but_never_the_labels_own_price(shop, tmp_path):
    rows = shortlist.training_matrix(copy(shop, tmp_path / "copy"), SETTINGS)
    assert rows["context.price"].isna().all()
    assert (rows["time.hour"] == rows.time.dt.hour).all() and (rows["time.weekday"] == rows.time.dt.weekday).all()
    clicks = rows.query("label == 1").merge(
        make_visits().astype({"user_id": str}), left_on=["user_id", "time"], right_on=["user_id", "timestamp"]
    )
    is_given = clicks["context.signed_in"].notna()
    assert 0.7 < is_given.mean() < 0.9 and (clicks["context.signed_in"] == (clicks.signed_in == "yes"))[is_given].all()


def test_python_http_and_the_command_line_agree(shop):
    items, context = [{"item_id": 3, "price": 71}, 4, "5"], {"device_type": "laptop"}
    recommender = shortlist.Recommender.open(shop)
    expected = recommender.score(1, items, context=context).as_dict()["items"]
    with TestClient(create_app(shop), base_url="http://localhost") as client:
        assert (
            client.post("/score", json={"user_id": 1, "items": items, "context": context}).json()["items"] == expected
        )
    printed = run_shortlist(shop, "score", "1", "3", "4", "5", "--context", "device_type=laptop", "--json")
    assert json.loads(printed)["items"] == expected and expected[0]["item_id"] == "4"


def test_an_items_value_lands_in_its_own_column(shop):
    loaded = shortlist.Recommender.open(shop).manager.current
    query = loaded.query(shortlist.request.ScoreRequest.of(items=[{"item_id": 3, "price": "7.5"}, 4]))
    _, matrix, places = loaded.funnel.describe(query, loaded.catalogue.codes_of(["3", "4"]))
    np.testing.assert_equal(matrix[loaded.funnel.assemble.names.index("context.price"), places], [7.5, np.nan])


@pytest.mark.parametrize(
    ("items", "context", "message"),
    [
        (
            [1],
            {"devise_type": "tv"},
            "`context.devise_type`: this release has no such field. Did you mean `device_type`",
        ),
        ([{"item_id": 1, "stock": 3}], None, "`context.stock`: this release has no such field"),
        ([1], {"price": 3}, "`context.price` describes an item"),
        ([{"item_id": 1, "signed_in": True}], None, "`context.signed_in` describes the request"),
        ([{"price": 1}], None, "`items.0` has no `item_id`"),
        ([1], {"device_type": ["tv"]}, "give text, a number, true or false"),
        ([1], {"device_type": "x" * 201}, "at most 200 characters"),
    ],
)
def test_a_context_that_cannot_act_is_a_clear_error(shop, items, context, message):
    with pytest.raises(InputError, match=message):
        shortlist.Recommender.open(shop).score(1, items, context=context)


def test_a_recorded_events_context_is_journalled_and_reaches_the_next_training(shop, tmp_path):
    folder = copy(shop, tmp_path / "copy")
    event = {
        "user_id": "x",
        "item_id": 1,
        "timestamp": START + pd.Timedelta(days=56),
        "context": {"device_type": 'a "TV"'},
    }
    assert shortlist.Recommender.open(folder).record([event | {"price": 2.5, "colour": "red"}]).ignored == ("colour",)
    shortlist.train(folder, SETTINGS, force=True)
    (context,) = pd.read_parquet(Workspace(folder).served().log / "recorded.parquet").context
    assert json.loads(context) == {"device_type": 'a "TV"', "price": "2.5"}
    assert [check for check in shortlist.verify(folder, sample=30) if not check.passed] == []


def test_a_plug_in_gets_one_form_however_the_context_was_spelled(shop):
    loaded = shortlist.Recommender.open(shop).manager.current
    for given in ({"Device Type": "TV", "signed_in": "yes"}, {"device_type": "tv ", "signed_in": True, "price": None}):
        assert loaded.query(shortlist.request.Request(context=given)).context == {
            "device_type": "tv",
            "price": {},
            "signed_in": 1,
        }


def test_init_warns_of_a_category_that_gives_the_item_away(tmp_path):
    visits = make_visits().assign(section=lambda rows: "s" + (rows.item_id % 20).astype(str))
    said = repr(shortlist.init(visits, workspace=tmp_path, context=["section", "Device Type"]))
    assert "always has the same 'section'" in said and "always has the same 'Device" not in said
