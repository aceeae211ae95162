"""Examples from past requests: what the user took next, against the other candidates that recall really produced."""

from collections.abc import Iterator

import numpy as np

from shortlist.arrays import Codes, Floats, Mask
from shortlist.attributes import Schema
from shortlist.catalogue import EVENT_COUNT
from shortlist.config import Config
from shortlist.funnel import Funnel
from shortlist.pipelines.examples.source import Example, ExampleSource
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.split.folds import Split, cart_folds, cold_start_folds, fold_of, held_out_folds, shown_folds
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.timeline import timeline_of
from shortlist.query import Query
from shortlist.ranking.samplers import sample_candidates

VISITOR_SHARE = 0.25  # of the requests lose their profile, or the ranker would lean on what a visitor lacks
NEW_TO_YOU_SHARE = 0.12  # of the requests exclude seen items, where repeats are on
STAPLE_DISCOUNT = 0.4  # a power of popularity
NO_CONTEXT_SHARE, LEFT_OUT_SHARE = 0.1, 0.1  # of the requests lose all their context; of the others, each field


class NextItem(ExampleSource):
    has_reranker = True

    def split(self, log: Log, config: Config) -> Split:
        timeline, replay = timeline_of(log, config, config.replay.windows), config.replay
        budget = replay.requests // replay.windows + 1
        windows = [fold_of(timeline, config, window, window - 1, budget) for window in range(1, timeline.valid)]
        # Routes are refitted with valid before test, as they will be with everything before serving.
        valid, test = held_out_folds(timeline, config, timeline.valid if config.refit else timeline.train)
        refit = None
        if config.refit and timeline.by_time:  # under leave-one-out, test is no newer than train and teaches nothing
            refit = fold_of(timeline, config, timeline.test, timeline.valid, replay.held_out_requests)
        examples = [window for window in windows if len(window.requests)]
        shown, carts = shown_folds(timeline, config, test.fitted), cart_folds(timeline, config, test.fitted)
        cold_start = cold_start_folds(timeline, config, test.fitted)
        return Split(timeline, examples, valid, valid, test, cold_start, refit, shown, carts)

    def examples(self, shard: Shard, funnel: Funnel, seed: int) -> Iterator[Example]:
        nothing = np.empty((0, len(funnel.assemble.names)), np.float32)
        for batch in shard.batches():
            queries, lots = [one.query for one in batch], [np.random.default_rng([seed, one.number]) for one in batch]
            for query, rng in zip(queries, lots, strict=True):
                leave_some_out(query, funnel.model.schema, rng)
                if shard.config.events.repeats and not query.request.cart and rng.random() < NEW_TO_YOU_SHARE:
                    query.allowed[query.user.history.items] = False
            candidates = funnel.recall(queries)
            samples = [
                sample_candidates(some.items, np.unique(one.labels), shard.config.replay.negatives, rng)
                for one, some, rng in zip(batch, candidates, lots, strict=True)
            ]
            found = [at for at, sample in enumerate(samples) if len(sample.picks)]  # recall missed the others' labels
            matrices = funnel.assemble([queries[at] for at in found], [candidates[at] for at in found])
            by_place = dict(zip(found, matrices, strict=True))
            for at, (picks, labels, weights) in enumerate(samples):
                rows = by_place[at].T[picks] if at in by_place else nothing
                if queries[at].request.cart and not queries[at].user.event_count:
                    weights = _against_staples(queries[at], candidates[at].items[picks], labels, weights)
                yield Example(batch[at].number, rows, candidates[at].items[picks], labels, weights)


def _against_staples(query: Query, items: Codes, labels: Mask, weights: Floats) -> Floats:
    """What is in every basket says nothing of a stranger's cart, so popular negatives weigh more."""
    popularity = (query.catalogue.stats[items, EVENT_COUNT] + 10) ** STAPLE_DISCOUNT
    level = popularity[labels].mean() if labels.any() else 1
    return np.where(labels, weights, weights * popularity / level).astype(np.float32)


def leave_some_out(query: Query, schema: Schema, rng: np.random.Generator) -> None:
    """What the log has for every event, a caller may not have."""
    if (len(query.user.terms) or schema.user_views) and rng.random() < VISITOR_SHARE:
        features = {**query.user.features, **schema.blank_user_features}
        query.user = query.user.without_profile()._replace(features=features)
    if context := query.request.context:
        share = 1 if rng.random() < NO_CONTEXT_SHARE else LEFT_OUT_SHARE
        context = {name: value for name, value in context.items() if rng.random() >= share}
        query.request = query.request.model_copy(update={"context": context})
        query.set_context(schema.context, context)
