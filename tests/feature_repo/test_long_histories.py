"""A user with very many events costs no more than one with a few thousand, and has still seen what they have seen."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.feature_repo.views.user_history import bounded
from shortlist.query import History, event_order
from tests.logs import SMALL, START, make_events, make_workspace
from tests.serving.support import history, ids


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setitem(bounded.__globals__, "LATEST_EVENTS", 10)
    monkeypatch.setitem(bounded.__globals__, "LATEST_ITEMS", 30)


def kept_of(events):
    in_order = events.take(event_order(np.zeros(len(events.items)), events, ties_together=True))
    return bounded(np.array([0, len(events.items)]), in_order)[1]


@pytest.mark.parametrize("seed", range(20))
def test_cutting_after_each_arrival_keeps_what_one_cut_keeps(small_limits, seed):
    rng = np.random.default_rng(seed)
    items, times = (
        rng.integers(rng.integers(3, 40), size=300, dtype=np.int32),
        np.arange(300) + rng.integers(0, 60, 300),
    )
    events = History(items, times, rng.choice(np.float32([0, 1]), 300), rng.choice(np.float32([np.nan, 4]), 300))
    kept = events.take(slice(0))
    for arrivals in np.array_split(np.arange(300), rng.integers(2, 300)):
        kept = kept_of(History(*map(np.concatenate, zip(kept, events.take(arrivals), strict=True))))
    np.testing.assert_equal(kept, kept_of(events))
    assert 10 <= len(kept.items) <= 40
    np.testing.assert_array_equal(kept.times[-10:], np.sort(times)[-10:])


def test_what_a_robot_saw_long_ago_stays_seen_and_both_paths_agree(small_limits, tmp_path):
    def clicks(items, first_hour):
        times = START + pd.to_timedelta(first_hour + np.arange(len(items)), unit="h")
        return pd.DataFrame({"user_id": "robot", "item_id": items, "timestamp": times, "rating": 5.0})

    early = [f"i{n}" for n in range(0, 72, 6)]
    folder = make_workspace(tmp_path, pd.concat([make_events(), clicks(early + ["i1", "i2"] * 200, 0)]))
    shortlist.train(folder, SMALL | {"events.repeats": False})
    recommender = shortlist.Recommender.open(folder)
    recommender.record(clicks(["i3", "i4"] * 100, 2400))
    assert history(recommender, "robot") == [*early, "i1", "i2", *["i3", "i4"] * 5]
    assert not {*early, "i1", "i2"} & set(ids(recommender.recommend("robot", k=200)))
    assert [check for check in shortlist.verify(folder) if not check.passed] == []
