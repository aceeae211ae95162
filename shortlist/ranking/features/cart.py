"""Each candidate beside the request's cart. Only the model for carts has this group."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Codes, Floats, NamedRows, Times
from shortlist.attributes import Schema
from shortlist.catalogue import LOG_POPULARITY
from shortlist.kernels import kernel
from shortlist.likeness import closest_cosines, match_taste, taste_in_terms
from shortlist.query import VISIT_GAP, Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route, slots

PRIOR_OVERLAP = 0.3

FEATURES = NamedRows("cart.")
SIZE = FEATURES.add("size", "How many items the cart has.")
HAD = FEATURES.add("share_had", "The share of the cart's items that the user has had before.")
OWN_BASKETS = FEATURES.add("own_baskets", "How often the user has had the candidate together with the cart's items.")
POPULARITY = FEATURES.add("popularity", "The candidate's log popularity minus the mean of the cart's.")
CLOSEST_WORDS = FEATURES.add("closest_words", "How like the closest item of the cart the candidate is in its words.")
WORDS = FEATURES.add("words", "How like the cart's items the candidate is in its words.")
TERMS = FEATURES.add("attributes", "How like the cart's items the candidate is in its attributes.")


class CartFeatures(DeclaredGroup):
    name = "cart"
    features = FEATURES

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self._evenly = np.ones(len(schema.items.term_codes), np.float32)
        self._evenly.flags.writeable = False  # like a route's mapped arrays, so that both share one compilation

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue, cart, items, weights = query.catalogue, query.cart, candidates.items, self.schema.items.word_weights
        if not (size := len(cart.items)):
            return
        out[SIZE], out[HAD] = size, (cart.items[:, None] == query.user.history.items).any(axis=1).sum() / size
        _own_baskets(*query.user.history[:2], cart.items, items, out[OWN_BASKETS], slots(len(query.allowed)))
        out[POPULARITY] = (
            catalogue.stats[items, LOG_POPULARITY] - catalogue.stats[cart.items, LOG_POPULARITY].sum() / size
        )
        out[CLOSEST_WORDS] = closest_cosines(catalogue.words, weights, cart.items, items, slots(len(weights)))
        for row, terms, term_weights in ((WORDS, catalogue.words, weights), (TERMS, catalogue.terms, self._evenly)):
            match_taste(
                terms, term_weights, taste_in_terms(terms, term_weights, cart.items, cart.weights), items, out[row]
            )


@kernel
def _own_baskets(had: Codes, times: Times, cart: Codes, items: Codes, out: Floats, slot_of: Codes) -> None:
    """Each of the user's visits counts by the share of the cart that it held."""
    for at, item in enumerate(items):
        slot_of[item] = at + 1
    slot_of[cart] = -1
    start, overlap, total = 0, 0.0, PRIOR_OVERLAP
    for end in range(1, len(had) + 1):
        overlap += (slot_of[had[end - 1]] < 0) / len(cart)
        if end == len(had) or times[end] - times[end - 1] > VISIT_GAP:
            for item in had[start : end if overlap else start]:
                if slot_of[item] > 0:
                    out[slot_of[item] - 1] += overlap
            start, overlap, total = end, 0.0, total + overlap
    out /= np.float32(total)
    slot_of[items] = 0
    slot_of[cart] = 0
