"""Filters: which items a request may be given, by their attributes."""

import difflib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict

from shortlist.arrays import Array, Codes, Mask
from shortlist.attributes import padded
from shortlist.catalogue import Catalogue
from shortlist.config import suggestion
from shortlist.errors import InputError
from shortlist.fields import Field, ItemRows
from shortlist.io.cells import FLAGS
from shortlist.io.names import slug

CHECKED_FOR_SLIPS, COMPARED_VALUES = 10, 5000  # of a condition's unknown values; of the column's commonest
CACHED_CONDITIONS = 64

_slug = lru_cache(maxsize=1024)(slug)


def _as_text(value: object) -> object:
    """As a file's cell is read: true, "True" and " true" are one value, and so are 3 and 3.0."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, str | int | float) else value


Value = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class Condition(BaseModel):
    """What one attribute of an item must satisfy. The bounds are for numbers, the rest for categories and tags."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    any_of: tuple[Value, ...] | None = None
    all_of: tuple[Value, ...] = ()
    none_of: tuple[Value, ...] = ()
    at_least: float | None = None
    at_most: float | None = None


class Words(NamedTuple):
    """One column of categories or tags."""

    terms: Codes  # a row of codes for each item, padded with -1
    spellings: Mapping[str, int]  # the code of each of the column's values
    term_count: int


def passing(catalogue: Catalogue, filters: Mapping[str, Condition], time: int = 0) -> Mask:
    """The items that meet every condition at a real time. Each is on an attribute, or a custom view's field."""
    attributes, mask = catalogue.attributes, np.ones(catalogue.size, bool)
    for column, condition in filters.items():
        if column in attributes.columns:
            mask &= _meeting(condition, column, values_of(catalogue, column))
        else:
            stored, field = _custom_field(catalogue, column)
            if (key := (field.name, condition)) not in stored.derived:
                if len(stored.derived) > CACHED_CONDITIONS:
                    stored.derived.clear()
                stored.derived[key] = _meeting(condition, column, _comparable(field, stored.columns[field.name]))
            mask &= stored.derived[key][stored.places(np.arange(catalogue.size), time)]
    return mask


def values_of(catalogue: Catalogue, column: str, time: int = 0) -> Array | Words:
    """Every item's value at a real time, of an attribute or of a custom view's field."""
    attributes = catalogue.attributes
    if column in attributes.numbers:
        return catalogue.values[:, attributes.value_names.index(column)]
    if column in attributes.columns:
        spellings = {str(value): term for (name, value), term in catalogue.term_codes.items() if name == column}
        return Words(catalogue.terms, spellings, len(catalogue.term_codes))
    stored, field = _custom_field(catalogue, column)
    if (key := (field.name, None)) not in stored.derived:
        stored.derived[key] = _comparable(field, stored.columns[field.name])
    values, places = stored.derived[key], stored.places(np.arange(catalogue.size), time)
    return values._replace(terms=values.terms[places]) if isinstance(values, Words) else np.asarray(values[places])


def _custom_field(catalogue: Catalogue, column: str) -> tuple[ItemRows, Field]:
    """By its name as `view:field`, or by its own alone where that is unambiguous."""
    fields = [(stored, field) for stored in catalogue.views.values() for field in stored.view.fields]
    found = [(stored, field) for stored, field in fields if column in map(_slug, (stored.view.ref(field), field.name))]
    if len(found) > 1:
        names = " or ".join(stored.view.ref(field) for stored, field in found)
        raise InputError(f"Cannot use {column!r}: several views have that field. Name it as {names}.")
    if not found:
        known = [*catalogue.attributes.columns, *(stored.view.ref(field) for stored, field in fields)]
        hint = suggestion(column, known) if known else "The items have no attributes."
        raise InputError(f"Cannot use {column!r}: items have no such attribute. {hint}")
    if found[0][1].kind == "numbers":
        raise InputError(f"Cannot use {column!r}: it is a list of numbers. Name another field.")
    return found[0]


