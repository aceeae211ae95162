"""The bulk provider beside Feast's own materialization."""

import numpy as np

from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.stores import provider
from shortlist.feature_repo.stores.backend import digest
from shortlist.workspace import Workspace
from tests.logs import make_items, make_users


def materialized(store):
    store.backend.clear()
    store.materialize()
    found = {}
    for views, ids in ((store.user_views, list(make_users().user_id)), (store.item_views, list(make_items().item_id))):
        for view, columns in Retrieval(store).fetch(views, ids).items():
            rows = store.backend.read([store.layouts[view].prefix + digest(key) for key in ids])
            found[view] = {name: list(column) for name, column in columns.items()}
            found[view]["stamps"] = [row and row[0] for row in rows]
    return found


def test_it_stores_the_values_and_times_that_feast_would(workspace, monkeypatch):
    store = Store(Workspace(workspace).served())
    assert all(map(provider._is_plain, store.views.values()))
    bulk = materialized(store)
    monkeypatch.setattr(provider, "_is_plain", lambda view: False)
    np.testing.assert_equal(bulk, materialized(store))
    assert all(any(columns["stamps"]) for columns in bulk.values())
