"""A tiny, short or odd log either trains and answers, or is refused with its cure."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.cli.report import print_report
from shortlist.errors import InputError
from tests.logs import FILE_ORDER, LEAVE_ONE_OUT, SMALL, START, make_events, make_items

EVENTS = make_events(users=24, items=60, per_user=10)
BARE = EVENTS.drop(columns="rating")
ONE_USER = make_events(users=1, items=96, per_user=60, noise=0.5)
AT_ONCE = EVENTS.assign(timestamp=START)
AGAIN = pd.concat([BARE.assign(timestamp=BARE.timestamp + pd.Timedelta(days=days)) for days in (0, 3, 9)])
ODD_ITEMS = pd.DataFrame(
    {
        "item_id": [f"i{n}" for n in range(30, 90)],
        "listed": ["a", "b", None] * 20,
        "event timestamp": [1.5, np.inf, 1e39] * 20,
        "Größe: (cm)": [["x y", "x_y", "[ü]"], [], None] * 20,
        "empty": None,
    }
)

WORKING = {
    "no ratings or attributes, and dates only": (BARE.assign(timestamp=BARE.timestamp.dt.date), None, {}),
    "one user, with an item table": (ONE_USER, make_items(100), {}),
    "forty events": (BARE[-40:], None, {}),
    "repeats": (AGAIN, None, {"events.repeats": True}),
    "repeats that do not count": (AGAIN, None, {"events.repeats": False}),
    "one timestamp, in the file's order": (AT_ONCE, None, LEAVE_ONE_OUT | FILE_ORDER),
    "odd attributes of only some items": (EVENTS, ODD_ITEMS, {}),
    "classic without ratings or attributes": (BARE, None, {"recipe": "classic"}),
}
REFUSED = {
    "one event": (BARE[:1], {}, "a split by time needs"),
    "twelve events": (BARE[-12:], {}, "too small"),
    "one user": (ONE_USER, {}, "too small to train on"),
    "one timestamp": (AT_ONCE, {}, "split.ties=file"),
    "one timestamp, leaving one out": (AT_ONCE, LEAVE_ONE_OUT, "too small to split"),
    "one event a user": (BARE.drop_duplicates("user_id"), LEAVE_ONE_OUT, "too small to split"),
    "one item": (BARE.assign(item_id="only"), {"events.repeats": True}, "too small to train on"),
    "no positives": (EVENTS, {"events.min_rating": 6}, "min_rating"),
}


@pytest.mark.parametrize("case", WORKING)
def test_it_trains_and_answers(tmp_path, case):
    events, items, settings = WORKING[case]
    shortlist.init(events, items, workspace=tmp_path)
    trained = shortlist.train(tmp_path, SMALL | settings)
    print_report(trained.report)

    recommender, user = shortlist.Recommender.open(tmp_path), events.user_id.iloc[-1]
    known = {*events.item_id, *([] if items is None else items.item_id)}
    seen = set() if trained.release.config.events.repeats else set(events.item_id[events.user_id == user])
    for asker, expected in ((user, known - seen), ("stranger", known)):
        answer = recommender.recommend(asker, k=100)
        assert sorted(entry.item_id for entry in answer) == sorted(expected)
        assert all(0 <= entry.score <= 1 for entry in answer)


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_with_the_reason(tmp_path, case):
    events, settings, message = REFUSED[case]
    shortlist.init(events, workspace=tmp_path)
    with pytest.raises(InputError, match=message):
        shortlist.train(tmp_path, SMALL | settings)
