import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from feast import FeatureStore

import shortlist
from shortlist.arrays import DAY, HOUR
from shortlist.clock import Clock
from shortlist.errors import InputError
from shortlist.pipelines.record import record_file, update_from_file
from tests.logs import SMALL, START, make_workspace
from tests.serving import processes
from tests.serving.support import (
    END,
    POPULARITY_ONLY,
    assert_same_features,
    configure,
    copy,
    event,
    eventually,
    history,
    ids,
    live_features,
    random_events,
)

EVENTS = random_events(60, seed=0)


@pytest.fixture(scope="module")
def as_training_computes_them(trained, tmp_path_factory):
    folder = copy(trained, tmp_path_factory.mktemp("next") / "workspace")
    shortlist.Recommender.open(folder).record(EVENTS)
    shortlist.train(folder, POPULARITY_ONLY, force=True)
    return live_features(shortlist.Recommender.open(folder), EVENTS)


@pytest.mark.parametrize("size", [1, 7, len(EVENTS)])
def test_any_batching_and_order_gives_the_next_trainings_features(recommender, as_training_computes_them, size):
    events = [EVENTS[at] for at in np.random.default_rng(size).permutation(len(EVENTS))]
    for start in range(0, len(events), size):
        recommender.record(events[start : start + size])
    assert_same_features(live_features(recommender, EVENTS), as_training_computes_them)


def test_a_click_changes_the_very_next_answer_of_every_instance(recommender, home):
    other = shortlist.Recommender.open(home)
    best = other.recommend("u1")[0].item_id
    recommender.record(pd.DataFrame([event("u1", best), event("newcomer", "i2"), event("newcomer", "i8", 1)]))
    assert best not in ids(other.recommend("u1", 1000))
    assert "i14" in ids(other.recommend("newcomer"))


def test_a_late_event_takes_its_place_and_a_known_id_counts_once(recommender):
    assert recommender.record([event("late", "i1", 9, event_id="a")] * 2)[:2] == (1, 1)
    assert recommender.record([event("late", "i5", 9, event_id="a"), event("late", "i2", -9)])[:2] == (1, 1)
    assert history(recommender, "late") == ["i2", "i1"]


@pytest.fixture(scope="module")
def news_site(tmp_path_factory):
    """An article comes out every ten hours, and is read for about a day."""
    rng = np.random.default_rng(0)
    hours = np.sort(rng.uniform(0, 2400, 3000))
    articles = (hours - rng.exponential(12, len(hours))).clip(0) // 10
    log = {"user_id": rng.integers(300, size=len(hours)), "item_id": articles.astype(int)}
    log["timestamp"] = START + pd.to_timedelta(hours, unit="h")
    folder = make_workspace(tmp_path_factory.mktemp("news"), pd.DataFrame(log), attributes=False)
    shortlist.train(folder, SMALL | {"events.repeats": False, "recall.routes": ["popularity", "itemcf"]})
    return folder


def test_a_new_trending_item_is_recommended_without_retraining(news_site, store, tmp_path):
    recommender = shortlist.Recommender.open(configure(copy(news_site, tmp_path / "news"), store=store))
    recommender.record([event(f"fan{n}", "breaking news", 300 + 20 * n) for n in range(6)])
    for user in ("stranger", 1, 2, 3):
        assert "breaking news" in ids(recommender.recommend(user, 3))


def test_one_event_on_a_years_old_release_leaves_other_lists_sound(recommender):
    users = ["stranger", *(f"u{n}" for n in range(2, 30))]
    before = [set(ids(recommender.recommend(user))) for user in users]
    recommender.record([{"user_id": "u1", "item_id": "i0"}])
    assert history(recommender, "u1")[-1] == "i0"
    after = [set(ids(recommender.recommend(user))) for user in users]
    assert np.mean([len(old & new) for old, new in zip(before, after, strict=True)]) > 8


