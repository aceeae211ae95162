"""Cuts a log into periods: 0 is the base, 1.. are the label windows of train, then come valid and test.

Whatever is fitted for one period's requests has seen only the periods below it. A step never straddles two periods.
"""

from datetime import datetime

import numpy as np

from shortlist.arrays import Array, Times
from shortlist.config import Config
from shortlist.config.model import SplitConfig
from shortlist.errors import InputError
from shortlist.io.times import epoch_microseconds
from shortlist.pipelines.split.log import Log

LABEL_SHARE = 0.45  # of train, under a time split
MIN_TIMES = 4  # a base, a label window, valid and test


def periods_by_time(log: Log, config: Config, windows: int) -> Array:
    times = np.sort(log.events.times[log.is_label])
    valid_from, test_from = _cuts(times, config.split)
    train = times[times < valid_from]
    shares = 1 - LABEL_SHARE * np.arange(windows, 0, -1) / max(windows, 1)
    second_time = train[np.searchsorted(train, train[0], side="right").clip(max=len(train) - 1)]
    window_starts = train[(shares * len(train)).astype(int)].clip(second_time)
    return np.searchsorted([*window_starts, valid_from, test_from], log.events.times, side="right").astype(np.int8)


def _cuts(times: Times, split: SplitConfig) -> tuple[int, int]:
    """By default the last two tenths of the positives, moved where ties would leave a part empty."""
    distinct = np.unique(times)
    if len(distinct) < MIN_TIMES:
        raise InputError(
            f"The positives have {len(distinct)} distinct time(s), and a split by time needs {MIN_TIMES}. Export a "
            "longer period, or use `--set split.kind=leave-one-out --set split.ties=file` if the rows are in order."
        )

    def place(setting: datetime | None, among: Times, share: float, low: int, high: int) -> int:
        if setting:
            return int(np.searchsorted(distinct, epoch_microseconds(setting)))
        return min(max(int(np.searchsorted(distinct, among[int(share * len(among))])), low), high) if len(among) else 0

    last = len(distinct) - 1
    if split.test_from:
        test = place(split.test_from, times, 0, 0, last)
        valid = place(split.valid_from, times[times < epoch_microseconds(split.test_from)], 8 / 9, 2, test - 1)
    else:
        valid = place(split.valid_from, times, 0.8, 2, last - 1)
        among, share = (times[times >= distinct[min(valid, last)]], 0.5) if split.valid_from else (times, 0.9)
        test = place(None, among, share, valid + 1, last)
    if not 2 <= valid < test <= last:
        first_day, last_day = (np.datetime64(int(time), "us").astype("datetime64[s]") for time in distinct[[0, -1]])
        raise InputError(
            f"`split.valid_from` and `split.test_from` leave train, valid or test (nearly) empty: the positives run "
            f"from {first_day} to {last_day} UTC. Choose dates inside that range, or remove the settings."
        )
    valid_from, test_from = (
        epoch_microseconds(setting) if setting else int(distinct[at])
        for setting, at in ((split.valid_from, valid), (split.test_from, test))
    )
    return valid_from, test_from


def periods_by_user(log: Log, config: Config, windows: int) -> Array:
    """Each user's last step with a label is test, the one before is valid, and a few before that are train labels."""
    starts = log.step_starts[:-1]
    starts = starts[log.labels_before[log.step_starts[1:]] > log.labels_before[starts]]
    users = log.users[starts]
    steps = np.bincount(users, minlength=len(log.user_ids))
    from_end = np.searchsorted(users, users, side="right") - 1 - np.arange(len(users))

    rng = np.random.default_rng(config.seed)
    labels = _share_out(((steps - 2) // 2).clip(0, config.replay.requests_per_user), config.replay.requests, rng)
    nth_label = labels[users] - 1 - (from_end - 2)
    window = (nth_label + rng.random(len(steps))[users]) * windows // labels[users].clip(1) + 1
    period = np.select([from_end < 2, (nth_label >= 0) & (windows > 0)], [windows + 2 - from_end, window], 0)
    period[from_end == steps[users] - 1] = 0  # a user's first step is always known

    # Every other event goes with the label step before it.
    marks = np.zeros(len(log), np.int64)
    marks[starts] = period
    floor = log.users.astype(np.int64) * (windows + 3)
    periods: Array = (np.maximum.accumulate(marks + floor) - floor).astype(np.int8)
    return periods


def _share_out(wishes: Array, budget: int, rng: np.random.Generator) -> Array:
    """Grants everyone's first wish before anyone's second."""
    granted = np.zeros_like(wishes)
    for _ in range(int(wishes.max(initial=0))):
        waiting = rng.permutation(np.flatnonzero(wishes > granted))
        granted[waiting[: max(budget - int(granted.sum()), 0)]] += 1
    return granted
