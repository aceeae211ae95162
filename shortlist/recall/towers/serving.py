"""The towers as a recall route. Answering a request takes NumPy and Numba, and Faiss if the catalogue is large."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from shortlist.arrays import NO_ITEMS, Codes, Floats, NamedRows, Times
from shortlist.config.model import Options
from shortlist.kernels import kernel, summing_kernel
from shortlist.query import History, Query, Recent, recent_positives
from shortlist.recall.route import Arrays, Route, Sequences, best
from shortlist.recall.towers.inputs import GAPS, MASKED, RELATIONS, TRAITS, WINDOW, event_traits, gap_bucket, relate
from shortlist.recall.towers.nearest import Nearest, dot, fit_index
from shortlist.recall.towers.network import item_tower, user_tower, waiting_weights

FAVOURITES = 32  # log-probabilities are relative to this many best items, which a nearest-neighbour index can find too
SAMPLED_USERS = 600  # on whom an index is shaped and measured
LEFT_OUT, CLEAR_LOSS = 10, 0.1  # to explain an item: how many items are left out in turn, and a loss in log-probability

SIGNALS = NamedRows()
LOGIT = SIGNALS.add("logit", "A neural network's raw score for the candidate as the user's next item.")
LOG_PROBABILITY = SIGNALS.add(
    "log_probability", f"How likely a neural network thinks the candidate is next, beside its {FAVOURITES} favourites."
)
COSINE = SIGNALS.add("cosine", "How well the candidate fits the user, by a neural network's embeddings.")
LAST_ITEM_COSINE = SIGNALS.add(
    "last_item_cosine", "How like the user's last item the candidate is, by a neural network's embeddings."
)


class Towers(Route):
    name = "towers"
    description = "What a neural network expects next, from the user's latest events"
    why = "Predicted to come next after {items}"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings
    defaults: ClassVar[Options] = {"effort": 1, "exact_items": 20_000}  # a larger catalogue gets an index
    carries_forward = True

    def __init__(self, options: Options, arrays: Arrays) -> None:
        # Plain views, because every operation on a `np.memmap` passes through Python.
        arrays = {name: np.asarray(values) for name, values in arrays.items()}
        # Towers in a release of format 1 were fitted without the wait.
        super().__init__(options, waiting_weights(len(arrays["blend"]), len(arrays["guess_out"])) | arrays)
        self._nearest, self._favourites = Nearest(self.arrays), f"{self.name}.favourites"

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return bool(log.steps.any())

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        from shortlist.recall.towers.training import train  # late, so that serving never loads JAX

        options = cls.defaults | options
        arrays = train(log, options["effort"], earlier)
        if log.item_count <= options["exact_items"]:
            return arrays
        return {**arrays, **fit_index(arrays["item_vectors"], _sampled_users(log, arrays), log.seed)}

    def prepare(self, queries: Sequence[Query]) -> None:
        if known := [query for query in queries if len(query.recent.items)]:
            recents, times = [query.recent for query in known], [query.now for query in known]
            vectors = _user_vectors(self.arrays, recents, times, partial(self._item_vectors, known[0]))
            for query, vector in zip(known, vectors, strict=True):
                query.memo[self.name] = vector

    def nominate(self, query: Query, count: int) -> Codes:
        if not len(query.recent.items):
            return NO_ITEMS
        nearest = self._nearest(self._user_vector(query), query.allowed, max(count, FAVOURITES))
        query.memo[self._favourites] = nearest[:FAVOURITES]
        return nearest[:count]

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        if not len(query.recent.items):
            return
        if self._favourites not in query.memo:
            self.nominate(query, FAVOURITES)
        favourites = query.memo[self._favourites]
        vectors = self._item_vectors(query, np.concatenate([items, favourites, query.recent.items[:1]]))
        _fill_signals(self._user_vector(query), vectors[: len(items)], vectors[len(items) : -1], vectors[-1], out)

    def reasons(self, query: Query, item: int) -> Codes:
        """The latest items without which the network would think the item clearly less likely."""
        latest = np.array(list(dict.fromkeys(query.recent.items.tolist()))[:LEFT_OUT], np.int32)
        if len(latest) < 2:
            return latest
        if (key := f"{self.name}.left_out") not in query.memo:
            query.memo[key] = [_without(query, other) for other in latest]
            self.prepare(query.memo[key])
        signals = np.zeros((1 + len(latest), len(self.signals), 1), np.float32)
        for variant, out in zip([query, *query.memo[key]], signals, strict=True):
            self.describe(variant, np.array([item], np.int32), out)
        losses = signals[0, LOG_PROBABILITY, 0] - signals[1:, LOG_PROBABILITY, 0]
        return best(latest[losses > CLEAR_LOSS], losses[losses > CLEAR_LOSS], len(latest))

    def _user_vector(self, query: Query) -> Floats:
        if self.name not in query.memo:
            self.prepare([query])
        vector: Floats = query.memo[self.name]
        return vector

    def _item_vectors(self, query: Query, items: Codes) -> Floats:
        fitted = self.arrays["item_vectors"]
        vectors: Floats = fitted.take(items, axis=0, mode="clip")
        if query.catalogue.size > len(fitted):
            new = items >= len(fitted)
            terms = query.catalogue.terms
            vectors[new] = item_tower(self.arrays["id_vectors"], self.arrays["term_vectors"], terms, items[new])
            vectors[new] += self.arrays["newcomer_vector"]
        return vectors


class SecondTowers(Towers):
    """The same network from another seed. The two go wrong in different places, which the ranker can play off."""

    name = "second_towers"
    description = "What a second neural network expects next"
    meanings = {name: text.replace(" neural", " second neural") for name, text in SIGNALS.meanings.items()}  # noqa: RUF012

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return super().fit(replace(log, seed=log.seed + 1), options, earlier)


def _without(query: Query, item: int) -> Query:
    history = query.user.history.take(query.user.history.items != item)
    return replace(query, recent=recent_positives(history, query.ties_together), memo={})


def _user_vectors(
    arrays: Arrays, recents: Sequence[Recent], times: Sequence[int], embed: Callable[[Codes], Floats]
) -> Floats:
    """For each user's latest events, at the time of their request. `embed` gives the vectors of some items."""
    rows = len(recents)
    items, traits = np.zeros((rows, WINDOW), np.int32), np.zeros((rows, WINDOW, TRAITS), np.float32)
    relations, waits = np.zeros((rows, RELATIONS, 1, WINDOW), np.float32), np.zeros((rows, 1, GAPS), np.float32)
    masks = np.empty((rows, 1, WINDOW), np.float32)
    for row, (recent, now) in enumerate(zip(recents, times, strict=True)):
        _read_recent(*recent, now, row, items, traits, relations, masks, waits)
    history = embed(items.ravel()).reshape(rows, WINDOW, -1)
    vectors: Floats = user_tower(arrays, history, traits, relations, masks, waits)[:, 0]
    return vectors


