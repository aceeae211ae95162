"""How much each candidate reads like the best that recall found.

Those come from what like users took, so this carries their taste over to an item that nobody has taken yet. In search
it is called pseudo-relevance feedback: Rocchio, "Relevance Feedback in Information Retrieval", 1971.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.likeness import match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route

LEADERS = 100
STRENGTHS = (1 / (10 + np.arange(LEADERS))).astype(np.float32)

FEATURES = NamedRows("content.")
WORDS = FEATURES.add("words_of_recalled", f"How like the first {LEADERS} candidates this one is in its words.")


class ContentFeatures(DeclaredGroup):
    name = "content"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = FEATURES if schema.items.words else NamedRows()

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        words, weights, count = query.catalogue.words, self.schema.items.word_weights, min(candidates.recalled, LEADERS)
        taste = taste_in_terms(words, weights, candidates.items[:count], STRENGTHS[:count])
        match_taste(words, weights, taste, candidates.items, out[WORDS])
