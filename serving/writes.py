"""Checks what callers want to write, before any of it reaches the journal."""

import difflib
import logging
from collections.abc import Mapping
from itertools import groupby
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.clock import now
from shortlist.columns import (
    BASKET,
    CONTEXT,
    EVENT_ID,
    EVENT_TYPE,
    ITEM,
    POSITION,
    QUANTITY,
    RATING,
    REQUEST_ID,
    TIME,
    TITLE,
    USER,
)
from shortlist.config import Config
from shortlist.config.inputs import AttributesConfig, EventsConfig
from shortlist.encoder import load_encoder, text_of
from shortlist.errors import InputError
from shortlist.feature_repo.journal import Change
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE
from shortlist.io.attributes import HIDDEN, MULTI_VALUED, attribute_fields, clean_attributes
from shortlist.io.events import clean_events, position_column
from shortlist.io.names import find_column, listing, name_key, quoted, slug, slugs
from shortlist.io.tables import to_arrow

MAX_VALUES = 256  # in one attribute: every item pays in memory for the one that has most
log = logging.getLogger("shortlist")


class Checked(NamedTuple):
    events: pa.Table
    ignored: tuple[str, ...]


def as_table(source: Any) -> pa.Table:
    table = to_arrow(source)
    if not table.num_columns and len(source):  # a table without columns has no rows either, and would pass unnoticed
        raise InputError("The rows are empty. Give each its `user_id` or `item_id`; an event needs both.")
    return table


def checked_events(source: Any, config: Config) -> Checked:
    table = as_table(
        [_with_type(_with_flat_context(row, config), config.events) for row in source]
        if isinstance(source, list)
        else source
    )
    cleaned, ignored = clean_events(table, config.events, now=now()), ignored_columns(table, config.events)
    if rejected := cleaned.rejected:
        others = f" (and {len(rejected) - 1:,} more)" if len(rejected) > 1 else ""
        raise InputError(f"Event {rejected[0].row + 1}: {rejected[0]}{others}. Nothing was recorded; correct it.")
    return Checked(cleaned.events, ignored)


def _with_type(event: Any, config: EventsConfig) -> Any:
    """In a table with others that have labels, an event without any would pass for one whose labels are empty."""
    if (
        not config.labels
        or not isinstance(event, Mapping)
        or find_column(list(map(str, event)), config.type, EVENT_TYPE, *config.outcomes)
    ):
        return event
    return {**event, config.type or EVENT_TYPE: "taken"}


def _with_flat_context(event: Any, config: Config) -> Any:
    """An event may bring its context as a request does, in one object."""
    if not (isinstance(event, Mapping) and isinstance(context := event.get(CONTEXT), Mapping)):
        return event
    keys = slugs(config.events.context)
    if unknown := [name for name in context if slug(str(name)) not in keys.values()]:
        raise InputError(f"`context` has no field {quoted(unknown[0])}. List it under `events.context`, and train.")
    return {name: value for name, value in event.items() if name != CONTEXT} | dict(context)


def ignored_columns(table: pa.Table, config: EventsConfig) -> tuple[str, ...]:
    """The columns that no event keeps. One that looks meant for a field that its row lacks is an error."""
    users_names = {USER: config.user, ITEM: config.item, TIME: config.time, RATING: config.rating}
    users_names |= {
        EVENT_TYPE: config.type,
        QUANTITY: config.quantity,
        REQUEST_ID: config.request_id,
        BASKET: config.basket,
    }
    users_names |= {f"label.{name}": name for name in config.label_columns}
    users_names |= {f"{CONTEXT}.{key}": name for name, key in slugs(config.context).items()}
    names = table.column_names
    read = {field: find_column(names, name, field.rpartition(".")[2]) for field, name in users_names.items()}
    read |= {EVENT_ID: EVENT_ID if EVENT_ID in names else None, POSITION: position_column(names, config)}
    kept = {*read.values(), find_column(names, config.time_of_day)}
    ignored = tuple(name for name in names if name not in kept)
    for name in ignored:
        spellings = {name_key(word): field for field in read for word in (field, users_names.get(field)) if word}
        for close in difflib.get_close_matches(name_key(name), spellings, n=1, cutoff=0.8):
            column = read[spellings[close]]
            lacking = pc.is_null(table[column]) if column else True
            if pc.any(pc.and_(pc.is_valid(table[name]), lacking)).as_py():
                meant = quoted(column or spellings[close].rpartition(".")[2])
                raise InputError(f"Events have no field {quoted(name)}. Did you mean {meant}? Rename it or drop it.")
    return ignored


def profile_changes(source: Any, kind: Literal["item", "user"], store: Store, config: Config) -> list[Change]:
    """A table may have spare columns, as an export does. A dict names only what it changes, so all of it must fit."""
    view, key, settings = (ITEM_PROFILE, ITEM, config.items) if kind == "item" else (USER_PROFILE, USER, config.users)
    schema, settings = store.arrow_schema(view), settings or AttributesConfig()
    are_dicts = isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)
    changes: list[Change] = []
    vectors = store.schema.items.vectors if kind == "item" else None
    for part in [list(same) for _, same in groupby(source, frozenset)] if are_dicts else [source]:
        if not len(table := as_table(part)):
            continue
        cleaned = clean_attributes(table, settings, key, schema)
        names = [name for name in cleaned.column_names if name in schema.names]
        if spare := _spare_columns(table.column_names, names, key, settings):
            known = listing(name for name in schema.names if name != "listed")
            if are_dicts or not names:
                raise InputError(f"{listing(spare)}: {kind}s have no such attribute. This release knows: {known}.")
            log.warning("Ignored %s: %ss have no such attribute. This release knows: %s.", listing(spare), kind, known)
        lists = [name for name in names if schema.field(name).type == MULTI_VALUED]
        for row in cleaned.to_pylist():
            if vectors and row.get(vectors.column) and len(row[vectors.column]) != len(vectors.mean):
                raise InputError(
                    f"{quoted(row[key])} needs {len(vectors.mean)} numbers in {vectors.column!r}. Correct it."
                )
            if crowded := [name for name in lists if len(row[name] or ()) > MAX_VALUES]:
                raise InputError(f"{quoted(row[key])} has over {MAX_VALUES} values in {crowded[0]!r}. Give fewer.")
            attributes = {name: row[name] for name in names if name != HIDDEN or row[name] is not None}
            changes.append(Change(row[key], attributes))
    return changes


def with_encoded_vectors(changes: list[Change], retrieval: Retrieval) -> list[Change]:
    """A change to an item's texts brings its new vector along, so that no reader of the journal needs the encoder."""
    attributes, release = retrieval.schema.items, retrieval.store.release
    if not attributes.vectors or not release.encoder.exists():
        return changes
    columns, ids = [TITLE, *attributes.text], list({change.entity for change in changes})
    profiles = dict(zip(ids, retrieval.profiles(ITEM_PROFILE, ids), strict=True))
    for entity, edit, *_ in changes:
        before, profiles[entity] = profiles[entity], profiles[entity] | edit
        if (text := text_of(profiles[entity], columns)) != text_of(before, columns):
            edit[attributes.vectors.column] = load_encoder(release.encoder).encode(text)
    return changes


def _spare_columns(columns: list[str], attributes: list[str], key: str, settings: AttributesConfig) -> list[str]:
    users_names = {field.name: name for name, field in attribute_fields(settings).items()}
    users_names |= {key: settings.id or key, TITLE: settings.title or TITLE}
    read = {find_column(columns, users_names.get(name), name) for name in (key, *attributes)}
    return [name for name in columns if name not in read]
