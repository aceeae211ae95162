"""Variety rules: how the ranked list is spread over genres, and kept from filling with near-copies."""

from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.catalogue import Catalogue
from shortlist.config.operations import RulesConfig
from shortlist.errors import InputError
from shortlist.kernels import kernel
from shortlist.likeness import cosine, genre_cosine
from shortlist.rules.controls import Caps

STRETCH, NEAR_COPY = 10, 0.3  # the latter is a cosine between two items' words
NO_CAPS = np.empty((1, 0), np.int32), np.empty(0, np.int64)


class Variety(NamedTuple):
    """Maximal marginal relevance over genres, and a cap on consecutive items that share one. Zeros turn them off.

    After Carbonell and Goldstein, "The Use of MMR, Diversity-Based Reranking", 1998. Here the penalty is a factor.
    """

    strength: float = 0.0
    max_run: int = 0
    near_copies: int = 0  # the most in any `STRETCH` consecutive items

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
        return cls(strength, auto.max_run if rules.max_genre_run == "auto" else rules.max_genre_run, rules.near_copies)

    def arrange(self, catalogue: Catalogue, items: Codes, scores: Array, count: int, caps: Caps | None = None) -> Array:
        """The places of the best `count` items, in their final order. They use up `caps`, which can leave it short."""
        order = np.argsort(-scores, kind="stable")
        values, room = (caps.values, caps.room) if caps else NO_CAPS
        content = catalogue.genres, catalogue.words, catalogue.attributes.word_weights
        rules = float(self.strength), self.max_run, self.near_copies
        places: Array = order[
            _arrange(items[order], scores[order], min(count, len(items)), *content, *rules, values, room)
        ]
        return places


@kernel
def _arrange(
    items: Codes,
    scores: Array,
    count: int,
    genres: Array,
    words: Codes,
    word_weights: Floats,
    strength: float,
    max_run: int,
    near_copies: int,
    capped: Codes,
    room: Array,
) -> Array:
    """`items` are sorted by score. A long run or a near-copy comes only where nothing else is left."""
    places, chosen = np.empty(count, np.int64), np.empty(count, np.int32)
    is_out, likeness, compared = np.zeros(len(items), np.bool_), np.zeros(len(items)), np.zeros(len(items), np.int64)
    for position in range(count):
        run = np.uint64(0)  # the genres that all of the last `max_run` items share
        if 0 < max_run <= position:
            run = genres[chosen[position - 1]]
            for back in range(2, max_run + 1):
                run &= genres[chosen[position - back]]
        choice, value, is_varied = -1, -1.0, False
        for place, item in enumerate(items):
            if is_varied and scores[place] <= value:
                break  # a penalty only lowers a score, so nothing further down can win
            for code in capped[item if len(capped) > 1 else 0]:
                is_out[place] |= room[code] <= 0
            if is_out[place]:
                continue
            for earlier in range(compared[place], position):
                likeness[place] = max(likeness[place], genre_cosine(genres[item], genres[chosen[earlier]]))
            compared[place] = position
            penalised, varies = scores[place] * (1 - strength * likeness[place]), genres[item] & run == 0
            if varies and 0 < near_copies <= position and (penalised > value or not is_varied):
                copies = 0
                for other in chosen[max(position - STRETCH + 1, 0) : position]:
                    copies += cosine(words[item], words[other], word_weights) >= NEAR_COPY
                varies = copies < near_copies
            if (varies and not is_varied) or (varies == is_varied and penalised > value):
                choice, value, is_varied = place, penalised, varies
        if choice < 0:
            return places[:position]
        places[position], chosen[position], is_out[choice] = choice, items[choice], True
        for code in capped[items[choice] if len(capped) > 1 else 0]:
            room[code] -= 1
    return places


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
