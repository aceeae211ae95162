"""What the recall routes think of each candidate."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.kernels import summing_kernel
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route

RELATIVE = "compared with the other candidates"  # as a z-score


class RouteFeatures(DeclaredGroup):
    name = "routes"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = features = NamedRows()
        self._signals_by_route = [(route, features.add_block(_signals_of(route))) for route in routes if route.signals]
        self._signals = slice(len(features.names))
        self._z_scores = features.add_block(
            (f"{signal}_z", f"{features.meanings.get(signal, f'`{signal}`').removesuffix('.')}, {RELATIVE}.")
            for signal in features.names[self._signals]
        )
        self._ranks = features.add_block((f"{route.name}.rank", _meaning_of_rank(route)) for route in routes)
        self._fusion_score = features.add(
            "fusion.score", "How strongly all the recall routes together back the candidate."
        )
        self._fusion_rank = features.add(
            "fusion.rank", "The candidate's place once the lists of all the recall routes are merged."
        )

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        for route, signals in self._signals_by_route:
            route.describe(query, candidates.items, out[signals])
        _standardise(out[self._signals], candidates.recalled, out[self._z_scores])
        out[self._ranks] = candidates.ranks
        out[self._fusion_score] = candidates.fused
        out[self._fusion_rank] = np.minimum(np.arange(len(candidates.items)), candidates.recalled)


def _meaning_of_rank(route: Route) -> str:
    finds = f" ({text[0].lower()}{text[1:]})" if (text := getattr(route, "description", "")) else ""
    return f"The candidate's place in the list of the route `{route.name}`{finds}."


def _signals_of(route: Route) -> list[tuple[str, str]]:
    return [(f"{route.name}.{signal}", route.meanings.get(signal, "")) for signal in route.signals]


@summing_kernel
def _standardise(rows: Floats, reference: int, out: Floats) -> None:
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
