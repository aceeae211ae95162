"""Impressions as people have them, and how clicks are joined to them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shortlist
from shortlist.arrays import MINUTE, SECOND
from shortlist.config import parse_config
from shortlist.errors import InputError
from shortlist.feature_repo.views.impressions import Pairing
from shortlist.impressions import Counts, Feedback
from shortlist.io.event_types import impressions, shown, weights
from shortlist.io.events import clean_events
from shortlist.pipelines.prepare.positions import fit_examinations
from shortlist.pipelines.split.impressions import NONE, Rows, gather_impressions
from shortlist.serving.writes import checked_events


def one_row_each(**columns):
    size = len(next(iter(columns.values())))
    times = pd.date_range("2024-01-01", periods=size, freq="D")
    return pd.DataFrame({"user_id": "u", "item_id": "i", "timestamp": times, **columns})


def cleaned(frame, **settings):
    config = parse_config({"events": {"path": "log.csv", **settings}}).events
    return clean_events(pa.Table.from_pandas(frame), config), config


@pytest.mark.parametrize("no, yes", [(0, 1), ("f", "t"), ("No", "YES"), (False, True), (None, "1.0"), (0, 2), (-1, 1)])
def test_a_column_of_clicks_is_a_label_in_any_spelling(no, yes, tmp_path):
    understood = shortlist.init(one_row_each(clicked=[no] * 9 + [yes]), workspace=tmp_path)
    assert understood.config.events.labels == {"clicked": 1}
    assert (understood.counts.positives, understood.counts.impressions) == (1, 9)
    assert not understood.config.events.repeats


def test_init_weighs_the_reactions_and_keeps_outcomes_out_of_the_features(tmp_path):
    users = np.arange(200) % 20
    flags = {"is_click": users % 2, "is_like": users % 3 == 0, "is_hate": 0, "is_rand": np.arange(200) // 100}
    log = one_row_each(**flags, play_time_ms=users * 100, slot=np.arange(200) % 7).assign(user_id=users)
    understood = shortlist.init(log, workspace=tmp_path)
    events = understood.config.events
    assert events.labels == {"is_click": 1, "is_like": 2, "is_hate": 0}
    assert (events.position, events.first_position, understood.config.users) == ("slot", 0, None)
    assert "play_time_ms  (an outcome" in repr(understood)


def test_labels_and_rules_add_up_to_what_a_row_is_worth():
    log = one_row_each(watched=[7, 6, 9, None], length=[10, 10, 10, 10], liked=["no", "no", "yes", "no"])
    result, config = cleaned(log, labels={"watched >= 0.7 * length": 1, "liked": 2.5})
    assert weights(result.events, config).tolist() == [1, 0, 3.5, 0]
    assert impressions(result.events, config).tolist() == [False, True, False, True]
    assert shown(result.events, config).all()


def test_a_label_or_a_position_that_cannot_be_read_sets_its_row_aside():
    result, _ = cleaned(one_row_each(click=["1", "maybe", "0"], position=[1, 2, 0]), labels={"click": 1})
    assert list(map(str, result.rejected)) == [
        "the click is neither a flag nor a number: 'maybe'",
        "the position is no whole number from 1: '0'",
    ]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"events": {"labels": {"a >= 70%": 1}}}, "neither a column nor a rule"),
        ({"events": {"labels": {"watched > 3": 1}, "context": ["watched"]}}, "'watched' is an outcome"),
        ({"events": {"labels": {"watched > 3": 1}}, "users": {"numbers": ["watched"]}}, "'watched' is an outcome"),
        ({"events": {}, "serving": {"explore": 0.1}}, "set `log_lists = true`"),
    ],
)
def test_settings_that_would_leak_or_cannot_act_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        parse_config(settings | {"events": {"path": "log.csv"} | settings["events"]})


def test_an_event_without_labels_is_a_positive_whatever_it_is_sent_with():
    config = parse_config({"events": {"path": "log.csv", "labels": {"clicked": 1}}})
    sent = [{"user_id": "u", "item_id": "i"} | labels for labels in ({"clicked": 0}, {}, {"clicked": None})]
    assert weights(checked_events(sent, config).events, config.events).tolist() == [0, 1, 0]


def worth_of(*rows, window=MINUTE):
    """Each row is a kind, an item, a second and a request, of one user. A last row closes the earlier windows."""
    kinds, items, seconds, requests = map(np.array, zip(*rows, ("buy", 99, 10**5, NONE), strict=True))
    is_shown, zeros = np.isin(kinds, ["shown", "served"]), np.zeros(len(kinds), np.int32)
    weight = np.select([kinds == "click", kinds == "buy"], [1, 4]).astype(np.float32)
    table = Rows(zeros, items, seconds * SECOND, requests, zeros, weight, is_shown, zeros > 0, kinds == "served")
    found = gather_impressions(table, None, window)
    return {(items[row], seconds[row]): worth for row, worth in zip(found.shown, found.worth, strict=True)}


def test_a_click_answers_the_list_that_it_names_however_late():
    rows = ("shown", 1, 0, 7), ("shown", 1, 500, 8), ("click", 1, 510, 7), ("buy", 1, 9000, 7)
    assert worth_of(*rows) == {(1, 0): 4, (1, 500): 0}


def test_without_a_name_it_answers_the_latest_impression_within_the_window():
    shown = [("shown", item, second, NONE) for item, second in ((1, 0), (1, 20), (2, 20), (3, 100), (4, 200))]
    clicks = ("click", 1, 30, NONE), ("click", 2, 81, NONE), ("click", 3, 90, NONE), ("click", 4, 198, NONE)
    assert worth_of(*shown, *clicks) == {(1, 0): 0, (1, 20): 1, (2, 20): 0, (3, 100): 0, (4, 200): 1}


def test_a_list_whose_window_is_open_is_left_out_with_its_clicks():
    late = 10**5 - 30
    assert worth_of(("shown", 1, 0, 1), ("shown", 1, late, 2), ("shown", 2, late, 2), ("click", 2, late, 2)) == {
        (1, 0): 0
    }


def test_what_the_caller_says_was_seen_replaces_the_served_list():
    assert worth_of(("served", 1, 0, 5), ("served", 2, 0, 5), ("shown", 1, 3, 5), ("served", 2, 9, 6)) == {
        (1, 3): 0,
        (2, 9): 0,
    }


@pytest.mark.parametrize("seed", range(20))
def test_the_views_count_the_same_whether_a_click_or_its_impression_arrives_first(seed):
    rng = np.random.default_rng(seed)
    times, items, delays = np.arange(40) * 100, rng.integers(5, size=40), rng.integers(-20, 40, 40)
    is_clicked, examinations = rng.random(40) < 0.5, rng.integers(1, 9, 40) / 4
    entries = Feedback(
        np.append(items, items[is_clicked]).astype(np.int32),
        np.append(times, (times + delays)[is_clicked]),
        np.append(examinations, np.zeros(is_clicked.sum())).astype(np.float32),
        np.zeros(40 + is_clicked.sum(), bool),
    )
    entries, state = entries.take(rng.permutation(len(entries.items))), Counts.blank(5)
    everything = np.arange(len(entries.items))
    Pairing(everything * 0, entries, window=20).item_rows(state, entries.items, everything, everything < 0)
    is_taken = is_clicked & (delays >= 0) & (delays <= 20)
    assert state.shown[:, -1].tolist() == np.bincount(items, examinations, 5).tolist()
    assert state.taken[:, -1].tolist() == np.bincount(items, is_taken, 5).tolist()


def test_the_effect_of_position_is_told_from_that_of_the_items_that_get_it():
    rng = np.random.default_rng(0)
    appeal, looked_at = rng.uniform(0.05, 0.9, 30), 1 / np.sqrt(np.arange(1, 6))
    items = np.argsort(-appeal - rng.normal(0, 0.25, (20_000, 30)))[:, ::6]  # better items stand higher
    is_taken = rng.random(items.shape) < appeal[items] * looked_at
    found = np.array(fit_examinations(items.ravel(), np.tile(np.arange(1, 6), len(items)), is_taken.ravel()))[1:6]
    assert is_taken[:, 4].mean() / is_taken[:, 0].mean() < 0.2
    assert found / found[0] == pytest.approx(looked_at, abs=0.05)
