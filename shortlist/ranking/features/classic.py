"""The textbook's features: profiles, counts, and genre preference crossed with genre flags. Unknowns are zeros."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.catalogue import EVENT_COUNT, LOG_POPULARITY, MEAN_RATING
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route


class ClassicFeatures(DeclaredGroup):
    name = "classic"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = NamedRows()
        add, add_block, genres = self.features.add, self.features.add_block, schema.items.genres
        self._user_numbers = add_block(
            (f"user.{column}", f"The user's `{column}` in the user table.") for column in schema.users.numbers
        )
        self._user_categories = add_block(
            (f"user.{column}", f"The user's `{column}` in the user table, as a code from 1.")
            for column in schema.users.categories
        )
        self._user_events = add("user_stats.event_count", "How many events the user has.")
        self._user_rating = add("user_stats.mean_rating", "The mean of the user's ratings.")
        self._item_events = add("item_stats.event_count", "The candidate's positives at the last fit.")
        self._item_rating = add("item_stats.mean_rating", "The candidate's mean rating at the last fit.")
        self._item_popularity = add("item_stats.log_popularity", "The log of one more than the candidate's positives.")
        self._flags = add_block((f"genre.{genre}", f"1 if the candidate has the genre `{genre}`.") for genre in genres)
        self._preferences = add_block(
            (f"preference.{genre}", f"The share of the user's positives with the genre `{genre}`.") for genre in genres
        )
        self._matches = add_block(
            (f"match.{genre}", f"The user's preference for `{genre}`, if the candidate has it.") for genre in genres
        )
        self._match_sum = add("match_sum", "The sum of the user's preferences for the candidate's genres.")

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        user, catalogue, items = query.user, query.catalogue, candidates.items
        number_count = len(self.schema.users.numbers)
        out[self._user_numbers] = user.values[:number_count, None]
        out[self._user_categories] = user.values[number_count:, None] + 1  # zero is left for an unknown category
        out[self._user_events] = user.event_count
        out[self._user_rating] = user.mean_rating
        stats = catalogue.stats[items]
        out[self._item_events] = stats[:, EVENT_COUNT]
        out[self._item_rating] = stats[:, MEAN_RATING]
        out[self._item_popularity] = stats[:, LOG_POPULARITY]
        flags = (catalogue.genres[items] >> np.arange(len(user.genre_shares), dtype=np.uint64)[:, None]) & np.uint64(1)
        matches = user.genre_shares[:, None] * flags
        out[self._flags] = flags
        out[self._preferences] = user.genre_shares[:, None]
        out[self._matches] = matches
        out[self._match_sum] = matches.sum(axis=0)
        out[np.isnan(out)] = 0
