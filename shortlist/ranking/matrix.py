"""The one function from Feast's arrays and the candidates to the ranker's matrix."""

from collections.abc import Sequence
from pkgutil import resolve_name

import numpy as np

from shortlist.arrays import Floats
from shortlist.attributes import Schema
from shortlist.plugins import find_class
from shortlist.query import Query
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route

# A new group takes one file in `features/`, and one line here.
_BUILT_IN = (
    "routes:RouteFeatures",
    "trend:TrendFeatures",
    "affinity:AffinityFeatures",
    "content:ContentFeatures",
    "contrast:ContrastFeatures",
    "activity:ActivityFeatures",
    "profiles:ProfileFeatures",
    "fields:FieldFeatures",
    "cart:CartFeatures",
    "classic:ClassicFeatures",
)
GROUPS: dict[str, type[FeatureGroup]] = {
    group.name: group for group in (resolve_name(f"shortlist.ranking.features.{entry}") for entry in _BUILT_IN)
}


def group_class(name: str) -> type[FeatureGroup]:
    """`name` is that of a built-in group, or `module:Class`."""
    found: type[FeatureGroup] = find_class(name, GROUPS, FeatureGroup, "ranker.features")
    return found


class Assembler:
    """Stacks the rows of some feature groups into one matrix.

    Args:
        groups: The groups from top to bottom, as `ranker.features` names them, or as classes.
        schema: The attributes of the item table and of the user table.
        routes: The fitted routes, in the order of `Candidates.ranks`.

    Attributes:
        names: The feature in each row.
        categorical: The names whose values are category codes.
        additive: Those that the reranker weighs directly.
        meanings: One sentence for each name, except where a plug-in gives none.
    """

    def __init__(self, groups: Sequence[str | type[FeatureGroup]], schema: Schema, routes: Sequence[Route]) -> None:
        self.names: list[str] = []
        self.categorical: list[str] = []
        self.additive: list[str] = []
        self.meanings: dict[str, str] = {}
        self._groups: list[tuple[FeatureGroup, slice]] = []
        for name in groups:
            group = (group_class(name) if isinstance(name, str) else name)(schema, routes)
            if names := group.names():
                self._groups.append((group, slice(len(self.names), len(self.names) + len(names))))
                self.names += names
                self.categorical += group.categorical()
                self.additive += group.additive()
                self.meanings.update(group.meanings())

    def __call__(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[Floats]:
        """Each request's matrix: a row a feature and a column a candidate, which the tree scorer reads fastest."""
        matrices = [np.zeros((len(self.names), len(some.items)), np.float32) for some in candidates]
        for group, rows in self._groups:
            for query, some, matrix in zip(queries, candidates, matrices, strict=True):
                group.fill(query, some, matrix[rows])
        return matrices
