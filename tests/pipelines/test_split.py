import numpy as np
import pandas as pd
import pytest

from shortlist.errors import InputError
from tests.logs import FILE_ORDER, LEAVE_ONE_OUT, SMALL, START, make_events, make_workspace
from tests.runs import prepared_in

TRAIN, VALID, TEST = range(3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_workspace(tmp_path_factory.mktemp("split"), attributes=False)


def split_of(folder, settings):
    """The split, and the events in the file's order, each with its part."""
    split = prepared_in(folder, SMALL | settings).split
    timeline, log = split.timeline, split.timeline.log
    ids = {"user_id": log.user_ids.take(log.users), "item_id": log.item_ids.take(log.events.items)}
    parts = pd.DataFrame({name: column.to_pylist() for name, column in ids.items()})
    return split, make_events().merge(parts.assign(part=(timeline.periods - timeline.train).clip(0)))


def answers_of(split):
    """The test items of each user's next click."""
    log, requests = split.timeline.log, split.test.requests
    requests = requests.take(~requests.is_return_visit)
    offsets, items = requests.labels(log)
    users, answers = log.user_ids.take(requests.users).to_pylist(), np.split(items, offsets[1:-1])
    return {user: set(log.item_ids.take(codes).to_pylist()) for user, codes in zip(users, answers, strict=True)}


@pytest.mark.parametrize("ties", [{}, FILE_ORDER], ids=["together", "file"])
def test_by_default_the_last_two_tenths_are_valid_and_test(folder, ties):
    split, events = split_of(folder, ties)
    assert events.part.is_monotonic_increasing and events.groupby("timestamp").part.nunique().max() == 1
    assert np.bincount(events.part) / len(events) == pytest.approx([0.8, 0.1, 0.1], abs=0.002)
    assert (max(map(len, answers_of(split).values())) > 1) == (not ties)


def test_a_part_begins_exactly_at_its_date(folder):
    valid_from, test_from = (time.to_pydatetime() for time in make_events().timestamp[[3000, 4000]])
    _, events = split_of(folder, {"split.valid_from": valid_from, "split.test_from": test_from})
    assert (events.part == (events.timestamp >= valid_from) * 1 + (events.timestamp >= test_from)).all()


@pytest.mark.parametrize("setting", ["split.valid_from", "split.test_from"])
@pytest.mark.parametrize("days", [-5, 500])
def test_a_date_outside_the_log_is_refused_with_the_logs_range(folder, setting, days):
    with pytest.raises(InputError, match="positives run from 2024-01"):
        prepared_in(folder, {setting: (START + pd.Timedelta(days=days)).to_pydatetime()})


@pytest.mark.parametrize(("ties", "method"), [({}, "dense"), (FILE_ORDER, "first")], ids=["together", "file"])
def test_leave_one_out_holds_out_each_users_last_two_steps(folder, ties, method):
    split, events = split_of(folder, LEAVE_ONE_OUT | ties)
    step = events.groupby("user_id").timestamp.rank(method=method)
    from_end = step.groupby(events.user_id).transform("max") - step
    assert (events.part == (TEST - from_end).clip(TRAIN)).all()
    assert answers_of(split) == events[events.part == TEST].groupby("user_id").item_id.agg(set).to_dict()


def test_a_low_rating_is_never_an_answer(folder):
    split, events = split_of(folder, LEAVE_ONE_OUT | FILE_ORDER | {"events.min_rating": 4})
    liked = events[events.rating >= 4].groupby("user_id").item_id
    assert answers_of(split) == {user: {items.iloc[-1]} for user, items in liked if len(items) > 1}
