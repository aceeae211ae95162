"""The bulk provider beside Feast's own materialization."""

import numpy as np

from shortlist.feature_repo.names import ITEM_VIEWS, USER_VIEWS
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.stores import provider
from shortlist.feature_repo.stores.rows import digest
from shortlist.workspace import Workspace
from tests.logs import make_items, make_users


def materialized(store):
    store.rows.clear()
    store.materialize()
    found = {}
    for views, ids in ((USER_VIEWS, list(make_users().user_id)), (ITEM_VIEWS, list(make_items().item_id))):
        for view, columns in Retrieval(store).fetch(views, ids).items():
            rows = store.rows.read([store.layouts[view].prefix + digest(own) for own in ids])
            found[view] = columns | {"stamps": [row and row[0] for row in rows]}
    return found


def test_it_stores_the_values_and_times_that_feast_would(workspace, monkeypatch):
    store = Store(Workspace(workspace).served())
    assert all(map(provider._is_plain, store.views.values()))
    own = materialized(store)
    monkeypatch.setattr(provider, "_is_plain", lambda view: False)
    np.testing.assert_equal(own, materialized(store))
    assert all(any(columns["stamps"]) for columns in own.values())
