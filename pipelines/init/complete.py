"""Completes a draft of the settings, from what a survey of the whole log shows."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb

from shortlist.columns import ITEM, USER
from shortlist.config import parse_config
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.cells import FLAGS
from shortlist.io.event_types import type_weight
from shortlist.io.events import NO_ITEM, NO_USER
from shortlist.io.file_batches import FileBatch, path_of
from shortlist.io.names import as_flag, listing, quoted, slugs
from shortlist.pipelines.init.content import are_stars, is_constant
from shortlist.pipelines.init.draft import SECTIONS, Draft
from shortlist.pipelines.init.guess_columns import guess_columns
from shortlist.pipelines.init.guess_labels import is_named_as_value, is_outcome, may_be_ratings
from shortlist.pipelines.init.guess_roles import (
    flag_of,
)
from shortlist.pipelines.init.guess_tables import guess_from_event_rows, guess_from_table
from shortlist.pipelines.init.suggest_query import suggest_query
from shortlist.pipelines.init.survey import Survey

REPEATS_FROM = 0.03  # the share of repeats from which seen items may be recommended again
_MOST_OTHER_COLUMNS = 100
_OF_THE_EVENT, _OUTCOME = "describes the event, not its item or user", "an outcome, which no request knows"


def complete(
    draft: Draft, given_roles: Mapping[str, str | None], database: duckdb.DuckDBPyConnection, scratch: Path
) -> Survey:
    """Reads the log into `scratch`. `given_roles` has the columns that the user named, by role."""
    events = draft.sections["events"]
    with closing(draft.batches("events")) as batches:
        first_batch = draft.first_batch("events", batches)
        with _suggesting_a_query(draft, first_batch, given_roles):
            roles = guess_columns(draft, first_batch, batches, given_roles)
    outcomes = EventsConfig(path="", labels=events.get("labels", {})).outcomes
    used = (*roles.values(), *events.get("context", ()), *outcomes)
    others = [name for name in first_batch.table.column_names if name not in used]
    draft.left_out["events"] = {name: _OUTCOME if is_outcome(name) else _OF_THE_EVENT for name in others}
    draft.left_out["events"] |= {
        name: "empty, or always the same" for name in others if is_constant(first_batch.table[name])
    }
    without_table = [key for key, section in SECTIONS.items() if section not in draft.sections]
    is_open = not ("rating" in roles or given_roles.get("rating") or outcomes)
    may_rate = may_be_ratings(first_batch.table.select(others), "type" in roles) if is_open else []
    others = [name for name in others if not is_outcome(name) and (without_table or name in may_rate)]
    others = others[:_MOST_OTHER_COLUMNS]

    def read() -> Survey:
        return Survey(parse_config({"events": events}, "init").events, draft.workspace, others, database, scratch)

    survey = read()
    may_rate = [name for name in may_rate if name in others]
    if _guess_placeholders(draft, survey) | _guess_rating(draft, survey, may_rate):
        others = [name for name in others if name != events.get("rating")]
        survey = read()  # so that neither sways any other setting
    with _suggesting_a_query(draft, first_batch, given_roles):
        _refuse_losing_most_rows(draft, survey, given_roles)
    _guess_event_settings(draft, survey)
    described_keys = {name: survey.described_key(name) for name in others}
    for key in SECTIONS:
        attributes = [name for name in others if described_keys[name] == key]
        if key not in without_table:
            guess_from_table(draft, key, survey)
            draft.left_out["events"] |= dict.fromkeys(attributes, f"the {SECTIONS[key]} have a table of their own")
        elif attributes:
            guess_from_event_rows(draft, key, survey.one_row_each(key, attributes), first_batch)
    if not without_table:
        draft.left_out["events"] = dict.fromkeys(draft.left_out["events"], "attributes come from the two tables")
    return survey


@contextmanager
def _suggesting_a_query(draft: Draft, first_batch: FileBatch, given: Mapping[str, str | None]) -> Iterator[None]:
    """In place of a complaint about the columns, where the cause may be the file's shape."""
    try:
        yield
    except InputError:
        source = draft.source("events")
        pattern = source.path or ""
        if not isinstance(first_batch.file, str) and not pattern.endswith(path_of(first_batch.file).suffix):
            pattern = f"{pattern.rstrip('/')}/**/*{path_of(first_batch.file).suffix}"
        if any(given.values()) or not (query := suggest_query(first_batch, pattern, source.encoding, draft.workspace)):
            raise
        raise InputError(
            f"{source.name} does not have a user, an item and a time as three plain columns. This reads it as "
            f"one row for each event:\n\n    shortlist init {as_flag('--query', query)}\n\n"
            "To read it as it is, name the columns with --user, --item and --time."
        ) from None


