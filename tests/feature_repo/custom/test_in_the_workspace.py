"""Views that are declared in the workspace's own feature_repo, starting from the manual's worked example."""

import re
import runpy
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feast import FeatureStore

import shortlist
from shortlist.errors import InputError, ReleaseError
from shortlist.serving import custom_views
from shortlist.serving.promotion import rollback
from shortlist.workspace import Workspace
from tests.commands import BIN, run_program
from tests.feature_repo.custom.shop import END, PERIOD, SETTINGS, TIME, make_members, make_shop, make_shop_workspace
from tests.logs import LEAVE_ONE_OUT, START
from tests.serving.support import configure, copy, eventually, ids

MANUAL = (Path(__file__).parents[3] / "docs" / "feast.md").read_text()
DECLARATION, PROGRAM = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
NAMING = tomllib.loads(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[0])
MEMBERS = """
from feast import FeatureView, FileSource
from shortlist.feature_repo.entities import user

members = FeatureView(name="members", entities=[user], source=FileSource(path="../members.parquet"))
"""
BRIEF = SETTINGS | {"replay.requests": 300, "replay.held_out_requests": 100, "recall.routes": ["popularity"]}
CHEAP = {"price": {"at_most": 1}}


def with_offers(folder, offers=None, declaration=DECLARATION):
    make_shop_workspace(folder, **NAMING["features"])
    (make_shop()[1] if offers is None else offers).to_parquet(folder / "offers.parquet")
    (folder / "feature_repo" / "offers.py").write_text(declaration)
    return folder


def push(folder, item, price, on_offer=True):
    row = {"item_id": [item], TIME: [pd.Timestamp.now("UTC")], "on_offer": [on_offer], "price": [price]}
    FeatureStore(str(folder / "feature_repo")).push("offer_changes", pd.DataFrame(row))


@pytest.fixture(scope="module")
def trained_shop(tmp_path_factory):
    folder = with_offers(tmp_path_factory.mktemp("offers"))
    shortlist.train(folder, SETTINGS)
    return folder


@pytest.fixture
def shop(trained_shop, tmp_path):
    return copy(trained_shop, tmp_path / "shop")


def test_the_view_lifts_ndcg_by_a_third_and_stamped_a_period_late_lifts_nothing(trained_shop, tmp_path):
    offers = make_shop()[1]
    late = with_offers(tmp_path / "late", offers.assign(**{TIME: offers[TIME] + PERIOD}))
    without = shortlist.train(make_shop_workspace(tmp_path / "without"), SETTINGS).release
    gain, late_gain = (
        release.gain_over(without)
        for release in (Workspace(trained_shop).served(), shortlist.train(late, SETTINGS).release)
    )
    assert gain.low > without.report.ndcg.mean / 3
    assert Workspace(trained_shop).served().report.decisions.order == "ranker"
    assert late_gain.low <= 0 and late_gain.mean < gain.mean / 10


def test_the_worked_example_runs(shop, capsys):
    small = {"replay": {"requests": 600, "held_out_requests": 300}, "ranker": {"rounds": 30}}
    configure(shop, recall={"routes": SETTINGS["recall.routes"]}, events={"repeats": True}, **small)
    with chdir(shop):
        exec(PROGRAM, {})
    assert re.search(r"^i7 .*'offers:on_offer'", capsys.readouterr().out, re.MULTILINE)


