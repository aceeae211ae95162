"""What plain Feast says of the built-in views, beside pandas."""

import subprocess

import httpx
import numpy as np
import pandas as pd
import pytest
from feast import FeatureStore

import shortlist
from shortlist.errors import ReleaseError
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.serving.promotion import rollback
from shortlist.workspace import Workspace
from tests.commands import BIN
from tests.logs import START, make_events
from tests.serving.support import END, POPULARITY_ONLY, event, eventually, free_port

TIME = "event_timestamp"


def historical(folder, asked, *refs):
    return FeatureStore(str(folder / "feature_repo")).get_historical_features(asked, list(refs)).to_df()


def test_counts_are_right_at_the_time_of_every_event(trained):
    events = make_events()
    asked = events[["user_id", "item_id", "timestamp"]].rename(columns={"timestamp": TIME})
    for key, view in (("user_id", "user_stats"), ("item_id", "item_stats")):
        earlier = events.groupby(key).timestamp.rank(method="min") - 1
        np.testing.assert_array_equal(historical(trained, asked, f"{view}:event_count").event_count.fillna(0), earlier)
    counts = historical(trained, asked, "item_trend:counts").counts
    for at in range(1000, len(events), 500):
        times = events.timestamp[(events.item_id == events.item_id[at]) & (events.timestamp < events.timestamp[at])]
        assert counts[at][3] == pytest.approx((0.5 ** ((times.max() - times) / pd.Timedelta(days=7))).sum())


def test_at_the_moments_that_training_asked_about_it_says_what_training_read(trained):
    release = Workspace(trained).served()
    requests, store = pd.read_parquet(release.log / "requests.parquet")[::7], Store(release)
    for view in (*store.user_views, "item_trend"):
        key, layout = store.keys[view], store.layouts[view]
        read = Retrieval(store).fetch([view], requests[key].tolist(), requests.moment.to_numpy())[view]
        asked = requests[[key]].assign(**{TIME: pd.to_datetime(requests.moment, unit="us", utc=True)})
        found = historical(trained, asked, *(f"{view}:{name}" for name in layout.names))
        cells = {
            one: [None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell for cell in found[name]]
            for one, name in zip(layout.features, layout.names, strict=True)
        }
        for name, column in layout.typed(cells).items():
            if name in ("club", "listed"):
                assert column.tolist() == read[name].tolist()
            else:
                np.testing.assert_allclose(np.hstack(column), np.hstack(read[name]), rtol=1e-9, err_msg=name)


def test_recorded_events_count_and_a_later_profile_is_refused(workspace):
    recommender, logged = shortlist.Recommender.open(workspace), (make_events().user_id == "u1").sum()
    recommender.record([event("u1", "novel", 5), event("newcomer", "i1", 5)])
    times = [START - pd.Timedelta(days=1), END, END + pd.Timedelta(days=1), END + pd.Timedelta(days=1)]
    asked = pd.DataFrame({"user_id": ["u1", "u1", "u1", "newcomer"], TIME: times})
    np.testing.assert_equal(
        historical(workspace, asked, "user_stats:event_count").event_count.tolist(), [np.nan, logged, logged + 1, 1]
    )
    assert historical(workspace, asked[:1].assign(user_id="nobody"), "genre_preference:shares").shares.isna().all()
    recommender.update_users([{"user_id": "u1", "age": 99}])
    assert historical(workspace, asked[1:2], "user_profile:age").age.tolist() == [19]
    with pytest.raises(ReleaseError, match="'u1' has changed since release"):
        historical(workspace, asked.assign(**{TIME: pd.Timestamp.now("UTC")}), "user_profile:age")


def test_an_open_feature_store_follows_a_promotion_and_a_rollback(workspace):
    store, events = FeatureStore(str(workspace / "feature_repo")), make_events()

    def count():
        return store.get_online_features(["user_stats:event_count"], {"user_id": ["u1"]}).to_dict()["event_count"][0]

    before = count()
    events.drop(events.index[events.user_id == "u1"][:2]).to_parquet(workspace / "events.parquet")
    shortlist.train(workspace, POPULARITY_ONLY, force=True)
    assert count() == before - 2
    rollback(Workspace(workspace))
    assert count() == before


def test_feast_ui_shows_the_views(workspace):
    port = free_port()
    command = [BIN / "feast", "ui", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=workspace / "feature_repo") as server:

        def views():
            assert server.poll() is None
            try:
                return httpx.get(f"http://127.0.0.1:{port}/api/v1/feature_views?project=shortlist", trust_env=False)
            except httpx.TransportError:
                return None

        try:
            assert "user_history" in eventually(views).text
        finally:
            server.terminate()
