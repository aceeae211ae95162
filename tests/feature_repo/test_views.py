"""The feature service decides what is read, and a workspace's feature_store.yaml is the one in use."""

import numpy as np
import pyarrow as pa
import pytest
from feast import FeatureView, Field
from feast.types import Int64

import shortlist
from shortlist.errors import InputError
from shortlist.feature_repo import views
from shortlist.feature_repo.entities import USER_ID, parquet_source, user
from shortlist.feature_repo.store import Store
from shortlist.request import Request
from shortlist.workspace import Workspace
from tests.logs import make_events, make_workspace
from tests.serving.support import POPULARITY_ONLY, event


def distinct_items_of(histories):
    items = np.split(histories.events.items, histories.offsets[1:-1])
    return {"distinct": pa.array([len(set(some)) for some in items], pa.int64())}


def test_one_more_line_gets_a_view_written_served_kept_fresh_verified_and_erased(tmp_path, monkeypatch):
    schema = [USER_ID, Field(name="distinct", dtype=Int64)]
    view = FeatureView(name="breadth", entities=[user], source=parquet_source("breadth"), schema=schema)
    monkeypatch.setattr(views, "HISTORY_VIEWS", [*views.HISTORY_VIEWS, (view, distinct_items_of)])
    shortlist.train(make_workspace(tmp_path), POPULARITY_ONLY)
    recommender = shortlist.Recommender.open(tmp_path)
    loaded = recommender.manager.current

    def distinct():
        return loaded.reader.users(["u1"])[0].features["breadth:distinct"]

    expected = make_events().query("user_id == 'u1'").item_id.nunique()
    assert distinct() == expected
    assert loaded.query(Request(history=["i1", "i2", "i1"])).user.features["breadth:distinct"] == 2
    recommender.record([event("u1", "novel", 1), event("u1", "novel", 2)])
    assert distinct() == expected + 1
    assert [check for check in shortlist.verify(tmp_path, sample=30) if not check.passed] == []
    recommender.erase("u1")
    assert distinct() == 0


def test_all_that_is_declared_has_a_description(trained):
    declared = list(views.declare(Workspace(trained).served().schema).values())
    fields = [field for one in declared if isinstance(one, FeatureView) for field in one.features]
    assert len(fields) > 20
    assert [one.name for one in (*declared, *fields) if not one.description] == []


def edit_store_file(workspace, old, new):
    path = workspace / "feature_repo" / "feature_store.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_workspaces_store_file_is_in_use(workspace):
    edit_store_file(workspace, "online_write_batch_size: 20000", "online_write_batch_size: 7")
    assert Store(Workspace(workspace).served()).feast.config.materialization_config.online_write_batch_size == 7


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shortlist.feature_repo.stores.online.ReleaseOnlineStore", "dynamodb", "`online_store.type` .* in one step"),
        ("shortlist.feature_repo.stores.offline.AsofOfflineStore", "dask", "`offline_store.type` .* order asked"),
        ("project: shortlist", "project: [", r"line \d+, is not valid YAML"),
        ("project: shortlist", "project: my shop", "Feast refuses .*project"),
    ],
)
def test_a_store_file_that_cannot_work_is_refused_with_the_reason(workspace, old, new, message):
    edit_store_file(workspace, old, new)
    for use in (shortlist.Recommender.open, shortlist.train):
        with pytest.raises(InputError, match=message) as refusal:
            use(workspace)
        assert "feature_store.yaml" in str(refusal.value)
