"""An explanation names true causes, and a trace tells the history and the removals as they are."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.arrays import DAY
from shortlist.clock import Clock
from shortlist.config.inputs import EventsConfig
from shortlist.query import History
from shortlist.request import Request
from shortlist.serving.history import ReadableHistory
from tests.logs import make_events
from tests.serving.releases import twin_ordered_by
from tests.serving.support import END, configure, event, ids

EVENTS = make_events()
RATINGS = EVENTS.set_index(["user_id", "item_id"]).rating
USERS = [f"u{number}" for number in range(15)]


@pytest.fixture(scope="module")
def recommender(trained):
    return shortlist.Recommender.open(trained)


def test_a_reason_comes_from_routes_that_nominated_the_item_and_cites_none_rated_low(recommender):
    cited = []
    for user in USERS:
        for entry in recommender.recommend(user, explain=True):
            why = entry.explanation
            assert why.reason_routes and set(why.reason_routes) <= set(why.routes)
            assert why.meanings.keys() == why.contributions.keys()
            assert not why.because_of or f"Title of item {why.because_of[0][1:]}”" in why.reason
            cited += [RATINGS[user, item] for item in why.because_of]
    assert set(cited) == {3, 4, 5}


def test_an_item_is_no_reason_for_itself_and_a_strangers_are_popular(recommender):
    for entry in recommender.recommend("u1", seen="only", explain=True):
        assert entry.item_id not in entry.explanation.because_of
    for entry in recommender.recommend("stranger", explain=True):
        assert entry.explanation.reason.startswith("Popular") and not entry.explanation.because_of
    assert recommender.recommend("u1", pin=["i0"], explain=True)[0].explanation.reason == "Pinned to this position"


def test_the_towers_cite_the_item_that_leads_them_to_the_next(trained_as):
    loaded = shortlist.Recommender.open(trained_as("time-file-order").folder.parents[2]).manager.current
    towers = next(route for route in loaded.funnel.recall.routes if route.name == "towers")
    query = loaded.query(Request(history=["i1", "i7", "i2", "i8"]))
    first = towers.nominate(query, 1)[0]
    strongest = loaded.catalogue.ids[towers.reasons(query, first)[0]]
    assert int(strongest[1:]) % 6 == int(loaded.catalogue.ids[first][1:]) % 6


def test_whatever_a_rule_takes_from_the_list_is_among_the_removed(workspace):
    recommender = shortlist.Recommender.open(workspace)
    for user in USERS[:8]:
        first, second, *_, last = ids(recommender.recommend(user))
        recommender.hide(first)
        configure(workspace, rules={"blocklist": [second]})
        recommender.refresh()
        removed = {
            one.item_id: one.rule for one in recommender.recommend(user, exclude=[last], explain=True).trace.removed
        }
        assert [removed.get(item) for item in (first, second, last)] == ["hidden", "blocklist", "excluded"]
        recommender.restore(first)


def test_a_history_has_real_times_ratings_and_a_total_even_after_a_long_silence(workspace):
    recommender, a_year = shortlist.Recommender.open(workspace), 365 * 24 * 60
    recommender.record([event("u1", "i0", a_year, rating=4.5), event("u1", "i1", a_year + 1, event_type="return")])
    trace, before = recommender.recommend("u1", cart=["i2"], explain=True).trace, EVENTS[EVENTS.user_id == "u1"]
    assert trace.events == len(before) + 2 and [one.item_id for one in trace.cart] == ["i2"]
    assert [(one.item_id, one.positive, one.rating) for one in trace.history[:2]] == [
        ("i1", False, None),
        ("i0", True, 4.5),
    ]
    times = [datetime.fromisoformat(one.timestamp) for one in trace.history[1:3]]
    assert times == [END + pd.Timedelta(minutes=a_year), before.timestamp.max()]


def test_real_times_undo_the_clocks_readings():
    clock = Clock(newest=900 * DAY, patience=DAY, silences=((10 * DAY, 300 * DAY), (310 * DAY, 800 * DAY)))
    times = np.array([0, 10, 100, 300, 305, 500, 800, 900]) * DAY
    np.testing.assert_allclose(clock.real_times(clock.reading(times)), times, rtol=0, atol=100_000)


def test_a_shops_history_tells_purchases_from_views_and_returns(recommender):
    query = recommender.manager.current.query(Request())
    rows = [(1, 30, 4), (2, 20, 4), (1, 9, 4), (1, 9, 4), (2, 8, 0), (2, 8, 4), (1, 2, 1), (3, 1, 1)]
    items, days, weights = np.array(rows).T
    events = History(items, query.real_time - days * DAY, weights.astype(np.float32), np.full(len(rows), np.nan))
    query.user, query.request = query.user._replace(history=events, event_count=len(rows)), Request(user_id="shopper")
    types = {"view": 1, "click": 1, "purchase": 4, "return": 0, "impression": 0}
    config = EventsConfig(path="events.csv", type="kind", weights=types)
    history = ReadableHistory(query, config, None)
    assert list(map(history.habit, (1, 3, 4))) == ["Bought 2 times, last 9 days ago", "Chosen once, 1 day ago", None]
    assert [one.event_type for one in history.latest(4)[1:]] == ["view or click", "purchase", "return"]
    assert history.disliked().tolist() == [2]


def test_a_release_that_orders_by_popularity_gives_no_other_reason(workspace):
    twin = twin_ordered_by(workspace, "popularity")
    answer = shortlist.Recommender.open(workspace, twin.id).recommend("u1", explain=True)
    assert answer.trace.order == "popularity"
    assert all(one.explanation.reason.startswith("Popular") and not one.explanation.contributions for one in answer)
