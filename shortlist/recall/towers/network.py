"""The two towers. The user tower is written over the array API: JAX trains it and NumPy serves it.

It has no recurrence, and no layer that runs on every past event, so it is cheap both ways. A few attention heads
average the history, each with its own sense of what is recent, and a gated layer turns the averages into a first
guess. The guess then looks up the events that resemble it, and a second gated layer corrects it. The wait, which
is the time from the last event to the request, steers the first guess: after a week away, the last click says little.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shortlist.arrays import Codes, Floats
from shortlist.kernels import summing_kernel
from shortlist.recall.towers.inputs import GAPS, LOG_LAG, RELATIONS, TRAITS

Tensor = Any  # a NumPy or a JAX array
Layers = Mapping[str, Tensor]  # the weights of the user tower

WIDTH = 96  # of a vector. The last column is an item's bias, and 1 for a user
UNITS = 64  # in a gated layer
ATTENTION_HEADS = 2
ITEM_GAIN = 4.0  # item vectors are short, to keep logits moderate, but the layers want inputs near unit size

_BIAS_COLUMN = (np.arange(WIDTH) == WIDTH - 1).astype(np.float32)
_FREE_COLUMNS = 1 - _BIAS_COLUMN


def initial_weights(random: np.random.Generator) -> dict[str, Floats]:
    def dense(inputs: int, outputs: int, gain: float = 1) -> Tensor:
        return random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))

    recency = np.zeros((ATTENTION_HEADS + 1, RELATIONS))  # the last row is the look-up's
    # Before anything is learnt, attention fades with the lag: from the last event or two to nearly all.
    recency[:, LOG_LAG] = -np.append(np.geomspace(4, 0.4, ATTENTION_HEADS), 0.4)
    weights = {
        "trait_vectors": np.zeros((TRAITS, WIDTH)),
        "salience": np.zeros((ATTENTION_HEADS, TRAITS)),
        "recency": recency,
        "blend": np.full((ATTENTION_HEADS, WIDTH), 1 / ATTENTION_HEADS),
        "guess_gate": dense(ATTENTION_HEADS * WIDTH, UNITS),
        "guess_value": dense(ATTENTION_HEADS * WIDTH, UNITS),
        "guess_out": dense(UNITS, WIDTH, 0.3),
        "lookup": dense(WIDTH, WIDTH, 0.3),
        "correction_gate": dense(2 * WIDTH, UNITS),
        "correction_value": dense(2 * WIDTH, UNITS),
        "correction_out": dense(UNITS, WIDTH, 0.3),
        "scale": np.ones(WIDTH),
    }
    weights |= waiting_weights(ATTENTION_HEADS, UNITS)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def waiting_weights(heads: int, units: int) -> dict[str, Floats]:
    """What each length of wait changes, before anything is learnt: nothing."""
    return {"waiting": np.zeros((GAPS, units + WIDTH + heads), np.float32)}


def user_tower(
    weights: Layers, items: Tensor, traits: Tensor, relations: Tensor, masks: Tensor, waits: Tensor
) -> Tensor:
    """User vectors [rows, moments, WIDTH], at several moments in each row of events.

    items      [rows, events, WIDTH]
    traits     [rows, events, TRAITS]
    relations  [rows, RELATIONS, moments, events]
    masks      [rows, moments, events]: 0 where the moment may see the event, and far below 0 elsewhere
    waits      [rows, moments, GAPS]: 1 for the wait's bucket, or all 0 where it is not known"""
    xp = items.__array_namespace__()
    rows, moments, length = masks.shape
    heads, units = len(weights["blend"]), len(weights["guess_out"])
    waiting = _product(waits, weights["waiting"])
    opening, drift, trust = waiting[..., :units], waiting[..., units:-heads], 1 + waiting[..., -heads:]
    events = items * ITEM_GAIN + _product(traits, weights["trait_vectors"])
    nearness = weights["recency"] @ relations.reshape(rows, RELATIONS, -1)
    nearness = nearness.reshape(rows, -1, moments, length) + masks[:, None]

    salience = (weights["salience"] @ traits.mT)[:, :, None]
    shares = _softmax(xp, nearness[:, :heads] + salience)
    averages = [(shares[:, head] @ events) * trust[..., head, None] for head in range(heads)]
    guess = drift + _gated(xp, weights, "guess", xp.concat(averages, axis=-1), opening)
    for head, average in enumerate(averages):
        guess = guess + average * weights["blend"][head]

    shares = _softmax(xp, _product(guess, weights["lookup"]) @ events.mT * WIDTH**-0.5 + nearness[:, heads])
    guess = guess + _gated(xp, weights, "correction", xp.concat([guess, shares @ events], axis=-1))

    guess = guess / xp.sqrt((guess * guess).sum(axis=-1, keepdims=True) / WIDTH + 1e-3)
    return guess * (weights["scale"] * _FREE_COLUMNS) + _BIAS_COLUMN


def _softmax(xp: Any, logits: Tensor) -> Tensor:
    odds = xp.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _gated(xp: Any, weights: Layers, layer: str, inputs: Tensor, opening: Tensor = 0) -> Tensor:
    gate = xp.maximum(_product(inputs, weights[f"{layer}_gate"]) + opening, 0)
    return _product(gate * _product(inputs, weights[f"{layer}_value"]), weights[f"{layer}_out"])


def _product(values: Tensor, matrix: Tensor) -> Tensor:
    """NumPy takes each row by itself, so a request's vector is the same to the last bit whichever others come with it.

    JAX is faster with all rows in one matrix.
    """
    if isinstance(values, np.ndarray):
        return values @ matrix
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


@summing_kernel
def item_tower(id_vectors: Floats, term_vectors: Floats, terms: Codes, items: Codes) -> Floats:
    """An item's own vector, if it has one, plus those of its known terms. `terms` has a row for every item code."""
    vectors = np.zeros((len(items), id_vectors.shape[1]), np.float32)
    for at, item in enumerate(items):
        if item < len(id_vectors):
            add_to(vectors[at], id_vectors[item], np.float32(1))
        share = term_share(terms[item], len(term_vectors))
        for term in terms[item]:
            if 0 <= term < len(term_vectors):
                add_to(vectors[at], term_vectors[term], share)
    return vectors


@summing_kernel
def term_share(terms: Codes, term_count: int) -> np.float32:
    """The weight of each of an item's terms, such that many terms make no longer a vector than few."""
    known = 0
    for term in terms:
        known += 0 <= term < term_count
    return np.float32(1 / np.sqrt(max(known, 1)))


@summing_kernel
def add_to(total: Floats, vector: Floats, factor: np.float32) -> None:
    for at in range(len(total)):
        total[at] += factor * vector[at]
