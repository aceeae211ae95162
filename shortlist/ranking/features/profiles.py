"""The numbers and categories of the item table and of the user table, as they are."""

from collections.abc import Sequence

from shortlist.arrays import Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route


class ProfileFeatures(DeclaredGroup):
    name = "profiles"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = NamedRows()
        self._item_values = self.features.add_block(
            (f"item.{column}", f"The candidate's `{column}` in the item table.")
            for column in schema.items.ranked_values
        )
        self._user_values = self.features.add_block(
            (f"user.{column}", f"The user's `{column}` in the user table.") for column in schema.users.value_names
        )

    def categorical(self) -> list[str]:
        items, users = self.schema.items, self.schema.users
        return [
            *(f"item.{name}" for name in items.categories if name not in items.filter_only),
            *(f"user.{name}" for name in users.categories),
        ]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        out[self._item_values] = query.catalogue.values.take(candidates.items, axis=0).T[
            : len(self.schema.items.ranked_values)
        ]
        out[self._user_values] = query.user.values[:, None]
