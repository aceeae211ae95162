"""Fits the towers by sampled softmax. This is the only module that imports JAX."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from shortlist.arrays import Array, Codes, Floats
from shortlist.kernels import summing_kernel
from shortlist.progress import track
from shortlist.recall.route import Arrays, Sequences
from shortlist.recall.towers.batches import LENGTH, MOMENTS, ROWS, Batch, Batches, parts_of
from shortlist.recall.towers.inputs import MASKED, WINDOW
from shortlist.recall.towers.network import (
    WIDTH,
    Layers,
    Tensor,
    add_to,
    initial_weights,
    item_tower,
    term_share,
    user_tower,
)
from shortlist.recall.towers.schedule import Schedule, plan

# XLA spreads one small step poorly over cores, so each batch gets one thread and batches overlap, which leaves each
# gradient one update out of date. Their number is fixed, not read from the machine, because the result depends on it.
IN_FLIGHT = 2
ADAM = optax.scale_by_adam(b2=0.98)
SMALL_WEIGHT_BOOST = 3  # gains and attention biases have further to travel than the entries of a matrix
INITIAL_SPREAD = 0.02
RARE_SHARE = 0.2  # of the items with events: those that a new item is taken to resemble
MEMORY = 0.99  # of an embedding's mean squared gradient
SQUARES, UPDATES = range(2)  # the fading sums that this mean is made of

compiled = partial(jax.jit, compiler_options={"xla_cpu_multi_thread_eigen": False, "xla_cpu_prefer_vector_width": 512})


def train(log: Sequences, effort: float, earlier: Arrays | None) -> Arrays:
    """Both towers' arrays. `effort` multiplies the number of steps, and `earlier` is a fit to start from."""
    random = np.random.default_rng(log.seed)
    schedule = plan(log, effort, int(earlier["events_learnt"][0]) if earlier else 0)
    learner = Learner(log, schedule, random, earlier)
    batches = Batches(log, schedule.emphasis(log), schedule.foresight, random)
    pending: deque[tuple[Codes, Future[tuple[Layers, Floats]], float]] = deque()
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        for step in track(range(schedule.steps), "Training the towers"):
            items, batch = batches.draw()
            if len(pending) == IN_FLIGHT:
                learner.learn(*pending.popleft())
            job = pool.submit(_differentiate, learner.weights, learner.embed(items), batch, *learner.dropout())
            pending.append((items, job, schedule.pace(step)))
        for lesson in pending:
            learner.learn(*lesson)
    newcomer = learner.place_newcomers(log.item_events)
    return {
        **{name: np.array(values) for name, values in learner.weights.items()},
        "id_vectors": learner.ids.vectors,
        "newcomer_vector": newcomer,
        "term_vectors": learner.terms.vectors,
        "item_vectors": learner.embed(np.arange(log.item_count, dtype=np.int32)),
        "events_learnt": np.array([len(log.items)]),
    }


class Learner:
    """Both towers' weights, and how a gradient moves them."""

    def __init__(self, log: Sequences, schedule: Schedule, random: np.random.Generator, earlier: Arrays | None) -> None:
        self.item_terms, self.schedule, self.random = log.item_terms, schedule, random
        weights = initial_weights(random)
        ids = random.standard_normal((log.item_count, WIDTH), np.float32) * INITIAL_SPREAD
        terms = np.zeros((log.item_term_count, WIDTH), np.float32)
        if earlier:
            weights = {name: np.array(earlier[name]) for name in weights}
            for table, learnt in (ids, earlier["id_vectors"]), (terms, earlier["term_vectors"]):
                table[: len(learnt)] = learnt[: len(table)]
        ids[log.item_events == 0] = 0
        self.ids, self.terms = Embeddings(ids), Embeddings(terms)
        self.weights: Layers = jax.device_put(weights)
        self.adam_state = ADAM.init(self.weights)
        # Fresh random numbers would cost a fifth of a step. A slice of these, from a random start, does as well.
        self.noise = random.integers(0, 256, 8 * ROWS * (LENGTH + MOMENTS) * WIDTH, np.uint8)

    def embed(self, items: Codes) -> Floats:
        return item_tower(self.ids.vectors, self.terms.vectors, self.item_terms, items)

    def place_newcomers(self, item_events: Array) -> Floats:
        """An item without events was never a wrong answer. Left at zero, it would outscore those that were."""
        known = item_events > 0
        rare = known & (item_events <= np.quantile(item_events[known], RARE_SHARE))
        typical: Floats = self.ids.vectors[rare].mean(axis=0)
        self.ids.vectors[~known] = typical
        return typical

    def dropout(self) -> tuple[Array, Floats]:
        """Random bytes for the events and the users of a batch, and the share of each to drop."""
        size = ROWS * (LENGTH + MOMENTS) * WIDTH
        start = self.random.integers(len(self.noise) - size)
        shares = np.array([self.schedule.dropout, self.schedule.user_dropout], np.float32)
        return self.noise[start : start + size].reshape(ROWS, -1, WIDTH), shares

    def learn(self, items: Codes, job: Future[tuple[Layers, Floats]], pace: float) -> None:
        schedule = self.schedule
        gradients, item_gradients = job.result()
        self.weights, self.adam_state = _update_layers(
            self.weights, self.adam_state, gradients, pace * schedule.layer_rate, schedule.layer_decay
        )
        # An item's vector is a sum, so its gradient passes unchanged to its id and, by share, to its terms.
        touched, sums = self.ids.learn(items[:, None], item_gradients, pace * schedule.id_rate, schedule.id_decay)
        self.terms.learn(self.item_terms[touched], sums, pace * schedule.term_rate, schedule.term_decay)


