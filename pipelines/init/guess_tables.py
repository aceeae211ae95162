"""Works out the settings for the items and the users, from a table of their own or from the event rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shortlist.columns import ITEM
from shortlist.errors import InputError
from shortlist.io.file_batches import FileBatch
from shortlist.io.ids import id_column
from shortlist.io.names import find_column, listing, name_key, quoted
from shortlist.io.tables import naming_file
from shortlist.pipelines.init.draft import SECTIONS, Draft
from shortlist.pipelines.init.guess_attributes import GuessedAttributes, guess_attributes
from shortlist.pipelines.init.guess_roles import (
    are_spreadsheet_days,
    guess_time_column,
    name_rank,
)
from shortlist.pipelines.init.guess_spelling import guess_time_format
from shortlist.pipelines.init.survey import Survey


def guess_from_table(draft: Draft, key: str, survey: Survey) -> None:
    section = SECTIONS[key]
    first_batch = draft.first_batch(section, draft.batches(section))
    sample = first_batch.table.slice(0, 50_000)
    with naming_file(first_batch.file):
        draft.sections[section]["id"] = id_name = _id_column(draft, key, sample, survey)
        if time := guess_time_column(sample, id_name):
            _guess_table_times(draft, section, time, sample[time][:1000].drop_null().to_pylist())
            draft.comments[f"{section}.time"] = "an id has several rows, and each holds from its time on"
    sample = sample.drop_columns([id_name, *filter(None, [time])])
    _add_attributes(draft, section, guess_attributes(sample, of_items=key == ITEM), first_batch)


def guess_from_event_rows(draft: Draft, key: str, sample: pa.Table, first_batch: FileBatch) -> None:
    section = SECTIONS[key]
    found = guess_attributes(sample, of_items=key == ITEM)
    if found.vectors:
        found.left_out[found.vectors], found.vectors = "vectors need an item table", None
    for name in sample.column_names:
        del draft.left_out["events"][name]
    draft.left_out["events"] |= found.left_out
    if found.settings():
        decimal = draft.sections["events"].get("decimal")
        draft.sections[section] = {"decimal": decimal} if decimal and found.numbers else {}
        draft.comments[section] = "from the event rows, each time by their latest earlier value"
        _add_attributes(draft, section, replace(found, left_out={}), first_batch)


def _guess_table_times(draft: Draft, section: str, name: str, cells: list[Any]) -> None:
    """Dates that could be either way round are taken to be written as the log's are."""
    try:
        columns = (batch.table[name] for batch in draft.batches(section))
        spelling = "excel" if are_spreadsheet_days(cells) else guess_time_format(name, columns)
    except InputError:
        if not (spelling := draft.sections["events"].get("time_format")):
            raise
    draft.sections[section] |= {"time": name} | ({"time_format": spelling} if spelling else {})


def _id_column(draft: Draft, key: str, sample: pa.Table, survey: Survey) -> str:
    """The column that has the log's name for the id; or else the best-named one whose values are in the log."""
    role = "item" if key == ITEM else "user"
    in_log = draft.sections["events"][role]
    if same_name := find_column(sample.column_names, in_log):
        return same_name
    scores: dict[str, tuple[bool, int]] = {}
    for name in sample.column_names:
        with suppress(InputError):  # large floats are no ids
            if matched := survey.known_ids(key, id_column(sample[name])):
                # Row numbers and counts match small integer ids by chance, so a name that says "id" comes first.
                is_named = name_key(name) == "id" or name_rank(role, name) <= 3
                scores[name] = (is_named, matched)
    if not scores:
        raise InputError(
            f"None of the columns {listing(sample.column_names)} holds ids from the log's {quoted(in_log)}. "
            f"Check that this is the table of {role}s, and that both files spell ids alike."
        )
    return max(scores, key=lambda name: scores[name])


def _add_attributes(draft: Draft, section: str, found: GuessedAttributes, first_batch: FileBatch) -> None:
    draft.sections[section] |= found.settings()
    draft.left_out[section] = found.left_out
    if section == "items":
        draft.comments["items.text"] = "its words are read with the title's"
        draft.comments["items.genres"] = "variety rules spread a list over its values"
        if found.categories and not found.genres:
            draft.warnings.append(
                'No column looks like a genre. For variety rules, add genres = "COLUMN" under [items].'
            )
    draft.guess_decimal_mark(section, first_batch, found.numbers)
