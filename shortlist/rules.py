"""Rules: which items a request may be given, and how the ranked list is made more varied."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from shortlist.arrays import Array, Codes, Mask
from shortlist.catalogue import Catalogue
from shortlist.config import suggestion
from shortlist.config.operations import RulesConfig
from shortlist.errors import InputError
from shortlist.kernels import kernel
from shortlist.likeness import genre_cosine


class Condition(BaseModel):
    """What one attribute of an item must satisfy. The bounds are for numbers, the rest for categories and tags."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    any_of: tuple[str, ...] | None = None
    all_of: tuple[str, ...] = ()
    none_of: tuple[str, ...] = ()
    at_least: float | None = None
    at_most: float | None = None


def passing(catalogue: Catalogue, filters: Mapping[str, Condition]) -> Mask:
    """The items that meet every condition."""
    attributes, mask = catalogue.attributes, np.ones(catalogue.size, bool)
    for column, condition in filters.items():
        if column not in attributes.columns:
            hint = suggestion(column, attributes.columns) if attributes.columns else "The items have no attributes."
            raise InputError(f"Cannot filter on {column!r}: items have no such attribute. {hint}")
        has_values = condition.any_of is not None or condition.all_of or condition.none_of
        has_bounds = condition.at_least is not None or condition.at_most is not None
        if column in attributes.numbers:
            if has_values:
                raise InputError(f"{column!r} is a number: filter it with at_least and at_most.")
            mask &= _within(catalogue.values[:, attributes.value_names.index(column)], condition)
            continue
        if has_bounds:
            raise InputError(f"{column!r} is not a number: filter it with any_of, all_of and none_of.")
        if condition.any_of is not None:
            mask &= _matches(catalogue, column, condition.any_of) > 0
        if condition.all_of:
            mask &= _matches(catalogue, column, condition.all_of) == len(set(condition.all_of))
        if condition.none_of:
            mask &= _matches(catalogue, column, condition.none_of) == 0
    return mask


def _within(numbers: Array, condition: Condition) -> Mask:
    with np.errstate(over="ignore"):  # the bounds are rounded as the attribute was
        low = np.True_ if condition.at_least is None else numbers >= np.float32(condition.at_least)
        high = np.True_ if condition.at_most is None else numbers <= np.float32(condition.at_most)
    return np.broadcast_to(low & high, numbers.shape)


def _matches(catalogue: Catalogue, column: str, values: tuple[str, ...]) -> Array:
    """How many of the values each item has."""
    named = np.zeros(len(catalogue.term_codes) + 1, bool)  # the padding, -1, reads the spare last place
    named[[catalogue.term_codes[column, value] for value in values if (column, value) in catalogue.term_codes]] = True
    counts: Array = named[catalogue.terms].sum(axis=1)
    return counts


class Variety(NamedTuple):
    """Maximal marginal relevance over genres, and a cap on consecutive items that share one. Zeros turn them off."""

    strength: float = 0.0
    max_run: int = 0

    @classmethod
    def of(cls, rules: RulesConfig, auto: "Variety") -> "Variety":
        strength = auto.strength if rules.variety == "auto" else rules.variety
        return cls(strength, auto.max_run if rules.max_genre_run == "auto" else rules.max_genre_run)

    def arrange(self, scores: Array, genres: Array, count: int) -> tuple[Array, Array]:
        """The places of the first `count` items of a list sorted by score, and scores that fall in that new order."""
        return _arrange(scores, genres, min(count, len(scores)), float(self.strength), self.max_run)


@kernel
def _arrange(scores: Array, genres: Array, count: int, strength: float, max_run: int) -> tuple[Array, Array]:
    places, final = np.empty(count, np.int64), np.empty(count)
    taken, likeness, compared = np.zeros(len(scores), np.bool_), np.zeros(len(scores)), np.zeros(len(scores), np.int64)
    for position in range(count):
        run = np.uint64(0)  # the genres that all of the last `max_run` items share
        if 0 < max_run <= position:
            run = genres[places[position - 1]]
            for back in range(2, max_run + 1):
                run &= genres[places[position - back]]
        choice, value, breaks_run = -1, -1.0, False
        for place in range(len(scores)):
            if breaks_run and scores[place] <= value:
                break  # a penalty only lowers a score, so nothing further down can win
            if taken[place]:
                continue
            for earlier in range(compared[place], position):
                likeness[place] = max(likeness[place], genre_cosine(genres[place], genres[places[earlier]]))
            compared[place] = position
            own, breaks = scores[place] * (1 - strength * likeness[place]), genres[place] & run == 0
            if (breaks and not breaks_run) or (breaks == breaks_run and own > value):
                choice, value, breaks_run = place, own, breaks
        places[position], taken[choice] = choice, True
        final[position] = min(value, final[position - 1]) if position else value
    return places, final


@kernel
def intra_list_diversity(items: Codes, genres: Array) -> float:
    """One minus the mean genre cosine between the items of a list."""
    total = pairs = 0.0
    for first in range(len(items)):
        for second in range(first):
            total += genre_cosine(genres[items[first]], genres[items[second]])
            pairs += 1
    return 1 - total / pairs if pairs else 0.0