class Embeddings:
    """A table of the item tower. It learns by RMSProp, with one step size a row, in the rows that a batch touched.

    It stays outside JAX, which sees only a batch's vectors. So a step costs the same for any catalogue, and one
    compiled step serves every fit.
    """

    def __init__(self, vectors: Floats) -> None:
        self.vectors = vectors
        self.fading = np.zeros((len(vectors), 2), np.float32)
        self.slots = np.full(len(vectors), -1, np.int32)

    def learn(self, rows: Codes, gradients: Floats, rate: float, decay: float) -> tuple[Codes, Floats]:
        """`rows` names the rows that each gradient falls on. Returns the rows touched, and their summed gradients."""
        touched, sums = _gather_gradients(rows, gradients, self.slots)
        _descend(self.vectors, self.fading, touched, sums, rate, decay)
        return touched, sums


@summing_kernel
def _gather_gradients(rows: Codes, gradients: Floats, slots: Codes) -> tuple[Codes, Floats]:
    touched, count = np.empty(rows.size, np.int32), 0
    for row in rows.ravel():
        if row >= 0 and slots[row] < 0:
            touched[count], slots[row] = row, count
            count += 1
    sums = np.zeros((count, gradients.shape[1]), np.float32)
    for at in range(len(rows)):
        share = term_share(rows[at], len(slots))
        for row in rows[at]:
            if row >= 0:
                add_to(sums[slots[row]], gradients[at], share)
    slots[touched[:count]] = -1
    return touched[:count], sums


@summing_kernel
def _descend(vectors: Floats, fading: Array, rows: Codes, gradients: Floats, rate: float, decay: float) -> None:
    width = vectors.shape[1]
    for at, row in enumerate(rows):
        vector, gradient, square = vectors[row], gradients[at], np.float32(0)
        for column in range(width):
            square += gradient[column] * gradient[column]
        fading[row, SQUARES] = MEMORY * fading[row, SQUARES] + square / width
        fading[row, UPDATES] = MEMORY * fading[row, UPDATES] + 1
        step = np.float32(rate / (np.sqrt(fading[row, SQUARES] / fading[row, UPDATES]) + 1e-7))
        kept = np.float32(1 - rate * decay)
        for column in range(width):
            vector[column] = kept * vector[column] - step * gradient[column]


def loss(weights: Layers, vectors: tuple[Tensor, ...], batch: Batch, noise: Tensor, dropout: Tensor) -> Tensor:
    """`vectors` are those of the batch's items, as `parts_of` cuts them. The last two come from `Learner.dropout`."""
    events, later, negatives = vectors
    history = _drop(events, noise[:, :LENGTH], dropout[0])
    users = user_tower(weights, history, batch.traits, batch.relations, batch.masks, batch.waits)
    users = _drop(users, noise[:, LENGTH:], dropout[1])
    # The logQ correction: an item drawn with chance q stands for 1/q items, so the sum estimates the full softmax's.
    of_events, of_later, of_negatives = parts_of(batch.log_chances)
    wrong = users.reshape(-1, WIDTH) @ negatives.T - of_negatives
    all_wrong = jax.nn.logsumexp(jnp.where(batch.rivals.reshape(wrong.shape), wrong, MASKED), axis=1)
    all_wrong = all_wrong.reshape(ROWS, MOMENTS)
    next_right = users @ events[:, WINDOW:].mT - of_events[:, None, WINDOW:]
    later_right = (users * later).sum(axis=2) - of_later
    # Each softplus is -log(right / (right + all wrong)).
    surprise = (batch.answers * jax.nn.softplus(all_wrong[..., None] - next_right)).sum(axis=2)
    return (surprise + batch.returns * jax.nn.softplus(all_wrong - later_right)).mean()


def _drop(values: Tensor, noise: Tensor, share: Tensor) -> Tensor:
    return jnp.where(noise >= share * 256, values / (1 - share), 0)


_gradients = compiled(jax.grad(loss, argnums=(0, 1)))


def _differentiate(weights: Layers, vectors: Floats, batch: Batch, *dropout: Array) -> tuple[Layers, Floats]:
    """The loss's gradients: for the user tower, and for each of the batch's item vectors."""
    for_weights, for_items = _gradients(weights, parts_of(vectors), batch, *dropout)
    return for_weights, np.concatenate([np.asarray(part).reshape(-1, WIDTH) for part in for_items])


@compiled
def _update_layers(weights: Layers, state: Any, gradients: Layers, rate: float, decay: float) -> tuple[Layers, Any]:
    changes, state = ADAM.update(gradients, state)
    updated = {}
    for name, values in weights.items():
        is_layer = name.startswith(("guess", "lookup", "correction"))
        change = changes[name] + decay * values if is_layer else SMALL_WEIGHT_BOOST * changes[name]
        updated[name] = values - rate * change
    return updated, state
