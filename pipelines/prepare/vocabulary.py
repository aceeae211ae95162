"""Fixes a release's vocabulary from the rows that training may know, and encodes whole tables with it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import Codes, Mask
from shortlist.attributes import Attributes, Schema, padded, words_of
from shortlist.columns import ITEM, KNOWN_FROM, TITLE, USER
from shortlist.pipelines.split.folds import Timeline
from shortlist.pipelines.split.log import codes_in

MAX_VALUES = 5000  # of one column; rarer values can still be filtered on, but no model learns them
BUCKETS = 12


def fit_schema(timeline: Timeline) -> Schema:
    log = timeline.log
    known_users = timeline.ends(timeline.train) > log.offsets[:-1]
    return Schema(
        items=_fit(log.item_table, ITEM, log.item_ids, timeline.item_tiers() <= timeline.train),
        users=_fit(log.user_table, USER, log.user_ids, known_users),
    )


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


def term_matrix(attributes: Attributes, table: pa.Table, key: str, ids: pa.Array) -> Codes:
    """A row of known terms for each of `ids`."""
    columns = [*attributes.columns, TITLE] if attributes.title_words else attributes.columns
    batches = table.select(columns).to_batches(50_000) if columns else []
    terms = padded(attributes.known_terms_of(row) for batch in batches for row in batch.to_pylist())
    matrix = np.full((len(ids), terms.shape[1]), -1, np.int32)
    matrix[codes_in(ids, table[key])[: len(terms)]] = terms
    return matrix
