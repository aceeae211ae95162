"""Fixes a release's vocabulary from the rows that training may know, and encodes whole tables with it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import Codes, Mask
from shortlist.attributes import Attributes, Schema, padded, words_of
from shortlist.columns import ITEM, KNOWN_FROM, TITLE, USER
from shortlist.config import Config
from shortlist.config.inputs import AttributesConfig
from shortlist.io.names import slugs
from shortlist.pipelines.split.log import Log, codes_in
from shortlist.pipelines.split.timeline import Timeline

MAX_VALUES = 5000  # of one column; rarer values can still be filtered on, but no model learns them
BUCKETS = 12
UNLISTED_SHARE = 0.01  # of the ids in the log: an item table that lacks no more is taken to be complete


def fit_schema(timeline: Timeline, config: Config) -> Schema:
    log, train = timeline.log, timeline.train
    known_users, settings = timeline.ends(train) > log.offsets[:-1], config.items or AttributesConfig()
    items = _fit(timeline.profiles(log.item_versions, train), ITEM, log.item_ids, timeline.item_periods() <= train)
    genres = slugs(settings.attributes).get(settings.genre_column or "", "")
    return Schema(
        items=items.model_copy(update={"genre_column": genres, "listed_only": _is_complete(log, settings)}),
        users=_fit(timeline.profiles(log.user_versions, train), USER, log.user_ids, known_users),
    )


def unlisted_items(log: Log) -> list[str]:
    """The ids with events that neither the item table nor a recorded change has listed, the commonest first."""
    later, events = log.item_versions.later, np.bincount(log.events.items, minlength=len(log.item_ids))
    events[log.listed_items()] = events[codes_in(log.item_ids, later.filter(later["listed"])[ITEM])] = 0
    return list(log.item_ids.take(np.argsort(-events, kind="stable")[: np.count_nonzero(events)]).to_pylist())


def _is_complete(log: Log, settings: AttributesConfig) -> bool:
    if settings.complete != "auto":
        return settings.complete
    unlisted, touched = len(unlisted_items(log)), len(np.unique(log.events.items))
    return settings.path is not None and unlisted <= max(UNLISTED_SHARE * touched, 1)


def _fit(table: pa.Table, key: str, ids: pa.Array, known: Mask) -> Attributes:
    table = table.filter(known[codes_in(ids, table[key])] | np.array(pc.is_null(table[KNOWN_FROM]), bool))
    attributes = Attributes()
    for name in table.column_names:
        column = table[name]
        if name in (key, TITLE, KNOWN_FROM):
            continue
        if pa.types.is_list(column.type):
            attributes.multi_valued[name] = _commonest(pc.list_flatten(column))
        elif pa.types.is_string(column.type):
            attributes.categories[name] = _commonest(column)
        else:
            numbers, shares = np.array(column.drop_null()), np.arange(1, BUCKETS) / BUCKETS
            edges = np.quantile(numbers, shares, method="higher") if len(numbers) else np.empty(0)
            attributes.numbers[name] = np.unique(edges[np.isfinite(edges)]).tolist()
    if TITLE in table.column_names and not (attributes.multi_valued or attributes.categories):
        attributes.title_words = _telling_words(table[TITLE].drop_null().to_pylist())
    return attributes


def _telling_words(titles: list[str]) -> list[str]:
    """Those that some titles share, and most do not."""
    counts = Counter(word for title in titles for word in words_of(title))
    telling = [word for word, count in counts.items() if 1 < count <= len(titles) / 2]
    return sorted(telling, key=lambda word: (-counts[word], word))[:MAX_VALUES]


def _commonest(values: pa.ChunkedArray) -> list[str]:
    counts = pc.value_counts(values.drop_null()).to_pylist()
    return [one["values"] for one in sorted(counts, key=lambda one: (-one["counts"], one["values"]))[:MAX_VALUES]]


def terms_of_rows(attributes: Attributes, table: pa.Table) -> Codes:
    """The known terms of each row."""
    columns = [*attributes.columns, TITLE] if attributes.title_words else attributes.columns
    if not columns:
        return np.full((len(table), 1), -1, np.int32)
    batches = table.select(columns).to_batches(50_000)
    return padded(attributes.known_terms_of(row) for batch in batches for row in batch.to_pylist())


def term_matrix(attributes: Attributes, table: pa.Table, key: str, ids: pa.Array) -> Codes:
    """A row of known terms for each of `ids`."""
    terms = terms_of_rows(attributes, table)
    matrix = np.full((len(ids), terms.shape[1]), -1, np.int32)
    matrix[codes_in(ids, table[key])] = terms
    return matrix
