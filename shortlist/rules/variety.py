"""Variety rules: how the ranked list is spread over genres."""

from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes
from shortlist.config.operations import RulesConfig
from shortlist.errors import InputError
from shortlist.kernels import kernel
from shortlist.likeness import genre_cosine


class Variety(NamedTuple):
    """Maximal marginal relevance over genres, and a cap on consecutive items that share one. Zeros turn them off.

    After Carbonell and Goldstein, "The Use of MMR, Diversity-Based Reranking", 1998. Here the penalty is a factor.
    """

    strength: float = 0.0
    max_run: int = 0

    @classmethod
    def of(cls, rules: RulesConfig, auto: "Variety", has_genres: bool) -> "Variety":
        """What `rules` ask for. `auto` is what training chose, and holds where they leave the choice open."""
        for name in ("variety", "max_genre_run"):
            if not has_genres and getattr(rules, name) not in ("auto", 0):
                raise InputError(
                    f"`rules.{name}` cannot act, since the items have no genres. Name their column as `items.genres` "
                    "and train, or remove the rule from shortlist.toml."
                )
        strength = auto.strength if rules.variety == "auto" else rules.variety
        return cls(strength, auto.max_run if rules.max_genre_run == "auto" else rules.max_genre_run)

    def arrange(self, scores: Array, genres: Array, count: int) -> tuple[Array, Array]:
        """The places of the first `count` items of a list sorted by score, and scores that fall in that new order.

        `genres` has the genre bits of each item of the list.
        """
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
            penalised, breaks = scores[place] * (1 - strength * likeness[place]), genres[place] & run == 0
            if (breaks and not breaks_run) or (breaks == breaks_run and penalised > value):
                choice, value, breaks_run = place, penalised, breaks
        places[position], taken[choice] = choice, True
        final[position] = min(value, final[position - 1]) if position else value
    return places, final


@kernel
def intra_list_diversity(items: Codes, genres: Array) -> float:
    """One minus the mean genre cosine between the items of a list. `genres` is the catalogue's.

    After the intra-list similarity of Ziegler and others, "Improving Recommendation Lists Through Topic
    Diversification", 2005.
    """
    total = pairs = 0.0
    for first in range(len(items)):
        for second in range(first):
            total += genre_cosine(genres[items[first]], genres[items[second]])
            pairs += 1
    return 1 - total / pairs if pairs else 0.0
