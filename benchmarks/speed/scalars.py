"""The log's attributes as one number a column, which is how the baseline and RecTools take them."""

import pandas as pd

from benchmarks.speed.bench import Bench
from shortlist.columns import ITEM, USER

GENRE = "genre_"
MOST_GENRES = 20  # each is a value to look up for every candidate, so nobody would take them all


def item_attributes(bench: Bench) -> pd.DataFrame:
    """With a flag for each of the commonest genres."""
    attributes, table = bench.release.schema.items, _attributes(bench, "items", ITEM)
    if attributes.multi_valued:
        genres = bench.table("items").set_index(ITEM)[next(iter(attributes.multi_valued))].explode()
        for at, genre in enumerate(attributes.genres[:MOST_GENRES]):
            table[f"{GENRE}{at}"] = table.index.isin(genres.index[genres == genre]).astype(float)
    return table


def user_attributes(bench: Bench) -> pd.DataFrame:
    return _attributes(bench, "users", USER)


def _attributes(bench: Bench, name: str, key: str) -> pd.DataFrame:
    """A row for each id in the log. Categories become codes."""
    attributes = getattr(bench.release.schema, name)
    table = pd.DataFrame(index=pd.Index(bench.events[key].unique(), name=key))
    if attributes.value_names:
        profile = bench.table(name).set_index(key)
        for at, column in enumerate(attributes.value_names):
            codes = {value: code for code, value in enumerate(attributes.categories.get(column, []))}
            table[f"{name}_attribute_{at}"] = (profile[column].map(codes) if codes else profile[column]).astype(float)
    return table
