"""Views of a Feast project that Shortlist only reads, on Feast's stock stores."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from feast.feature_view import FeatureViewState

import shortlist
from shortlist.errors import InputError, StoreError
from shortlist.pipelines.batch import batch
from shortlist.request import Request
from shortlist.serving import custom_views
from tests.feature_repo.custom.shop import END, SETTINGS, TIME, make_members, make_project, make_shop_workspace
from tests.serving.support import RedisServer, contents, eventually, ids

FEATURES = {"views": ["offers", "members"], "repo": "../company"}


@pytest.fixture(scope="module", params=["file and sqlite", "duckdb and redis"])
def company(request, tmp_path_factory):
    """The project's store, the trained workspace beside it, and its Redis if it has one."""
    folder, redis, stores = tmp_path_factory.mktemp("company"), None, {}
    if "redis" in request.param:
        redis = RedisServer(folder)
        stores = {"offline": "duckdb", "online": f"type: redis\n  connection_string: 127.0.0.1:{redis.port}"}
    (folder / "cwd").mkdir()
    (folder / "cwd" / "offers.parquet").symlink_to(folder / "company" / "offers.parquet")
    (folder / "cwd" / "members.parquet").symlink_to(folder / "company" / "members.parquet")
    with chdir(folder / "cwd"):  # the DuckDB store takes relative paths from there
        store = make_project(folder / "company", **stores)
    before = contents(folder / "company")
    shortlist.train(make_shop_workspace(folder / "shop", **FEATURES), SETTINGS)
    assert contents(folder / "company") == before
    yield store, folder / "shop", redis
    if redis:
        redis.stop()


def features_of(recommender, user, timestamp=None):
    loaded = recommender.manager.current
    with loaded.reader.lock:
        return loaded._look_up(Request.of(user_id=user, timestamp=timestamp), None).user.features


def test_both_paths_agree_on_every_type(company):
    checks = shortlist.verify(company[1], sample=300)
    assert [check for check in checks if not check.passed] == [] and "11 fields" in checks[-1].scope


def test_training_reads_what_merge_asof_gives_within_the_ttl(company):
    store, shop, _ = company
    rows = shortlist.training_matrix(shop, SETTINGS).sort_values("time", ignore_index=True)
    asked = rows[["user_id", "item_id"]].assign(**{TIME: rows.time.dt.as_unit("ns")})
    offers = pd.read_parquet(store.repo_path / "offers.parquet")
    offers = pd.merge_asof(asked, offers, on=TIME, by="item_id", allow_exact_matches=False)
    np.testing.assert_allclose(rows["offers:price"], offers["Price in EUR"], rtol=1e-6)
    members = make_members().astype({"user_id": str}).sort_values(TIME)
    members = pd.merge_asof(asked, members, on=TIME, by="user_id", tolerance=pd.Timedelta(days=10))
    is_read = rows["members:points"].notna()
    np.testing.assert_array_equal(rows["members:points"][is_read], members.points[is_read])
    assert members.points.isna().mean() > 0.1 and 0.7 < is_read[members.points.notna()].mean() < 0.8
    wished = [item in wishes for item, wishes in zip(rows.item_id[is_read], members.wishes[is_read], strict=True)]
    assert any(wished) and rows["members:wishes.matches"][is_read].tolist() == wished


def test_serving_reads_a_users_row_until_the_ttl_is_over(company):
    recommender, latest = shortlist.Recommender.open(company[1]), make_members().query("user_id == 3").iloc[-1]
    found = features_of(recommender, "3", latest[TIME] + pd.Timedelta(days=10))
    assert (found["members:points"], found["members:stores"]) == (latest.points, ("3", "9"))
    assert np.isnan(features_of(recommender, "3", latest[TIME] + pd.Timedelta(days=10, seconds=1))["members:points"])
    assert np.isnan(features_of(recommender, "no number")["members:points"])


def test_an_interrupted_materialize_or_a_half_written_registry_stops_no_read(company):
    store, shop, _ = company
    expected, registry = shortlist.Recommender.open(shop).recommend("1"), store.repo_path / "registry.db"
    sound, view = registry.read_bytes(), store.get_feature_view("members")
    view.state = FeatureViewState.MATERIALIZING
    store.registry.apply_feature_view(view, store.project)
    for content in (registry.read_bytes(), b"", sound):
        registry.write_bytes(content)
        answer = shortlist.Recommender.open(shop).recommend("1")
        assert answer == expected and not answer.degraded


def test_erasure_says_what_it_cannot_reach(company):
    assert shortlist.Recommender.open(company[1]).erase("149") == [
        f"the view members of the Feast project in {company[0].repo_path}"
    ]


@pytest.mark.parametrize("company", ["duckdb and redis"], indirect=True)
def test_while_their_store_is_down_lists_come_marked_and_recover(company, tmp_path, monkeypatch):
    monkeypatch.setattr(custom_views, "REST_SECONDS", 0.05)
    (_, shop, redis), dear = company, {"price": {"at_least": 8.5}}
    running = shortlist.Recommender.open(shop)
    expected, members = set(ids(running.recommend("1", k=200, filters=dear))), make_members()
    user = int(members.user_id[members[TIME] > END - pd.Timedelta(days=9)].iloc[0])
    redis.client.save()
    redis.stop()
    eventually(lambda: sorted(running.recommend("1").degraded) == ["members", "offers"])
    for recommender in (running, shortlist.Recommender.open(shop)):
        answer = recommender.recommend("1", k=200, filters=dear)
        assert (
            expected and set(ids(answer)) == expected and sorted(answer.as_dict()["degraded"]) == ["members", "offers"]
        )
        assert np.isnan(features_of(recommender, user)["members:points"])
    with pytest.raises(StoreError, match="online store of the view"):
        batch(shop)
    redis.start()
    eventually(lambda: not running.recommend("1").degraded)
    assert features_of(running, user)["members:points"] % 1000 == user
    redis.client.flushall()
    eventually(lambda: len(running.recommend("1").degraded) == 2)
    assert set(ids(running.recommend("1", k=200, filters=dear))) == expected
    redis.stop()
    redis.start()


def test_a_project_that_was_never_applied_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / "company").mkdir()
    (tmp_path / "company" / "feature_store.yaml").write_text("project: company\nprovider: local\nregistry: r.db\n")
    with pytest.raises(InputError, match=r"has registered no view\. .* run `feast apply` there"):
        shortlist.train(make_shop_workspace(tmp_path / "shop", **FEATURES), SETTINGS)
    assert [path.name for path in (tmp_path / "company").iterdir()] == ["feature_store.yaml"]
