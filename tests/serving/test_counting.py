"""What an event counts for: once if it is both sent and exported, little if repeated, and nothing if only shown."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import shortlist
from shortlist.arrays import DAY, HOUR, MINUTE
from shortlist.catalogue import EVENT_COUNT, HALF_LIVES, Trend
from shortlist.clock import CLOCK_SKEW, MOST_STRAYS, Clock
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.copies import lacking_from, resolution_of
from shortlist.feature_repo.views.item_trend import advance_trend, events_at, replaced_events
from shortlist.io.event_types import impressions
from shortlist.io.events import clean_events
from shortlist.io.tables import to_arrow
from shortlist.query import History
from tests.logs import SMALL, make_events, make_workspace
from tests.runs import prepared_in
from tests.serving.support import END, POPULARITY_ONLY, event, history, ids

CONFIG = EventsConfig(path="events.csv")


def cleaned(rows):
    return clean_events(to_arrow([{"user_id": "u", "item_id": "i"} | row for row in rows]), CONFIG).events


def at(time, kind=None):
    return {"timestamp": f"2024-03-0{time}", "event_type": kind}


@pytest.mark.parametrize(
    ("sent", "exported", "lacking"),
    [
        ([at("1 10:00:01")], [at("1 10:00:02")], [False]),
        ([at("1 10:00:01.123456")], [at("1 10:00:01")], [False]),
        ([at("1 18:30:07")], [at("1")], [False]),
        ([at("1")], [at("1 18:30:07")], [False]),
        ([at("1 10:00:01")], [at("1 10:00:01", "buy")], [False]),
        ([at("1 10:00:01", "Purchase")], [at("1 10:00:01", "buy")], [False]),
        ([at("1 10:00:01", "buy")], [at("1 10:00:01")], [False]),
        ([at("1 10:00:01")] * 3, [at("1 10:00:02")] * 2, [False, False, True]),
        ([at("1 10:00:01", "view"), at("1 10:00:09", "buy")], [at("1 10:00:03", "buy")], [True, False]),
        ([at("1 10:00:01")], [at("1 10:00:01", "impression")], [True]),
        ([at("1 10:20:01")], [at("1 10:00:01")], [True]),
        ([at("2")], [at("1")], [True]),
        ([at("2 09:00:01")], [at("1")], [True]),
    ],
)
def test_sent_and_exported_events_pair_off_one_to_one(sent, exported, lacking):
    held = cleaned(exported)
    resolution = resolution_of(held["timestamp"].cast(pa.int64()).to_numpy())
    assert lacking_from(held, cleaned(sent), CONFIG, resolution).tolist() == lacking


@pytest.mark.parametrize("seed", range(10))
def test_events_in_order_pair_as_often_as_any_matching_could(seed):
    rng = np.random.default_rng(seed)
    times, items = 10**15 + np.sort(rng.integers(HOUR, size=(2, 40))), rng.integers(3, size=(2, 40))
    sent, held = (
        cleaned({"timestamp": int(time), "item_id": int(item)} for time, item in zip(*side, strict=True))
        for side in zip(times, items, strict=True)
    )
    may_pair = (items[0][:, None] == items[1]) & (abs(times[0][:, None] - times[1]) <= CLOCK_SKEW)
    most = (maximum_bipartite_matching(csr_array(may_pair)) >= 0).sum()
    assert (~lacking_from(held, sent, CONFIG, 1)).sum() == most > 10


def test_an_event_sent_without_a_time_counts_once_when_the_export_has_it_too(workspace):
    shortlist.Recommender.open(workspace).record([{"user_id": "buyer", "item_id": "i1"}])
    exported = pd.DataFrame([{"user_id": "buyer", "item_id": "i1", "timestamp": pd.Timestamp.now("UTC").floor("s")}])
    pd.concat([make_events(), exported]).to_parquet(workspace / "events.parquet")
    assert prepared_in(workspace, SMALL).release.basis.events == len(make_events()) + 1


@pytest.mark.parametrize("size", [1, 40])
def test_recording_what_the_release_holds_changes_no_list(recommender, home, size):
    events = make_events()[-40:]
    users = ["stranger", *events.user_id.unique()]
    before = [(history(recommender, user), recommender.recommend(user)) for user in users]
    events = events.assign(timestamp=events.timestamp + pd.Timedelta(milliseconds=1234))
    for start in range(0, len(events), size):
        recommender.record(events[start : start + size])
    assert [(history(recommender, user), recommender.recommend(user)) for user in users] == before

    recommender.record(events[-1:])  # its twin is taken, so this one is a real repeat
    assert history(recommender, events.user_id.iloc[-1]).count(events.item_id.iloc[-1]) == 2
    assert all(check.passed for check in shortlist.verify(home, sample=10))


@pytest.mark.parametrize("seed", range(10))
def test_an_items_trend_counts_the_latest_of_each_users_like_events(seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"user": np.sort(rng.integers(4, size=200)), "item": rng.integers(5, size=200, dtype=np.int32)})
    log["time"], log["weight"] = rng.integers(30, size=200) * HOUR, rng.choice(np.float32([0, 1, 4]), 200)
    log["rating"] = rng.choice(np.float32([np.nan, 2, 5]), 200)
    events, trend = History(*(log[name].to_numpy() for name in log.columns[1:])), Trend.blank(5)
    advance_trend(trend, events, events_at(events, replaced_events(log.user.to_numpy(), events)), np.zeros(200, bool))

    log["is_rated"] = log.rating.notna()
    latest = log.sort_values(["time", "rating"]).drop_duplicates(["user", "item", "weight", "is_rated"], keep="last")
    for item, rows in latest.groupby("item"):
        fades = 0.5 ** ((rows.time.max() - rows.time.to_numpy()[:, None]) / HALF_LIVES)
        for found, values in zip(trend[:3], (rows.weight, rows.rating.fillna(0), rows.is_rated), strict=True):
            np.testing.assert_allclose(found[item], values.to_numpy(float) @ fades)


def test_one_user_cannot_push_an_item_to_visitors_live_or_through_the_next_training(workspace):
    recommender = shortlist.Recommender.open(workspace)
    item, events = recommender.recommend("stranger", 1000)[-1].item_id, make_events().item_id.value_counts()
    recommender.record([event("fan", item, number / 10) for number in range(300)])
    for _ in range(2):
        catalogue = recommender.manager.current.catalogue
        faded = np.exp2(catalogue.heat[catalogue.codes[item], :-1] - catalogue.newest / HALF_LIVES)
        assert faded[0] == pytest.approx(1, abs=0.01) and faded[-1] <= events.get(item, 0) + 1
        assert catalogue.stats[catalogue.codes[item], EVENT_COUNT] <= events.get(item, 0) + 1
        assert recommender.recommend("stranger")[0].item_id != item
        if recommender.manager.current.release.basis.journal_position == 0:
            shortlist.train(workspace, POPULARITY_ONLY, force=True)
            assert recommender.refresh()


def test_an_impression_neither_bars_an_item_nor_cancels_the_click_after_it(tmp_path):
    clicks = make_events(users=40).drop(columns="rating").assign(event_type="click")
    shown = clicks.assign(event_type="Impression", timestamp=clicks.timestamp - pd.Timedelta(seconds=5))
    in_vain = shown.assign(item_id=np.roll(shown.item_id, 1))
    folder = make_workspace(tmp_path, pd.concat([shown, in_vain, clicks]))
    assert shortlist.train(folder, POPULARITY_ONLY).report.data.positives == len(clicks)

    recommender = shortlist.Recommender.open(folder)
    before = recommender.recommend("u1", 1000)
    assert len(before) == 240 - (clicks.user_id == "u1").sum()
    assert recommender.record([event("u1", before[0].item_id, event_type="impression")]).recorded == 1
    assert sorted(ids(recommender.recommend("u1", 1000))) == sorted(ids(before))
    assert all(check.passed for check in shortlist.verify(folder, sample=10))


@pytest.mark.parametrize(
    ("column", "weights", "expected"),
    [
        ("event", {}, ["item_impression", "Shown"]),
        ("event", {"shown": 1, "0": 0}, ["item_impression"]),
        ("is_click", {"0": 0}, ["item_impression", "Shown", "0"]),
    ],
)
def test_which_types_are_impressions(column, weights, expected):
    types = np.array(["item_impression", "Shown", "0", "1", "view", "return"])
    config = EventsConfig(path="events.csv", type=column, weights=weights)
    assert types[impressions(cleaned(at("1", str(name)) for name in types), config)].tolist() == expected


@pytest.mark.parametrize("ahead", [pd.Timedelta(days=10), pd.Timedelta(days=35 * 365)])
def test_an_exported_row_from_the_future_is_set_aside(tmp_path, ahead):
    events = make_events(users=40)
    stray = events[:1].assign(timestamp=pd.Timestamp.now("UTC") + ahead)
    release = prepared_in(make_workspace(tmp_path, pd.concat([events, stray])), SMALL).release
    assert release.basis.clock.newest == events.timestamp.max().value // 1000
    assert f"{len(events) + 1},the time is more than 5 minutes in the" in (release.log / "set_aside.csv").read_text()


def test_a_row_long_after_the_rest_of_the_log_does_not_squeeze_the_events_that_follow(workspace):
    stray = make_events()[:1].assign(timestamp=END + pd.Timedelta(days=30))
    pd.concat([make_events(), stray]).to_parquet(workspace / "events.parquet")
    shortlist.train(workspace, POPULARITY_ONLY, force=True)
    recommender = shortlist.Recommender.open(workspace)
    for hours in (2, 12):
        recommender.record([event("later", f"i{hours}", 60 * hours)])
    reader = recommender.manager.current.reader
    assert (reader.users(["later"])[0].history.times - END.value // 1000).tolist() == [2 * HOUR, 12 * HOUR]
    assert reader.catalogue.newest == END.value // 1000 + 12 * HOUR
    assert ids(recommender.recommend("later")) and all(one.passed for one in shortlist.verify(workspace, sample=10))


@pytest.mark.parametrize("seed", range(10))
def test_a_few_misdated_events_leave_the_clock_as_it_was_however_they_are_batched(seed):
    rng, start = np.random.default_rng(seed), Clock(newest=0, patience=DAY)
    times = np.cumsum(rng.integers(1, 600, 40) * MINUTE)
    places, strays = np.sort(rng.integers(40, size=3)), rng.integers(50, 900, 3) * DAY
    arrivals, clock, readings = np.insert(times, places, strays), start, []
    for batch in np.split(arrivals, np.sort(rng.integers(43, size=5))):
        clock, some = clock.advance(batch)
        readings += some.tolist()
    assert clock == start.advance(times)[0] and readings == start.advance(arrivals)[1].tolist()
    assert np.delete(readings, places + np.arange(3)).tolist() == times.tolist()

    proven, _ = clock.advance(1000 * DAY + np.arange(MOST_STRAYS + 1))
    assert proven.advance(times[-1:] + 1)[0] == proven and len(proven.silences) == 1
