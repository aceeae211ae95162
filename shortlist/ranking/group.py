"""What a group of the ranker's features is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from shortlist.arrays import Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.query import Query
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route


class FeatureGroup(ABC):
    """Some rows of the ranker's matrix, computed from what Feast returned. Training and serving both call `fill`.

    `shortlist.testing.FeatureGroupContract` checks a subclass against what is promised here.

    Args:
        schema: The attributes of the item table and of the user table. Either may have none.
        routes: The fitted routes, in the order of `Candidates.ranks`.

    Attributes:
        name: What `ranker.features` calls a built-in group.
    """

    name: ClassVar[str]

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        self.schema = schema
        self.routes = routes

    @abstractmethod
    def names(self) -> list[str]:
        """A distinct name for each row that `fill` writes. A group without any is never asked to fill."""

    def meanings(self) -> Mapping[str, str]:
        """One plain sentence on what a feature holds, by its name. It may be left out for any."""
        return {}

    def categorical(self) -> list[str]:
        """The names whose values are category codes: whole numbers from 0, or NaN."""
        return []

    def additive(self) -> list[str]:
        """The names that move a click's log-odds in proportion. The reranker weighs those directly, before any tree."""
        return []

    @abstractmethod
    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        """Computes the features of one request.

        Args:
            query: The request. Nothing in it may be changed but `memo`.
            candidates: The items to describe. A column may depend on the first `candidates.recalled` of them, but on
                none of the later ones, which the caller added.
            out: Zeros to write to: a row for each of `names`, and a column a candidate. NaN is a missing value.
        """


class DeclaredGroup(FeatureGroup):
    """A group that takes its names and their meanings from `features`, which a subclass or its constructor sets."""

    features: NamedRows

    def names(self) -> list[str]:
        return list(self.features.names)

    def meanings(self) -> Mapping[str, str]:
        return self.features.meanings
