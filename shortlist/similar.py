"""Items like a given one: those that the same people have, and those with the same attributes."""

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes
from shortlist.catalogue import LOG_POPULARITY
from shortlist.likeness import match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.recall.itemcf import ItemCF
from shortlist.recall.route import Route, best

ATTRIBUTE_SHARE = 0.25
POOL = 100
LAST_STEP = ItemCF.signals.index("decay_0")


def similar_items(query: Query, itemcf: Route | None, count: int) -> tuple[Codes, Array]:
    """`query` is that of a visitor who has touched the one item. Scores lie between 0 and 1.

    `itemcf` is the fitted route of that name. Without it, the attributes alone decide.
    """
    catalogue, (item,) = query.catalogue, query.recent.items
    query.allowed[item] = False
    pool = itemcf.nominate(query, max(count, POOL)) if itemcf else NO_ITEMS
    if len(pool) < count:  # a new or rare item has too few neighbours, so the attributes of all must decide
        pool = np.flatnonzero(query.allowed).astype(np.int32)

    by_users = np.zeros((len(ItemCF.signals), len(pool)), np.float32)
    if itemcf:
        itemcf.describe(query, pool, by_users)
    by_attributes, evenly = np.empty(len(pool), np.float32), np.ones(catalogue.term_count, np.float32)
    taste = taste_in_terms(catalogue.terms, evenly, query.recent.items, query.recent.weights)
    match_taste(catalogue.terms, evenly, taste, pool, by_attributes)
    closeness = by_users[LAST_STEP] / max(by_users[LAST_STEP].max(initial=0), 1e-9)
    popularity = np.tanh(catalogue.stats[pool, LOG_POPULARITY] / 10)  # settles ties
    scores = 0.99 * ((1 - ATTRIBUTE_SHARE) * closeness + ATTRIBUTE_SHARE * by_attributes) + 0.005 * popularity
    places = best(np.arange(len(pool), dtype=np.int32), scores.astype(np.float32), count)
    return pool[places], scores[places].astype(np.float64)