def test_a_push_reaches_a_running_recommender_and_survives_train_rollback_and_restore(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(custom_views, "REST_SECONDS", 0.05)
    recommender = shortlist.Recommender.open(shop)
    offers = make_shop()[1]
    on_offer = offers[offers.on_offer & (offers[TIME] == END - PERIOD)]
    assert len(set(ids(recommender.recommend("1"))) & set(on_offer.item_id)) >= 9
    assert recommender.recommend("1", filters=CHEAP) == []
    push(shop, "i7", 0.5)
    assert eventually(lambda: ids(recommender.recommend("1", filters=CHEAP))) == ["i7"]
    assert "i7" in ids(recommender.recommend("1", k=11))

    shortlist.train(shop, BRIEF, force=True)
    push(shop, "i8", 0.7, on_offer=False)
    rollback(Workspace(shop))
    shortlist.backup(shop, tmp_path / "backup")
    shortlist.restore(tmp_path / "restored", tmp_path / "backup")
    for folder in (shop, tmp_path / "restored"):
        reopened = shortlist.Recommender.open(folder)
        assert ids(reopened.recommend("1", filters=CHEAP)) == ["i7", "i8"]
        assert ids(reopened.recommend("1", filters=CHEAP | {"offers:on_offer": {"any_of": ["no"]}})) == ["i8"]
    assert [check for check in shortlist.verify(shop, sample=50) if not check.passed] == []


def test_an_items_row_expires_with_the_ttl_at_the_time_of_the_request(trained_shop):
    recommender, priced = shortlist.Recommender.open(trained_shop), {"price": {"at_least": 0}}
    last_moment = END - PERIOD + pd.Timedelta(days=7)
    assert len(recommender.recommend("1", timestamp=last_moment, filters=priced)) == 10
    assert recommender.recommend("1", timestamp=last_moment + pd.Timedelta(seconds=1), filters=priced) == []


def test_verify_names_a_stale_field_until_plain_feast_has_materialized_it(shop):
    offers = make_shop()[1]
    later = offers[-1:].assign(**{TIME: END + PERIOD, "price": 99.0})
    pd.concat([offers, later]).to_parquet(shop / "offers.parquet")
    (fault,) = [fault for check in shortlist.verify(shop, sample=20) for fault in check.faults]
    assert fault.startswith("offers:price is stale online for item 'i399'")
    FeatureStore(str(shop / "feature_repo")).materialize(
        END.to_pydatetime(), (END + PERIOD).to_pydatetime(), ["offers"]
    )
    assert all(check.passed for check in shortlist.verify(shop, sample=20))


def test_a_release_outlives_an_added_field_but_not_a_retyped_one(shop):
    file, expected = shop / "feature_repo" / "offers.py", shortlist.Recommender.open(shop).recommend("1")
    file.write_text(DECLARATION.replace("schema=[", 'schema=[Field(name="stock", dtype=Float32), '))
    assert shortlist.Recommender.open(shop).recommend("1") == expected
    file.write_text(DECLARATION.replace('"price", dtype=Float32', '"price", dtype=Bool'))
    with pytest.raises(ReleaseError, match="fingerprint: the field offers:price is now Bool, and was Float32"):
        shortlist.Recommender.open(shop)


def test_erasure_reaches_the_online_rows_the_source_and_the_copy(shop):
    members = make_members()[["user_id", TIME, "points"]].astype({"user_id": str})
    members.to_parquet(shop / "members.parquet", index=False)
    (shop / "feature_repo" / "members.py").write_text(MEMBERS)
    shortlist.train(shop, BRIEF | {"features.views": ["members"]}, force=True)
    store, recommender = FeatureStore(str(shop / "feature_repo")), shortlist.Recommender.open(shop)

    def points():
        return store.get_online_features(["members:points"], {"user_id": ["5", "6"]}).to_dict()["points"]

    before = points()
    assert recommender.erase("5") == [] and None not in before
    store.write_to_online_store("members", members)
    assert points() == [None, before[1]]
    for file in (shop / "members.parquet", *shop.glob("data/releases/*/features/members/*.parquet")):
        assert {"5", "6"} & set(pd.read_parquet(file).user_id) == {"6"}


def test_a_row_with_the_very_time_of_an_event_is_not_read_for_it(shop):
    """Each row names the item that its user takes at that second."""
    events = make_shop()[0].drop_duplicates(["user_id", "timestamp"])
    events.rename(columns={"item_id": "last_item", "timestamp": TIME}).to_parquet(shop / "members.parquet", index=False)
    (shop / "feature_repo" / "members.py").write_text(MEMBERS)
    rows = shortlist.training_matrix(shop, SETTINGS | {"features.views": ["members"]})
    assert (
        rows["members:last_item.matches"].sum() > 0
        and rows.query("label == 1")["members:last_item.matches"].mean() < 0.05
    )


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("", "", LEAVE_ONE_OUT, "`offers` changes in time, as for 'i0', but a request has no time under leave-one-out"),
        ("", "", {"features.views": ["ofers"]}, "not declared. Did you mean `offers`"),
        ("", "", {"features.views": ["offers:cost"]}, "has no field `cost`"),
        ("", "", {"features.views": ["user_stats"]}, "the name of a built-in view"),
        ("", "", {"recipe": "classic"}, "reach the ranker through the group `fields`"),
        ("ttl=", "online=False, ttl=", {}, "`online=True`"),
        ("dtype=Bool", "dtype=__import__('feast').types.Bytes", {}, "`offers:on_offer` is of type Bytes"),
        ("rows = ", "item = __import__('feast').Entity(name='price')\nrows = ", {}, "is keyed by 'price'"),
        ("rows = ", "rows = undefined + ", {}, r"Correct .*offers\.py, line 8: NameError"),
        ("rows = ", "mine = __import__('feast').Entity(name='item', join_keys=['sku'])\nrows = ", {}, "Rename yours"),
        ("../offers", "../gone", {}, r"gone\.parquet holds no Parquet"),
    ],
)
def test_a_view_that_cannot_be_used_is_refused_at_the_start(shop, old, new, settings, message):
    (shop / "feature_repo" / "offers.py").write_text(DECLARATION.replace(old, new))
    before = Workspace(shop).releases()
    with pytest.raises(shortlist.ShortlistError, match=message):
        shortlist.train(shop, SETTINGS | settings)
    assert Workspace(shop).releases() == before