@pytest.mark.parametrize("seed", range(5))
def test_the_clock_keeps_order_and_cuts_only_long_silences(seed):
    rng = np.random.default_rng(seed)
    gaps = rng.choice([1, HOUR, DAY, 900 * DAY], 20)
    times = np.cumsum([0, *gaps])
    clock, _ = Clock(newest=0, patience=2 * DAY).advance(times)
    assert np.diff(clock.reading(times)).tolist() == np.where(gaps > 2 * DAY, HOUR, gaps).tolist()
    assert (np.diff(clock.reading(np.sort(rng.integers(times[-1], size=500)))) >= 0).all()


def test_two_processes_writing_for_one_user_lose_nothing(home):
    shortlist.Recommender.open(home)
    shares = [[event("busy", f"new-{side}-{n}", n) for n in range(25)] for side in "ab"]
    same = [event("busy", "i1", 99, event_id="sent twice")]
    assert sum(processes.at_once(*((processes.record_each, home, share + same) for share in shares))) == 51
    expected = [one["item_id"] for one in (*shares[0], *shares[1], *same)]
    assert sorted(history(shortlist.Recommender.open(home), "busy")) == sorted(expected)


def test_what_a_killed_writer_journalled_is_applied_by_the_next_request(recommender, home):
    writer = processes.FORKS.Process(target=processes.die_after_the_journal, args=(home, [event("lucky", "i1")]))
    writer.start()
    writer.join()
    assert writer.exitcode == -9
    assert history(recommender, "lucky") == ["i1"]


def test_a_full_disk_gives_a_clear_error_and_damages_nothing(home):
    shortlist.Recommender.open(home)
    ((acknowledged, message, answer, afterwards),) = processes.at_once((processes.fill_the_disk, home))
    assert acknowledged and "free some space" in message
    assert answer == ("history", 10)
    assert afterwards == history(shortlist.Recommender.open(home), "filler") == [*acknowledged, "afterwards"]


def test_feast_materialize_undoes_nothing(recommender, home):
    recommender.record(EVENTS)
    recommender.hide("i3")
    recommender.erase("u7")
    before = live_features(recommender, EVENTS)
    feast = FeatureStore(str(home / "feature_repo"))
    feast.materialize(START - pd.Timedelta(days=1), END + pd.Timedelta(days=9999))
    reopened = shortlist.Recommender.open(home)
    assert_same_features(live_features(reopened, EVENTS), before)
    assert "i3" not in ids(reopened.recommend("stranger", 1000))
    counts = feast.get_online_features(["user_stats:event_count"], [{"user_id": "u7"}, {"user_id": "newcomer"}])
    assert counts.to_dict()["event_count"] == [None, len(history(reopened, "newcomer"))]


def test_the_next_training_does_not_double_what_a_newer_export_holds(a_day_later):
    recommender = shortlist.Recommender.open(a_day_later)
    assert sorted(history(recommender, "double")) == ["i1", "i1", "i2", "i2", "i2"]
    assert len(history(recommender, "walker0")) == len(history(recommender, "walker29")) == 6
    assert recommender.search_items("added")[0].attributes["genres"] == ["drama"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (event("u1", "i1") | {"timestamp": "2099-01-01T00:00:00"}, "Event 2: .* in the future"),
        (event("u1", None), "Event 2: no item"),
        (event("u1", "i1", rating="good"), "Event 2: the rating is not a number"),
        (event("u1", "i1", ratng=5), "no field 'ratng'. Did you mean 'rating'"),
        (event("u1", "i1", eventId="a"), "no field 'eventId'. Did you mean 'event_id'"),
        ({"user_id": "u1", "item_id": "i1", "timestmap": "2024-01-01"}, "Did you mean 'timestamp'"),
    ],
)
def test_one_wrong_event_refuses_them_all(a_day_later, wrong, message):
    recommender = shortlist.Recommender.open(a_day_later)
    with pytest.raises(InputError, match=message):
        recommender.record([event("nobody", "i1"), wrong])
    assert history(recommender, "nobody") == []


