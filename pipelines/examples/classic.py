"""The textbook's examples: all of a user's positives, against negatives drawn by popularity."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shortlist.catalogue import EVENT_COUNT
from shortlist.config import Config
from shortlist.funnel import Funnel
from shortlist.pipelines.examples.source import Example, ExampleSource
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.split.folds import ColdStart, Fold, Split, cold_start_folds, held_out_folds
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import spanning
from shortlist.pipelines.split.timeline import Timeline, timeline_of
from shortlist.ranking.samplers import PopularitySampler


class Classic(ExampleSource):
    may_be_overruled = False  # it is there as the baseline, even where it loses to its own recall
    reads_end_of_train = True

    def split(self, log: Log, config: Config) -> Split:
        timeline = timeline_of(log, config, windows=0)
        valid, test = (_as_of_train(timeline, fold) for fold in held_out_folds(timeline, config, timeline.train))
        cold_start = ColdStart(
            *(_as_of_train(timeline, one) for one in cold_start_folds(timeline, config, test.fitted))
        )
        train = _whole_period(timeline, timeline.train, config.seed)
        stopping = _whole_period(timeline, timeline.valid, config.seed + 1)
        return Split(timeline, [train] if len(train.requests) else [], stopping, valid, test, cold_start, refit=None)

    def examples(self, shard: Shard, funnel: Funnel, seed: int) -> Iterator[Example]:
        draw = None
        for number, query, labels, _ in shard.replay():
            draw = draw or PopularitySampler(query.catalogue.stats[:, EVENT_COUNT], query.catalogue.available)
            count, rng = shard.config.replay.negatives * len(labels), np.random.default_rng([seed, number])
            items = np.concatenate([labels, draw(query.user.history.items, count, rng)])
            _, matrix, places = funnel.describe(query, items)
            is_label = np.arange(len(items)) < len(labels)
            yield Example(number, matrix.T[places], items, is_label, np.ones(len(items), np.float32))


def _whole_period(timeline: Timeline, period: int, seed: int) -> Fold:
    """One request for each user. Its history runs to the end of the period, so that no negative is drawn from it."""
    log, train = timeline.log, timeline.train
    starts = log.offsets[:-1] if period == train else timeline.ends(train)
    users = np.arange(len(log.user_ids), dtype=np.int32)
    requests = spanning(log, users, timeline.moment_after(period), starts, timeline.ends(period), is_return_visit=True)
    requests = replace(requests, item_moments=np.full(len(requests), timeline.stamp(train)))
    return _as_of_train(timeline, Fold(train, requests, seed))


def _as_of_train(timeline: Timeline, fold: Fold) -> Fold:
    """With the users' summaries as they were at the end of train."""
    moments = timeline.moment_after(timeline.train)[fold.requests.users]
    return fold._replace(requests=replace(fold.requests, summary_moments=moments))