def _guess_placeholders(draft: Draft, survey: Survey) -> bool:
    """Returns whether there are any. A zero may as well be the first id, so it is only pointed out."""
    events = draft.sections["events"]
    for key, setting in ((USER, "anonymous"), (ITEM, "no_item")):
        found = survey.placeholders(key)
        if (count := found.pop("0", None)) and key == USER:
            draft.warnings.append(f"The user '0' has {count:,} events. If it is nobody, list it under `{setting}`.")
        if found:
            events[setting] = list(found)
            draft.comments[f"events.{setting}"] = f"taken for placeholders, in {sum(found.values()):,} rows"
    return "anonymous" in events or "no_item" in events


def _guess_rating(draft: Draft, survey: Survey, names: list[str]) -> bool:
    """Among the columns that `may_be_ratings` gave. Returns whether one is. An item's own weight is none."""
    names = [
        name
        for name in names
        if (is_named_as_value(name) or are_stars(survey.values_of(name))) and not survey.described_key(name)
    ]
    if len(names) > 1:
        raise InputError(f"{listing(names)} could each be the rating. Settle it with --rating COLUMN or --rating none.")
    for name in names:
        draft.sections["events"]["rating"] = name
        del draft.left_out["events"][name]
    return bool(names)


def _refuse_losing_most_rows(draft: Draft, survey: Survey, given: Mapping[str, str | None]) -> None:
    """Unless the user has named the column, and so vouched for it."""
    events, account = draft.sections["events"], survey.set_aside
    lacking = {role: account.counts[reason] for role, reason in (("user", NO_USER), ("item", NO_ITEM))}
    if 2 * account.rows_kept < account.rows_read and not given.get(
        role := max(lacking, key=lambda role: lacking[role])
    ):
        raise InputError(
            f"{draft.source('events').name}: with {quoted(events[role])} as the {role}, {account.summary()} "
            f"would be set aside. Name a fuller column with {flag_of(role)} COLUMN, or say that this is as it "
            f"should be with {as_flag(flag_of(role), events[role])}."
        )


def _guess_event_settings(draft: Draft, survey: Survey) -> None:
    events = draft.sections["events"]
    if ratings := survey.rating_range():
        lowest, highest, are_thumbs = ratings
        # A zero among stars is a book that was only shelved. Among values, it says that there was no interest.
        has_negatives = lowest < 0 or (lowest == 0 and (are_thumbs or is_named_as_value(events["rating"])))
        if "min_rating" not in events and has_negatives and highest > 0:
            events["min_rating"] = survey.lowest_positive_rating()
        draft.comments["events.rating"] = f"from {lowest:g} to {highest:g}" + (
            "" if "min_rating" in events else "; each is a positive, unless you add min_rating"
        )
        draft.comments["events.min_rating"] = "a lower rating only counts as seen"
    elif "min_rating" in events:
        raise InputError(
            f"--min-rating needs ratings, and {draft.source('events').name} has none. Name them with --rating."
        )
    if types := survey.event_types():
        flags = {name: FLAGS.get(name.casefold(), False if name == "-1" else None) for name in types}
        is_flag = set(flags.values()) == {False, True}
        events["weights"] = {name: int(bool(flags[name])) if is_flag else type_weight(name, {}) for name in types}
        draft.comments["events.type"] = ", ".join(f"{count:,} {name}" for name, count in list(types.items())[:8])
        draft.comments["events.weights"] = "by their names; 0 is no positive"
        if not is_flag and len(types) > 1 and all(name.isdigit() for name in types):
            draft.warnings.append("The event types are numbers, so all weigh 1. Correct `weights` under [events].")
    if context := slugs(events.get("context", ())):
        found = {name: survey.context_column(name, key) for name, key in context.items()}
        events["per_item"] = [name for name, (per_item, _) in found.items() if per_item]
        draft.warnings += [
            f"Each item always has the same {quoted(name)}. Unless a request knows that before the choice is made, "
            "list it under [items] and not as context, or it gives the answer away."
            for name, (per_item, is_fixed) in found.items()
            if is_fixed and not per_item
        ]
        draft.comments["events.context"] = "`recommend` and `score` take these too"
        draft.comments["events.per_item"] = "those that describe one item in a request, and not the request"
    share = survey.repeat_share()
    events["repeats"] = share >= REPEATS_FROM
    verdict = "may be recommended again" if events["repeats"] else "are not recommended again"
    draft.comments["events.repeats"] = (
        f"{share:.1%} of choices come back to an item on a later day, so seen items {verdict}"
    )
    if (times := survey.distinct_times()) < 3:
        draft.warnings.append(
            f"The log has {times} distinct time{'s' * (times > 1)}. Training needs at least three, to "
            "split it into train, valid and test: export a longer period."
        )
