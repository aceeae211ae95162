"""The fields of the user's custom views and of the request's context, and the request's hour and weekday."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.arrays import DAY, HOUR, Array, Codes, Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.fields import Field
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route

THURSDAY = 3  # the first day of 1970
RELATIVE = {
    "share_below": "The share of the request's values of `{}` that lie below the candidate's.",
    "z": "The candidate's `{}` as a z-score among the request's values.",
    "over_median": "The candidate's `{}` over the median of the request's values.",
}


class FieldFeatures(DeclaredGroup):
    name = "fields"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features, self._categorical = NamedRows(), list[str]()
        self._item_views: dict[str, slice] = {}
        for view in schema.item_views:
            blocks = [self._add(field, view.ref(field)) for field in view.fields]
            self._item_views[view.name] = slice(blocks[0].start, blocks[-1].stop)
        of_users = [(view.ref(field), field) for view in schema.user_views for field in view.fields]
        self._of_user = [(ref, field, self._add(field, ref), self._add_match(field, ref)) for ref, field in of_users]
        self._of_context = [
            (field, self._add(field, f"context.{field.name}"), self._add_match(field, f"context.{field.name}"))
            for field in schema.context
        ]
        self._relative = {
            field.name: self.features.add_block(
                (f"context.{field.name}.{name}", meaning.format(field.name)) for name, meaning in RELATIVE.items()
            )
            for field in schema.context
            if field.per_item and field.kind == "number"
        }
        if schema.has_request_times:
            self._hour = self.features.add("time.hour", "The request's hour of the day, in UTC.")
            self._weekday = self.features.add(
                "time.weekday", "The request's day of the week in UTC, from 0 for Monday."
            )
        self._terms_by_word = defaultdict(list)
        for (_, value), term in schema.items.term_codes.items():
            if isinstance(value, str):
                self._terms_by_word[value.casefold()].append(term)

    def categorical(self) -> list[str]:
        return self._categorical

    def additive(self) -> list[str]:
        return [f"context.{name}.z" for name in self._relative]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        items = candidates.items
        for name, rows in self._item_views.items():
            stored = query.catalogue.views[name]
            out[rows] = stored.encoded.take(stored.places(items, query.real_time), axis=0).T
        for ref, field, rows, match in self._of_user:
            self._fill_shared(query, items, field, query.user.features.get(ref), rows, match, out)
        for field, rows, match in self._of_context:
            if field.per_item:
                self._fill_own(query, candidates, field, rows, out)
            else:  # as the caller spelled it, since it may be an item's id
                self._fill_shared(query, items, field, query.request.context.get(field.name), rows, match, out)
        if self.schema.has_request_times:
            out[self._hour] = query.real_time % DAY // HOUR
            out[self._weekday] = (query.real_time // DAY + THURSDAY) % 7

    def _add(self, field: Field, label: str) -> slice:
        self._categorical += [label] if field.kind == "category" else []
        return self.features.add_block(field.rows(label))

    def _add_match(self, field: Field, label: str) -> int | None:
        """Trees find it hard to see that a user's favourite brand is the candidate's, so that gets a row."""
        if field.kind not in ("category", "words") or field.per_item:
            return None
        meaning = f"How many values of `{label}` are the candidate's id, or one of its categories or tags."
        return self.features.add(f"{label}.matches", meaning)

    def _fill_own(self, query: Query, candidates: Candidates, field: Field, rows: slice, out: Floats) -> None:
        """A value that the request gives for each item."""
        cells = query.context.get(field.name) or {}
        ids = (candidates.ids or map(query.catalogue.ids.__getitem__, candidates.items.tolist())) if cells else [""]
        column = field.column(list(map(cells.get, ids)))
        out[rows] = field.encode(column).T
        if field.name in self._relative:
            out[self._relative[field.name]] = _relative(column, field.column(list(cells.values())))

    def _fill_shared(
        self, query: Query, items: Codes, field: Field, cell: Any, rows: slice, match: int | None, out: Floats
    ) -> None:
        """A value that is the same for all candidates."""
        column = field.column([cell])
        out[rows] = field.encode(column).T
        if match is not None and column[0]:
            self._count_matches(query, items, [column[0]] if field.kind == "category" else column[0], out[match])

    def _count_matches(self, query: Query, items: Codes, words: Sequence[str], out: Floats) -> None:
        catalogue, folded = query.catalogue, {word.casefold() for word in words}
        if codes := [catalogue.codes[word] for word in words if word in catalogue.codes]:
            out += np.isin(items, codes)
        if terms := [term for word in folded for term in self._terms_by_word.get(word, ())]:
            named = np.zeros(len(catalogue.term_codes) + 1, bool)  # the padding, -1, reads the spare last place
            named[terms] = True
            out += named[catalogue.terms[items]].sum(axis=1)
        for view in self.schema.item_views:
            for field in view.fields:
                if field.kind == "category":
                    values = query.item_feature(view.ref(field), items)
                    out += [bool(value) and value.casefold() in folded for value in values]


def _relative(values: Floats, others: Floats) -> Array:
    """The rows of `RELATIVE`. A price is high or low only beside the rest of its list."""
    others = np.sort(others[~np.isnan(others)]).astype(np.float64)
    if not len(others):
        return np.full((len(RELATIVE), 1), np.nan)
    below = np.where(np.isnan(values), np.nan, np.searchsorted(others, values) / len(others))
    return np.array(
        [below, (values - others.mean()) / (others.std() or np.nan), values / (others[len(others) // 2] or np.nan)]
    )
