"""How alike items are by their attributes or their words. Both are terms here."""

import numpy as np

from shortlist.arrays import Codes, Floats
from shortlist.kernels import kernel

TINY = np.float32(1e-12)


@kernel
def taste_in_terms(terms: Codes, term_weights: Floats, items: Codes, strengths: Floats) -> Floats:
    """The weighted mean of some items' term vectors, each of unit length.

    Args:
        terms: The catalogue's: a row of term codes for each item.
        term_weights: Each term's entry in a vector. Terms past its end are left out.
        items: The items to average.
        strengths: The weight of each of `items` in the mean.
    """
    taste, total = np.zeros(len(term_weights), np.float32), strengths.sum()
    for at, item in enumerate(items):
        if strengths[at] > 0 and len(taste):
            square = TINY
            for place in range(terms.shape[1]):
                term, known = _known(terms[item, place], len(taste))
                square += known * term_weights[term] * term_weights[term]
            share = strengths[at] / (total * np.sqrt(square))
            for place in range(terms.shape[1]):
                term, known = _known(terms[item, place], len(taste))
                taste[term] += known * share * term_weights[term]
    return taste


@kernel
def match_taste(terms: Codes, term_weights: Floats, taste: Floats, items: Codes, out: Floats) -> None:
    """Writes each item's mean cosine to the items behind `taste`, which `taste_in_terms` made from the same terms."""
    for at, item in enumerate(items):
        overlap, square = np.float32(0), TINY
        for place in range(terms.shape[1] if len(taste) else 0):
            term, known = _known(terms[item, place], len(taste))
            weight = known * term_weights[term]
            overlap += taste[term] * weight
            square += weight * weight
        out[at] = overlap / np.sqrt(square)


@kernel
def closest_cosines(terms: Codes, term_weights: Floats, others: Codes, items: Codes, slot_of: Codes) -> Floats:
    """Each item's cosine to the closest of `others`, itself aside. `slot_of` has a zero for each term."""
    closest, width = np.zeros(len(items), np.float32), terms.shape[1]
    # For each term of `items`, a linked list of those that have it. An entry is 1 + its place in their rows.
    following, scales = np.zeros(len(items) * width + 1, np.int32), np.empty(len(items), np.float32)
    for at, item in enumerate(items):
        scales[at] = 1 / _length(terms[item], term_weights)
        for place, term in enumerate(terms[item]):
            if 0 <= term < len(term_weights):
                following[at * width + place + 1], slot_of[term] = slot_of[term], at * width + place + 1
    overlaps, touched = np.zeros(len(items), np.float32), np.empty(len(items), np.int32)
    for other in others:
        count = 0
        for term in terms[other]:
            if term < 0:
                break
            entry = slot_of[term] if term < len(term_weights) else 0
            while entry:
                at = (entry - 1) // width
                if not overlaps[at]:
                    touched[count] = at
                    count += 1
                overlaps[at] += term_weights[term] ** 2 + TINY
                entry = following[entry]
        scale = 1 / _length(terms[other], term_weights) if count else 0
        for at in touched[:count]:
            if items[at] != other:
                closest[at] = max(closest[at], overlaps[at] * scales[at] * scale)
            overlaps[at] = 0
    for item in items:
        for term in terms[item]:
            if 0 <= term < len(term_weights):
                slot_of[term] = 0
    return closest


@kernel
def cosine(one: Codes, other: Codes, term_weights: Floats) -> float:
    """Of two items' rows of terms."""
    overlap = 0.0
    for term in one:
        if 0 <= term < len(term_weights) and term in other:
            overlap += term_weights[term] ** 2
    return float(overlap / (_length(one, term_weights) * _length(other, term_weights))) if overlap else 0.0


@kernel
def _length(terms: Codes, term_weights: Floats) -> np.float32:
    square = TINY
    for term in terms:
        if 0 <= term < len(term_weights):
            square += term_weights[term] ** 2
    return np.float32(np.sqrt(square))


@kernel
def _known(term: int, term_count: int) -> tuple[np.uint32, np.float32]:
    """A place to read, and 1 or 0 for whether it counts. A branch here would mostly be mispredicted."""
    is_known = np.uint32(term) < term_count
    return np.uint32(term * is_known), np.float32(is_known)


@kernel
def count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - np.uint64(1)  # type: ignore[assignment]
        count += 1
    return count


@kernel
def genre_cosine(one: int, other: int) -> float:
    """Of two items' genre bits."""
    shared = count_bits(one & other)
    return shared / np.sqrt(count_bits(one) * count_bits(other)) if shared else 0.0
