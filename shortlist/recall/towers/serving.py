"""The towers as a recall route. Answering a request takes NumPy and Numba, and Faiss if the catalogue is large."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, NamedRows
from shortlist.config.model import Options
from shortlist.kernels import summing_kernel
from shortlist.query import History, Query, Recent, recent_positives
from shortlist.recall.route import Arrays, Route, Sequences
from shortlist.recall.towers.inputs import GAPS, RELATIONS, WINDOW, event_traits, gap_bucket, relate
from shortlist.recall.towers.nearest import Nearest, dot, fit_index
from shortlist.recall.towers.network import item_tower, user_tower, waiting_weights

FAVOURITES = 32  # log-probabilities are relative to this many best items, which a nearest-neighbour index can find too
SAMPLED_USERS = 600  # on whom an index is shaped and measured

SIGNALS = NamedRows()
LOGIT = SIGNALS.add("logit", "The dot product of the user's vector and the candidate's.")
LOG_PROBABILITY = SIGNALS.add(
    "log_probability", f"The log of the candidate's chance under a softmax over the user's best {FAVOURITES} items."
)
COSINE = SIGNALS.add("cosine", "The cosine of the user's vector and the candidate's.")
LAST_ITEM_COSINE = SIGNALS.add("last_item_cosine", "The cosine of the candidate's vector and the user's last item's.")


class Towers(Route):
    name = "towers"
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

    def _user_vector(self, query: Query) -> Floats:
        if self.name not in query.memo:
            history = self._item_vectors(query, query.recent.items[:WINDOW][::-1].copy())
            query.memo[self.name] = _vector_of(self.arrays, query.recent, history, query.now)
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

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return super().fit(replace(log, seed=log.seed + 1), options, earlier)


def _vector_of(arrays: Arrays, recent: Recent, history: Floats, now: int) -> Floats:
    """`history` has the item vectors of the latest `WINDOW` events, oldest first."""
    oldest_first: list[Array] = [column[::-1].copy() for column in recent[1:]]
    lags, times, weights, ratings = oldest_first
    traits = event_traits(times, weights, ratings)[-WINDOW:]
    relations = np.empty((RELATIONS, 1, 1, len(traits)), np.float32)
    relate(-lags[-WINDOW:], times[-WINDOW:], relations[:, 0, 0])
    masks, waits = np.zeros((1, 1, len(traits)), np.float32), np.zeros((1, 1, GAPS), np.float32)
    waits[0, 0, gap_bucket(now - times[-1])] = 1
    vector: Floats = user_tower(arrays, history[None], traits[None], relations, masks, waits)[0, 0]
    return vector


def _sampled_users(log: Sequences, arrays: Arrays) -> Floats:
    events, vectors = History(log.items, log.times, log.weights, log.ratings), []
    for user in np.random.default_rng(log.seed).permutation(len(log.offsets) - 1)[:SAMPLED_USERS]:
        recent = recent_positives(events.take(np.arange(log.offsets[user], log.offsets[user + 1])), ties_together=True)
        history = arrays["item_vectors"][recent.items[:WINDOW][::-1]]
        vectors.append(_vector_of(arrays, recent, history, int(recent.times[0])))
    return np.array(vectors)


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
