"""Features against values that are worked out by hand. The skew test cannot see a mistake that both sides share."""

import re
from math import log2, nan, sqrt
from types import SimpleNamespace

import numpy as np
import pytest

from shortlist.arrays import DAY, HOUR, MINUTE, NamedRows
from shortlist.attributes import Attributes, Schema
from shortlist.catalogue import NEVER, Catalogue, Trend
from shortlist.query import History, Query, User, recent_positives
from shortlist.ranking.features.activity import ActivityFeatures
from shortlist.ranking.features.affinity import AffinityFeatures
from shortlist.ranking.features.contrast import ContrastFeatures
from shortlist.ranking.features.routes import RouteFeatures
from shortlist.ranking.features.trend import TrendFeatures
from shortlist.ranking.matrix import GROUPS, Assembler
from shortlist.recall.registry import ROUTES
from shortlist.testing import FeatureGroupContract, SampleData


@pytest.mark.parametrize("check", [name for name in vars(FeatureGroupContract) if name.startswith("test_")])
@pytest.mark.parametrize("name", GROUPS)
def test_every_group_keeps_the_contract(name, check):
    getattr(type(name, (FeatureGroupContract,), {"group": GROUPS[name], "tolerance": 0})(), check)()


@pytest.mark.parametrize("group", GROUPS)
def test_every_built_in_feature_has_a_sentence_that_no_other_of_its_group_has(group):
    assembler = Assembler([group], SampleData.schema, list(ROUTES.values()))
    assert assembler.names and list(assembler.meanings) == assembler.names
    for name, meaning in assembler.meanings.items():
        assert re.fullmatch(r"[A-Z1`].+\.", meaning) and ". " not in meaning, name
    if group != "routes":  # where the second towers mean what the first do
        assert len(set(assembler.meanings.values())) == len(assembler.names)


def test_a_plug_in_may_give_meanings_for_some_of_its_signals():
    route = SimpleNamespace(name="mine", signals=("told", "untold"), meanings={"told": "A sentence."})
    group = RouteFeatures(Schema(), [route])
    assert group.meanings()["mine.told"] == "A sentence."
    assert set(group.names()) - set(group.meanings()) == {"mine.untold"}


def test_named_rows_are_numbered_in_the_order_of_their_declaration():
    rows = NamedRows("group.")
    assert (rows.add("a", "A."), rows.add_block([("b", "B."), ("c", "")]), rows.add("d", "D.")) == (0, slice(1, 3), 3)
    assert rows.names == ["group.a", "group.b", "group.c", "group.d"]


def user_with(events=(), mean_rating=nan, genre_shares=()):
    """Each event is an item, a time, a weight and a rating."""
    kinds = np.int32, np.int64, np.float32, np.float32
    history = History(*(np.array([event[at] for event in events], kind) for at, kind in enumerate(kinds)))
    last_time, nothing = int(history.times.max(initial=NEVER)), np.empty(0, np.float32)
    return User(history, len(events), mean_rating, last_time, np.float32(genre_shares), nothing, np.int32([]))


def features_of(group, catalogue, user, now, items, recalled=None):
    """Each feature's values, by its name within the group."""
    group = group(Schema(items=catalogue.attributes), [])
    query = Query(user, recent_positives(user.history, True), catalogue, now, catalogue.available)
    candidates = SimpleNamespace(items=np.int32(items), recalled=recalled or len(items))
    out = np.zeros((len(group.names()), len(items)), np.float32)
    group.fill(query, candidates, out)
    return {name.removeprefix(f"{group.name}."): row for name, row in zip(group.names(), out, strict=True)}


def assert_features(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-5, err_msg=name)


def trending_catalogue():
    """Item 1 was last seen on day 100, item 2 a day before, and item 4 on day 100. Item 3 has no events."""
    catalogue, codes = Catalogue(Attributes(), ["", *"abcd"]), np.int32([1, 2, 4])
    # Positives, mean rating, log popularity, mean day, spread in days.
    catalogue.set_stats(codes, np.float32([[64, 4, 0, 90, 4], [16, 3, 0, 98, 0], [128, nan, 0, 100, 1]]))
    # A column for each half-life: an hour, six hours, a day, a week, a month, a year.
    counts = np.array([[1, 2, 4, 8, 16, 32], [8, 8, 16, 16, 16, 16], [2, 4, 8, 16, 32, 64]], float)
    rating_sums, rating_counts = np.full((2, 3, 6), 99.0)  # only the month's may be read
    rating_sums[:, 4], rating_counts[:, 4] = [25, 2, 0], [5, 1, 0]
    first_seen, last_seen = np.array([80, 97, 100]) * DAY, np.array([100, 99, 100]) * DAY
    catalogue.set_trend(codes, Trend(counts, rating_sums, rating_counts, first_seen, last_seen))
    return catalogue


