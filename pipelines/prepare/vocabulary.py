"""Fixes a release's vocabulary from the rows that training may know, and encodes whole tables with it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import Array, Codes, Mask
from shortlist.attributes import Attributes, Schema, padded, title_terms
from shortlist.columns import ITEM, KNOWN_FROM, TITLE, USER
from shortlist.config import Config
from shortlist.config.inputs import AttributesConfig
from shortlist.fields import MOST_CATEGORIES, MOST_ENTRIES, Field
from shortlist.impressions import ImpressionSchema
from shortlist.io.attributes import VECTOR
from shortlist.io.cells import cell_text, map_cells
from shortlist.io.names import slugs
from shortlist.pipelines.prepare.content import fit_vectors, fit_words
from shortlist.pipelines.prepare.positions import fit_examinations
from shortlist.pipelines.split.impressions import TRAIN, Impressions
from shortlist.pipelines.split.log import Log, codes_in
from shortlist.pipelines.split.timeline import Timeline

MAX_VALUES = 5000  # of one column; rarer values can still be filtered on, but no model learns them
BUCKETS = 12
UNLISTED_SHARE = 0.01  # of the ids in the log: an item table that lacks no more is taken to be complete


def fit_schema(timeline: Timeline, config: Config) -> Schema:
    log, train = timeline.log, timeline.train
    known_users, settings = timeline.is_in_train(USER), config.items or AttributesConfig()
    for_filters = [slugs(settings.attributes)[name] for name in settings.filter_only]
    table = _known(timeline.profiles(log.item_versions, train), ITEM, log.item_ids, timeline.item_periods() <= train)
    text = [slugs(settings.columns)[name] for name in settings.text]
    embeddings = [field.name for field in table.schema if field.type == VECTOR]
    items = _fit(table.drop_columns(text + embeddings), ITEM, for_filters)
    items.text, items.words = text, fit_words(table.select([TITLE, *text]))
    items.vectors = fit_vectors(embeddings[0], table[embeddings[0]]) if embeddings else None
    genres = slugs(settings.attributes).get(settings.genre_column or "", "")
    return Schema(
        items=items.model_copy(update={"genre_column": genres, "listed_only": _is_complete(log, settings)}),
        users=_fit(_known(timeline.profiles(log.user_versions, train), USER, log.user_ids, known_users), USER, []),
        has_request_times=timeline.by_time,
        impressions=log.impressions and _fit_impressions(log.impressions),
    )


def _fit_impressions(impressions: Impressions) -> ImpressionSchema:
    in_train = impressions.parts == TRAIN
    rows = impressions.rows.take(impressions.shown[in_train])
    examinations = fit_examinations(rows.items, rows.positions, impressions.worth[in_train] > 0)
    return ImpressionSchema(window=impressions.window, examinations=examinations)


def unlisted_items(log: Log) -> list[str]:
    """The ids with events that neither the item table nor a recorded change has listed, the commonest first."""
    later, events = log.item_versions.later, np.bincount(log.events.items, minlength=len(log.item_ids))
    events[log.listed_items()] = events[codes_in(log.item_ids, later.filter(later["listed"])[ITEM])] = 0
    return list(log.item_ids.take(np.argsort(-events, kind="stable")[: np.count_nonzero(events)]).to_pylist())


def _is_complete(log: Log, settings: AttributesConfig) -> bool:
    if settings.complete != "auto":
        return settings.complete
    unlisted, touched = len(unlisted_items(log)), len(np.unique(log.events.items))
    # A table with times may well begin later than the log.
    return settings.is_given and not settings.time and unlisted <= max(UNLISTED_SHARE * touched, 1)


def _known(table: pa.Table, key: str, ids: pa.Array, known: Mask) -> pa.Table:
    return table.filter(known[codes_in(ids, table[key])] | np.array(pc.is_null(table[KNOWN_FROM]), bool))


def _fit(table: pa.Table, key: str, filter_only: list[str]) -> Attributes:
    attributes = Attributes(filter_only=filter_only)
    for name in table.column_names:
        column = table[name][:0] if name in filter_only else table[name]
        if name in (key, TITLE, KNOWN_FROM):
            continue
        if pa.types.is_list(column.type):
            attributes.multi_valued[name] = _commonest(pc.list_flatten(column))
        elif pa.types.is_string(column.type):
            attributes.categories[name] = _commonest(column)
        else:
            attributes.numbers[name] = bucket_edges(np.array(column.drop_null()))
    if TITLE in table.column_names and not ({*attributes.multi_valued, *attributes.categories} - {*filter_only}):
        attributes.title_words = _telling_words(table[TITLE].drop_null().to_pylist())
    return attributes


def bucket_edges(numbers: Array) -> list[float]:
    edges = np.quantile(numbers, np.arange(1, BUCKETS) / BUCKETS, method="higher") if len(numbers) else np.empty(0)
    return list(np.unique(edges[np.isfinite(edges)]).tolist())


def with_vocabulary(field: Field, cells: pa.Array | pa.ChunkedArray) -> Field:
    """A field of a custom view or of the context, given its cells in train."""
    if field.kind == "numbers":
        return field.model_copy(update={"width": min(pc.max(pc.list_value_length(cells)).as_py() or 0, MOST_ENTRIES)})
    if field.kind in ("number", "flag"):
        return field
    words, most = (cells, MOST_CATEGORIES) if field.kind == "category" else (pc.list_flatten(cells), MOST_ENTRIES)
    folded = map_cells(words, lambda word: (cell_text(word) or "").casefold() or None, pa.string())
    return field.model_copy(update={"values": _commonest(folded)[:most]})


def _telling_words(titles: list[str]) -> list[str]:
    """Those that some titles share, and most do not."""
    counts = Counter(word for title in titles for word in title_terms(title))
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


def word_matrix(attributes: Attributes, table: pa.Table, ids: pa.Array) -> Codes:
    """A row of known words for each item of `ids`."""
    batches = table.select([TITLE, *attributes.text]).to_batches(50_000)
    words = padded(attributes.words_of(row) for batch in batches for row in batch.to_pylist())
    matrix = np.full((len(ids), words.shape[1]), -1, np.int32)
    matrix[codes_in(ids, table[ITEM])] = words
    return matrix
