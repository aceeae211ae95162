"""Fixes the fields of the context from the rows that training may know."""

import json

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Mask
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.fields import Field
from shortlist.io.names import quoted, slugs
from shortlist.io.numbers import number_column
from shortlist.metrics import auc
from shortlist.pipelines.ingest.context import describes_an_item, kind_of
from shortlist.pipelines.prepare.vocabulary import bucket_edges, with_vocabulary
from shortlist.pipelines.split.impressions import TRAIN
from shortlist.pipelines.split.timeline import Timeline

MOST_IMPRESSIONS = 200_000
TELLING_AUC = 0.95  # nothing that is known before a list is shown predicts its clicks as well as this


def fit_context(timeline: Timeline, config: EventsConfig) -> list[Field]:
    log, in_train = timeline.log, timeline.known(timeline.train)
    if log.contexts is None:
        return []
    texts = log.contexts.filter(in_train).dictionary_decode()
    events: list[Array] = [log.users[in_train], log.real_times[in_train], log.events.items[in_train]]
    is_taken = np.empty(0, bool)
    if (impressions := log.impressions) and impressions.contexts:
        latest = np.flatnonzero(impressions.parts == TRAIN)[-MOST_IMPRESSIONS:]
        rows, is_taken = impressions.rows.take(impressions.shown[latest]), impressions.worth[latest] > 0
        texts = pa.concat_arrays([impressions.contexts.take(impressions.shown[latest]).dictionary_decode(), texts])
        shown: list[Array] = [rows.users, rows.times, rows.items]
        events = list(map(np.append, shown, events))
    encoded, fields = texts.dictionary_encode(), []
    distinct = list(map(json.loads, encoded.dictionary.to_pylist()))
    for name, key in slugs(config.context).items():
        cells = pa.array([context.get(key) for context in distinct], pa.string()).take(encoded.indices)
        if cells.null_count == len(cells):
            raise InputError(f"No event in train has a value for {quoted(name)}. Take it out of `events.context`.")
        field = with_vocabulary(Field(name=key, kind=kind_of(name, cells)), cells)
        _refuse_an_outcome(name, field, cells[: len(is_taken)], is_taken)
        per_item = describes_an_item(cells, field.kind, *events) if config.per_item is None else name in config.per_item
        edges = bucket_edges(np.array(number_column(cells).drop_null())) if field.kind == "number" else []
        meaning = f"The {'candidate' if per_item else 'request'}'s `{name}`, as the caller gave it."
        fields.append(field.model_copy(update={"per_item": per_item, "edges": edges, "meaning": meaning}))
    return fields


def _refuse_an_outcome(name: str, field: Field, cells: pa.Array, is_taken: Mask) -> None:
    """Whatever it is called, a column that all but tells which impressions were taken was written afterwards."""
    encoded = cells.fill_null("").dictionary_encode()
    values = np.nan_to_num(field.encode(field.column(encoded.dictionary.to_pylist()))[:, 0], nan=-1)[encoded.indices]
    if field.kind == "category":
        codes = values.astype(int) + 1
        values = (np.bincount(codes, is_taken) / np.bincount(codes).clip(1))[codes]
    if abs(auc(is_taken, values) - 0.5) > TELLING_AUC - 0.5:
        raise InputError(
            f"{quoted(name)} all but tells which impressions were taken, so it is an outcome, which no request knows. "
            "Take it out of `events.context`. To learn towards it, make it a rule under `events.labels`."
        )