def test_trend():
    # Item 4 was added by the caller, so it is measured against the others, and they are not measured against it.
    user = user_with([(1, 96 * DAY, 1, nan)])
    found = features_of(TrendFeatures, trending_catalogue(), user, 102 * DAY, [1, 2, 3, 4], recalled=3)
    # Log2 of the counts on day 100, when item 2 has faded for a day. Nothing lies below -20, which item 3 has.
    #              hour         six hours   day        week      month      year        all time
    #   item 1     0            1           2          3         4          5           6
    #   item 2     3 - 24       3 - 4       4 - 1      4 - 1/7   4 - 1/30   4 - 1/365   4
    #   item 4     1            2           3          4         5          6           7
    #   hottest    0            1           3          4 - 1/7   4          5           6
    assert_features(
        found,
        {
            "heat_hour": [0, -20, -20, 1],
            "heat_six_hours": [0, -1 - 1, -20, 1],
            "heat_day": [2 - 3, 0, -20, 0],
            "heat_week": [-6 / 7, 0, -20, 1 / 7],
            "heat_month": [0, -1 / 30, -20, 1],
            "heat_year": [0, -1 - 1 / 365, -20, 1],
            "heat_all_time": [0, 4 - 6, -20, 1],
            "momentum_hour": [0 + 1, -20 - 0, 0, 1 - 0],  # against the day
            "momentum_six_hours": [0 + 6 / 7, -2 - 0, 0, 1 - 1 / 7],  # against the week
            "momentum_day": [-1 - 0, 0 + 1 / 30, 0, 0 - 1],  # against the month
            "momentum_week": [-6 / 7 - 0, 0 + 1 + 1 / 365, 0, 1 / 7 - 1],  # against the year
            "momentum_month": [0, -1 / 30 + 2, 0, 0],  # against all time
            "momentum_year": [0, -1 - 1 / 365 + 2, 0, 0],  # likewise
            "log_count_six_hours": [log2(2), log2(8 / 16), -20, log2(4)],
            "log_count_week": [log2(8), 4 - 1 / 7, -20, log2(16)],
            "fitted_events": [20, 16, 0, 20],
            "mean_rating": [4, 3, nan, nan],
            "rating_lately": [(25 - 4 * 5) / (5 + 3), (2 - 3 * 1) / (1 + 3), nan, nan],
            "age_hours": [22 * 24, 5 * 24, nan, 2 * 24],
            "quiet_hours": [0, 24, nan, 0],
            "arrival_after_last_visit": [-16 * 24, 24, nan, 4 * 24],
            "past_its_prime": [(102 - 90) / (4 + 1), (102 - 98) / (0 + 1), nan, (102 - 100) / (1 + 1)],
            "week_against_month": [-6 / 7, 1 / 30, 0, 1 / 7 - 1],
        },
    )


def test_a_user_without_events_has_no_last_visit_to_arrive_after():
    found = features_of(TrendFeatures, trending_catalogue(), user_with(), 102 * DAY, [1, 2])
    assert np.isnan(found["arrival_after_last_visit"]).all()


def activity_of(user, now):
    found = features_of(ActivityFeatures, Catalogue(Attributes(), ["", *"ab"]), user, now, [1, 2])
    np.testing.assert_equal(*np.transpose(list(found.values())))  # the same for every candidate
    return {name: values[0] for name, values in found.items()}


def test_activity():
    last = 50 * DAY
    ago = [40 * DAY, 30 * DAY, DAY + MINUTE, DAY, 2 * HOUR, HOUR, 5 * MINUTE, 0]
    events = [*((1, last - before, 1, 4) for before in ago), (2, last, 3, 2)]
    assert_features(
        activity_of(user_with(events, mean_rating=3.75), last + 2 * MINUTE),
        {
            "events": 9,
            "mean_rating": 3.75,
            "idle_seconds": 2 * 60,
            "last_rating": 2,
            "last_weight": 3,
            "days_active": 40,
            "events_in_last_step": 2,
            "events_in_last_hour": 2 + 2,  # a span ends at the last event, and includes its edge
            "events_in_last_day": 4 + 2,
            "events_in_last_month": 6 + 2,
            "seconds_for_last_1": 0,
            "seconds_for_last_2": 5 * 60,
            "seconds_for_last_5": 24 * 3600,
        },
    )


