"""What a group of the ranker's features is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shortlist.arrays import Floats
from shortlist.attributes import Schema
from shortlist.kernels import summing_kernel
from shortlist.query import Query
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route


class FeatureGroup(ABC):
    """Some rows of the ranker's matrix, computed from what Feast returned. Training and serving both call `fill`."""

    name: ClassVar[str]

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        self.schema = schema
        self.routes = routes

    @abstractmethod
    def names(self) -> list[str]:
        """One for each row that `fill` writes."""

    def categorical(self) -> list[str]:
        """The names whose values are category codes."""
        return []

    @abstractmethod
    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        """Writes to the zeroed `out`: a row a feature, a column a candidate. NaN is a missing value."""


@summing_kernel
def standardise(rows: Floats, reference: int, out: Floats) -> None:
    """Z-scores within the request, against its first `reference` columns. Unlike raw scores, they survive a refit."""
    for at in range(len(rows)):
        row, result = rows[at], out[at]
        total = square = np.float32(0)
        for column in range(reference):
            total += row[column]
        mean = total / np.float32(max(reference, 1))
        for column in range(reference):
            square += (row[column] - mean) * (row[column] - mean)
        spread = np.sqrt(square / np.float32(max(reference, 1)))
        if spread > 1e-5 * abs(mean):  # or else it is only rounding
            for column in range(len(row)):
                result[column] = (row[column] - mean) / spread