@kernel
def _read_recent(
    recent_items: Codes,
    lags: Codes,
    times: Times,
    weights: Floats,
    ratings: Floats,
    now: int,
    row: int,
    items: Codes,
    traits: Floats,
    relations: Floats,
    masks: Floats,
    waits: Floats,
) -> None:
    """Fills one row of the user tower's inputs, oldest first, from events that come newest first."""
    count = min(len(times), WINDOW)
    items[row, :count] = recent_items[:count][::-1]
    traits[row, :count] = event_traits(times[::-1], weights[::-1], ratings[::-1])[-count:]
    relate(-lags[:count][::-1], times[:count][::-1], relations[row, :, 0])
    masks[row, 0, :count], masks[row, 0, count:] = 0, MASKED
    waits[row, 0, gap_bucket(now - times[0])] = 1


def _sampled_users(log: Sequences, arrays: Arrays) -> Floats:
    events = History(log.items, log.times, log.weights, log.ratings)
    recents = [
        recent_positives(events.take(np.arange(log.offsets[user], log.offsets[user + 1])), ties_together=True)
        for user in np.random.default_rng(log.seed).permutation(len(log.offsets) - 1)[:SAMPLED_USERS]
    ]
    times = [int(recent.times[0]) for recent in recents]
    return _user_vectors(arrays, recents, times, arrays["item_vectors"].__getitem__)


@summing_kernel
def _fill_signals(user: Floats, candidates: Floats, favourites: Floats, last_item: Floats, out: Floats) -> None:
    log_total = 0.0
    for at in range(len(favourites)):
        logit = np.float64(dot(user, favourites[at]))
        log_total = np.logaddexp(log_total, logit) if at else logit
    user_length, last_length = np.sqrt(dot(user, user)), np.sqrt(dot(last_item, last_item))
    for at in range(len(candidates)):
        vector = candidates[at]
        score, length = dot(user, vector), np.sqrt(dot(vector, vector))
        out[LOGIT, at] += score
        out[LOG_PROBABILITY, at] += score - log_total
        out[COSINE, at] += score / max(user_length * length, 1e-9)
        out[LAST_ITEM_COSINE, at] += dot(last_item, vector) / max(last_length * length, 1e-9)