def test_activity_that_a_short_history_cannot_tell_is_missing():
    found = activity_of(user_with([(1, HOUR, 1, nan), (2, 2 * HOUR, 0, nan)]), now=HOUR)
    assert (found["idle_seconds"], found["last_weight"], found["seconds_for_last_1"]) == (0, 0, 3600)
    missing = [name for name, value in found.items() if np.isnan(value)]
    assert missing == ["mean_rating", "last_rating", "seconds_for_last_2", "seconds_for_last_5"]
    assert {name: value for name, value in activity_of(user_with(), 0).items() if not np.isnan(value)} == {"events": 0}


def affinity_of(user):
    attributes = Attributes(multi_valued={"genres": ["drama", "comedy", "horror"]}, categories={"kind": ["film"]})
    profiles = [
        (["drama"], None),
        (["drama", "comedy"], None),
        (["horror"], "film"),
        (["drama", "comedy", "horror"], "film"),
        (["unheard of"], None),
    ]
    catalogue = Catalogue(attributes, ["", *"abcde"])
    rows = [{"genres": genres, "kind": kind, "listed": 1, "hidden": 0, "title": None} for genres, kind in profiles]
    catalogue.set_profiles(np.int32([1, 2, 3, 4, 5]), rows)
    return features_of(AffinityFeatures, catalogue, user, 9, [1, 2, 3, 4, 5])


def test_affinity():
    # Item 3 with weight 2, then item 2, then item 1. The last event, on item 4, is no positive.
    events = [(3, 1, 2, nan), (2, 2, 1, nan), (1, 3, 1, nan), (4, 4, 0, nan)]
    found = affinity_of(user_with(events, genre_shares=[0.6, 0.3, 0.15]))
    # A cosine is the shared terms over the root of the product of the two items' terms.
    to_item_1 = np.array([1, 1 / sqrt(2), 0, 1 / sqrt(4), 0])
    to_item_2 = np.array([1 / sqrt(2), 1, 0, 2 / sqrt(2 * 4), 0])
    to_item_3 = np.array([0, 0, 1, 2 / sqrt(2 * 4), 0])
    assert_features(
        found,
        {
            "genre_preference": [0.6, (0.6 + 0.3) / 2, 0.15, (0.6 + 0.3 + 0.15) / 3, 0],
            "strongest_genre": [0.6, 0.6, 0.15, 0.6, 0],
            "terms_decay_0": to_item_1,
            "terms_decay_0.7": (to_item_1 + 0.7 * to_item_2 + 2 * 0.49 * to_item_3) / (1 + 0.7 + 2 * 0.49),
            "terms_decay_0.95": (to_item_1 + 0.95 * to_item_2 + 2 * 0.9025 * to_item_3) / (1 + 0.95 + 2 * 0.9025),
        },
    )


def test_the_items_of_one_basket_are_all_the_last_step():
    found = affinity_of(user_with([(1, 5, 1, nan), (3, 5, 1, nan)], genre_shares=[0, 0, 0]))
    assert found["terms_decay_0"] == pytest.approx([1 / 2, 1 / sqrt(2) / 2, 1 / 2, (1 / 2 + 1 / sqrt(2)) / 2, 0])


def test_there_is_no_affinity_without_a_history_and_no_such_feature_without_attributes():
    assert not np.any(list(affinity_of(user_with(genre_shares=[0, 0, 0])).values()))
    assert AffinityFeatures(Schema(), []).names() == []


def arrivals_after(items):
    """Items 1 to 4 arrived at these hours, item 5 has no events, and it is hour 100."""
    catalogue = Catalogue(Attributes(), ["", *"abcde"])
    catalogue.first_seen[1:5] = np.array([10, 50, 47, 12]) * HOUR
    user = user_with([(item, time, 1, 1) for time, item in enumerate(items)])
    found = features_of(ContrastFeatures, catalogue, user, 100 * HOUR, [3, 4, 5])
    return [found[name] for name in ("arrival_after_last_item", "hours_from_nearest_arrival", "age_of_last_item")]


def test_arrivals_are_compared_for_items_that_no_fit_has_seen():
    np.testing.assert_equal(arrivals_after([1, 2]), [[-3, -38, np.nan], [3, 2, np.nan], [50, 50, 50]])
    assert np.isnan(arrivals_after([])).all()