def test_a_view_without_a_past_is_refused_by_time_and_holds_throughout_under_leave_one_out(shop):
    offers = make_shop()[1].drop_duplicates("item_id").assign(**{TIME: END})
    offers.to_parquet(shop / "offers.parquet")
    with pytest.raises(InputError, match="Stamp each row with the time from which it held"):
        shortlist.train(shop, SETTINGS)
    rows = shortlist.training_matrix(shop, BRIEF | LEAVE_ONE_OUT | {"replay.requests_per_user": 3})
    np.testing.assert_allclose(rows["offers:price"], offers.set_index("item_id").price[rows.item_id], rtol=1e-6)
    assert rows.time.min() < START + 200 * PERIOD


def test_erasure_also_reaches_a_view_that_no_release_names_and_spares_an_item_of_the_same_id(shop):
    members = make_members()[["user_id", TIME, "points"]].replace({"user_id": {5: "i7"}}).astype({"user_id": str})
    members.to_parquet(shop / "members.parquet", index=False)
    (shop / "feature_repo" / "members.py").write_text(MEMBERS)
    store = FeatureStore(str(shop / "feature_repo"))
    store.apply([runpy.run_path(str(shop / "feature_repo" / "members.py"))["members"]])
    store.write_to_online_store("members", members)
    shortlist.Recommender.open(shop).erase("i7")
    found = store.get_online_features(
        ["members:points", "offers:price"], {"user_id": ["i7", "6"], "item_id": ["i7"] * 2}
    ).to_dict()
    assert [points is None for points in found["points"]] == [True, False] and None not in found["price"]


def test_lost_online_rows_are_refilled_and_a_copy_without_the_declarations_still_serves(shop):
    expected = shortlist.Recommender.open(shop).recommend("1")
    lost = copy(shop, shop.with_name("lost"))
    for path in lost.glob("data/custom_views.db*"):
        path.unlink()
    shutil.rmtree(shop / "feature_repo")
    for folder in (lost, shop):
        answer = shortlist.Recommender.open(folder).recommend("1")
        assert answer == expected and not answer.degraded


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(**{TIME: rows[TIME].astype("int64") // 10**9}), "Store them as timestamps"),
        (lambda rows: rows.assign(**{TIME: rows[TIME] - pd.Timedelta(days=900)}), "has outlived its TTL"),
        (lambda rows: rows.assign(item_id=rows.item_id.where(rows.index > 0)), "empty cells or decimals in `item_id`"),
        (lambda rows: rows.assign(item_id="sku-" + rows.item_id), "Check that both spell ids alike"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused_with_the_cure(shop, spoil, message):
    spoil(make_shop()[1]).to_parquet(shop / "offers.parquet")
    with pytest.raises(InputError, match=message):
        shortlist.train(shop, SETTINGS)


def test_a_corrected_source_replaces_what_was_materialized_but_not_what_was_pushed(shop):
    push(shop, "i7", 0.5)
    offers = make_shop()[1].query("item_id != 'i2'")
    offers.assign(price=100.0, **{TIME: offers[TIME] - pd.Timedelta(hours=2)}).to_parquet(shop / "offers.parquet")
    assert "offers:price differs online" in str(shortlist.verify(shop, sample=5)[-1].faults)
    shortlist.training_matrix(shop, BRIEF)
    found = FeatureStore(str(shop / "feature_repo")).get_online_features(
        ["offers:price"], {"item_id": ["i1", "i2", "i7"]}
    )
    assert found.to_dict()["price"] == [100, None, 0.5]


def test_plain_feast_applies_and_materializes_before_the_first_release(tmp_path):
    repo = with_offers(tmp_path) / "feature_repo"
    run_program(repo, BIN / "feast", "apply")
    store = FeatureStore(str(repo))
    store.materialize(START.to_pydatetime(), END.to_pydatetime())
    price = store.get_online_features(["offers:price"], {"item_id": ["i399"]}).to_dict()["price"]
    assert price == [pytest.approx(make_shop()[1].price.iloc[-1])]
    assert shortlist.training_matrix(tmp_path, BRIEF)["offers:price"].notna().all()
