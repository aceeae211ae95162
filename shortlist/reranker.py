"""The reranker: trees for candidates that recall did not choose, as a caller's are.

Where a log has impressions it learns from those, and tells the chance of a click. Its matrix is then made without
recall, so no item's chance depends on a request's candidates. Otherwise it learns from the items that users took,
against random ones, on the ranker's own matrix.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.model import Model
from shortlist.query import Query
from shortlist.ranking.features.impressions import ImpressionFeatures
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.trees import logit, sigmoid
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route


class Reranker:
    def __init__(self, model: Model, routes: Sequence[Route]) -> None:
        # The ranker is kept from what was shown, or it would learn to show the same again.
        self.assemble = Assembler([*model.config.ranker.features, ImpressionFeatures], model.schema, routes)
        self._route_count = len(routes)
        self.trees = model.reranker.bind(self.assemble.names) if model.reranker else None
        self.weights = np.array([model.decisions.weights.get(name, 0) for name in self.assemble.names])
        self._added = np.flatnonzero(self.weights)
        self.calibration = model.decisions.calibration

    def matrix(self, query: Query, items: Codes, ids: Sequence[str] | None = None) -> Floats:
        """Without recall. `ids` are the caller's, of which some may be unknown."""
        return self.assemble([query], [Candidates.given(items, self._route_count, ids)])[0]

    def log_odds(self, query: Query, items: Codes, ids: Sequence[str] | None = None) -> Array:
        return self.log_odds_of(self.matrix(query, items, ids))

    def log_odds_of(self, matrix: Floats) -> Array:
        assert self.trees
        # Row by row, so that an item's sum does not depend on how many others there are.
        addends = self.weights[self._added, None] * matrix[self._added]
        added = np.nancumsum(addends, axis=0)[-1] if len(addends) else 0
        return np.asarray(self.trees.log_odds(matrix) + added)

    def probabilities(self, log_odds: Array) -> Array:
        """Of a click, for an item that is shown at an average position."""
        assert self.calibration
        return sigmoid(self.calibration[0] * log_odds + self.calibration[1])


def blend(scores: Array, log_odds: Array, share: float) -> Array:
    """The ranker's scores, with a `share` of their log-odds given over to the reranker's."""
    return sigmoid((1 - share) * logit(scores) + share * log_odds)


def place_among(log_odds: Array, known_log_odds: Array, known_scores: Array) -> Array:
    """Scores for items that only the reranker can judge, from some that the ranker has scored too.

    An item that the reranker would put third among those gets the third best of their scores.
    """
    if not len(known_scores):
        return sigmoid(log_odds)
    known_log_odds = np.sort(known_log_odds)
    beyond = log_odds - log_odds.clip(known_log_odds[0], known_log_odds[-1])
    return sigmoid(np.interp(log_odds, known_log_odds, np.sort(logit(known_scores))) + beyond)