def test_a_file_is_recorded_with_its_faults_and_spare_columns_named(workspace, tmp_path):
    recommender, path = shortlist.Recommender.open(workspace), tmp_path / "events.csv"
    rows = [event("filed", f"i{n}", n, browser="lynx") for n in range(100)]
    pd.DataFrame([*rows, event("filed", "i200") | {"timestamp": "never"}]).to_csv(path, index=False, sep=";")
    assert record_file(recommender, path) == (100, 0, ("browser",))
    assert "never" in next((workspace / "data").glob("set-aside-*.csv")).read_text()
    pd.DataFrame([*rows[:5], *[event("filed", "i200") | {"timestamp": "never"}] * 50]).to_csv(path, index=False)
    with pytest.raises(InputError, match="Nothing was recorded"):
        record_file(recommender, path)
    assert len(history(recommender, "filed")) == 100


def test_items_are_added_and_changed_field_by_field(recommender):
    western = {"genres": {"all_of": ["western", "brand new"]}}
    assert recommender.recommend("u1", filters=western) == []
    rows = [{"item_id": "fresh", "genres": ["western", "brand new"], "year": 9.99}, {"item_id": "fresh", "title": "F"}]
    assert recommender.update_items(tuple(rows)) == 2
    assert [(entry.item_id, entry.title) for entry in recommender.recommend("u1", filters=western)] == [("fresh", "F")]
    assert recommender.search_items("fresh")[0].attributes["year"] == 9.99
    assert recommender.update_items(rows) == 0
    for wrong, message in [({"hiden": True}, "'hiden': items have no"), ({"genres": list(range(300))}, "over 256")]:
        with pytest.raises(InputError, match=message):
            recommender.update_items([{"item_id": "fresh", "title": "G", **wrong}])


def test_a_nightly_stock_list_journals_only_what_changed(recommender, tmp_path, caplog):
    path = tmp_path / "stock.csv"
    path.write_text("item_id,hidden,shelf\ni1,yes,A\ni2,no,B\n")
    assert [update_from_file(recommender, "items", path) for _ in range(2)] == [1, 0]
    assert ids(recommender.score("u1", ["i1", "i2"])) == ["i2"]
    assert "Ignored 'shelf'" in caplog.text


def test_a_new_user_with_a_profile_gets_a_list_that_uses_it(recommender):
    recommender.update_users([{"user_id": genre, "club": f"club-{genre}"} for genre in ("drama", "music")])
    drama, music = recommender.recommend("drama", 20), recommender.recommend("music", 20)
    assert drama.source == "profile"
    dramas = [sum(int(item[1:]) % 6 == 2 for item in ids(answer)) for answer in (drama, music)]
    assert dramas[0] > dramas[1]


def test_an_event_joins_the_list_that_it_came_from(workspace):
    recommender = shortlist.Recommender.open(configure(workspace, serving={"log_lists": True}))
    recommender.recommend("u2")
    with closing(sqlite3.connect(workspace / "data/served.db", isolation_level=None)) as database:
        answer = recommender.recommend("u1")
        recommender.record([event("u1", answer[3].item_id, request_id=answer.request_id)])
        database.execute("ATTACH ? AS journal", [str(workspace / "data/journal.db")])
        sql = "SELECT release, items, item_id FROM served JOIN journal.entries USING (request_id)"
        ((release, items, clicked),) = database.execute(sql).fetchall()
        assert (release, json.loads(items).index(clicked)) == (answer.release, 3)

        database.execute("BEGIN IMMEDIATE")
        held_up = recommender.recommend("u3")
        database.execute("ROLLBACK")
        sql = "SELECT 1 FROM served WHERE request_id = ?"
        eventually(lambda: recommender.recommend("u4") and database.execute(sql, [held_up.request_id]).fetchall())