def _comparable(field: Field, column: Array) -> Array | Words:
    if field.kind == "number":
        return column
    if field.kind == "flag":
        return Words(np.nan_to_num(column, nan=-1).astype(np.int32)[:, None], {"false": 0, "true": 1}, 2)
    codes: dict[str, int] = {}
    rows = column if field.kind == "words" else ([cell] if cell else [] for cell in column)
    return Words(padded([codes.setdefault(word, len(codes)) for word in row] for row in rows), codes, len(codes))


def _meeting(condition: Condition, column: str, values: Array | Words) -> Mask:
    if not isinstance(values, Words):
        if condition.any_of is not None or condition.all_of or condition.none_of:
            raise InputError(f"{column!r} is a number: filter it with at_least and at_most.")
        return _within(values, condition)
    if condition.at_least is not None or condition.at_most is not None:
        raise InputError(f"{column!r} is not a number: filter it with any_of, all_of and none_of.")
    mask = np.ones(len(values.terms), bool)
    if condition.any_of is not None:
        mask &= _has_any(values, _terms_for(values.spellings, column, condition.any_of))
    for terms in dict.fromkeys(map(tuple, _terms_for(values.spellings, column, condition.all_of))):
        mask &= _has_any(values, [list(terms)]) if mask.any() else False
    if condition.none_of:
        mask &= ~_has_any(values, _terms_for(values.spellings, column, condition.none_of))
    return mask


def _within(numbers: Array, condition: Condition) -> Mask:
    with np.errstate(over="ignore"):  # the bounds are rounded as the attribute was
        low = np.True_ if condition.at_least is None else numbers >= np.float32(condition.at_least)
        high = np.True_ if condition.at_most is None else numbers <= np.float32(condition.at_most)
    return np.broadcast_to(low & high, numbers.shape)


def _has_any(words: Words, terms: list[list[int]]) -> Mask:
    named = np.zeros(words.term_count + 1, bool)  # the padding, -1, reads the spare last place
    named[[term for some in terms for term in some]] = True
    return np.asarray(named[words.terms].any(axis=1))


def _terms_for(spellings: Mapping[str, int], column: str, values: tuple[str, ...]) -> list[list[int]]:
    """For each value, the terms that spell it: in any letter case, and for a flag in any spelling."""
    if not values:
        return []
    is_flag = bool(spellings) and _are_flags({spelling.casefold() for spelling in spellings})

    def meaning(text: str) -> str | bool:
        return FLAGS.get(text.casefold(), text) if is_flag else text.casefold()

    terms: dict[str | bool, list[int]] = {True: [], False: []} if is_flag else {}
    for spelling, term in spellings.items():
        terms.setdefault(meaning(spelling), []).append(term)
    for value in [value for value in values if meaning(value) not in terms][:CHECKED_FOR_SLIPS]:
        if meant := "true or false" if is_flag else _meant(value, list(spellings)[:COMPARED_VALUES]):
            raise InputError(f"No item has {value[:60]!r} as its {column!r}. Did you mean {meant}?")
    return [terms.get(meaning(value), []) for value in values]


def _are_flags(values: set[str]) -> bool:
    """A lone "f" or "1" may be a code among others that are yet to come."""
    return values <= FLAGS.keys() and (len(values) > 1 or bool(values & {"true", "false", "yes", "no"}))


def _meant(value: str, known: list[str]) -> str | None:
    """What a value that no item has was probably meant to be. One that is merely absent, such as "size 47", is none."""
    by_letters = {re.sub(r"[\W_]+", "", name.casefold()): name for name in reversed(known)}
    letters, parts = re.sub(r"[\W_]+", "", value.casefold()), [part.strip() for part in re.split("[|,;]", value)]
    if len(parts) > 1 and {part.casefold() for part in parts} <= {name.casefold() for name in known}:
        return f"the list {parts}"
    if re.search(r"\d", letters):
        return None
    nearby = [other for other in by_letters if abs(len(other) - len(letters)) <= 1]
    close = difflib.get_close_matches(letters, nearby, n=1, cutoff=0.8 if len(letters) > 3 else 1)
    return repr(by_letters[close[0]]) if letters and close else None
