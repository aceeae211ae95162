"""Works out the settings for a log and its tables, and a reason for each."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.columns import ITEM, USER
from shortlist.config import parse_config
from shortlist.config.inputs import EventsConfig, Source
from shortlist.config.labels import EXAMPLES, parse_label
from shortlist.errors import InputError
from shortlist.io.cells import FLAGS, text_column
from shortlist.io.event_types import is_impression, type_weight
from shortlist.io.events import NO_ITEM, NO_USER
from shortlist.io.file_batches import FileBatch, path_of
from shortlist.io.ids import id_column
from shortlist.io.names import as_flag, find_column, listing, name_key, quoted, require_column, slugs
from shortlist.io.numbers import number_column
from shortlist.io.tables import naming_file, read_source, table_files
from shortlist.pipelines.init.content import are_stars, cells_of, is_constant
from shortlist.pipelines.init.guess_attributes import GuessedAttributes, guess_attributes
from shortlist.pipelines.init.guess_labels import guess_labels, is_named_as_value, is_outcome, may_be_ratings
from shortlist.pipelines.init.guess_roles import (
    LIST_ROLES,
    NONE,
    are_spreadsheet_days,
    flag_of,
    guess_roles,
    guess_time_column,
    name_rank,
)
from shortlist.pipelines.init.guess_spelling import guess_decimal, guess_time_format
from shortlist.pipelines.init.suggest_query import suggest_query
from shortlist.pipelines.init.survey import Survey

REPEATS_FROM = 0.03  # the share of repeats from which seen items may be recommended again
_MOST_OTHER_COLUMNS = 100
_OF_THE_EVENT, _OUTCOME = "describes the event, not its item or user", "an outcome, which no request knows"
_SECTIONS = {ITEM: "items", USER: "users"}


@dataclass
class Draft:
    """Settings by section. It starts with what the user gave, and `complete` adds the rest."""

    workspace: Path
    sections: dict[str, dict[str, Any]]
    comments: dict[str, str] = field(default_factory=dict)  # by section or setting: `items`, `events.repeats`
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)  # by section and column: why
    warnings: list[str] = field(default_factory=list)

    def complete(
        self, given_roles: Mapping[str, str | None], database: duckdb.DuckDBPyConnection, scratch: Path
    ) -> Survey:
        """Reads the log into `scratch`. `given_roles` has the columns that the user named, by role."""
        events = self.sections["events"]
        with closing(self._batches("events")) as batches:
            first_batch = self._first_batch("events", batches)
            with self._suggesting_a_query(first_batch, given_roles):
                roles = self._guess_columns(first_batch, batches, given_roles)
        outcomes = EventsConfig(path="", labels=events.get("labels", {})).outcomes
        used = (*roles.values(), *events.get("context", ()), *outcomes)
        others = [name for name in first_batch.table.column_names if name not in used]
        self.left_out["events"] = {name: _OUTCOME if is_outcome(name) else _OF_THE_EVENT for name in others}
        self.left_out["events"] |= {
            name: "empty, or always the same" for name in others if is_constant(first_batch.table[name])
        }
        without_table = [key for key, section in _SECTIONS.items() if section not in self.sections]
        may_rate = (
            []
            if "rating" in roles or given_roles.get("rating") or outcomes
            else may_be_ratings(first_batch.table.select(others), "type" in roles)
        )
        others = [name for name in others if not is_outcome(name) and (without_table or name in may_rate)]
        others = others[:_MOST_OTHER_COLUMNS]

        def read() -> Survey:
            return Survey(parse_config({"events": events}, "init").events, self.workspace, others, database, scratch)

        survey = read()
        may_rate = [name for name in may_rate if name in others]
        if self._guess_placeholders(survey) | self._guess_rating(survey, may_rate):
            others = [name for name in others if name != events.get("rating")]
            survey = read()  # so that neither sways any other setting
        with self._suggesting_a_query(first_batch, given_roles):
            self._refuse_losing_most_rows(survey, given_roles)
        self._guess_event_settings(survey)
        described_keys = {name: survey.described_key(name) for name in others}
        for key in _SECTIONS:
            attributes = [name for name in others if described_keys[name] == key]
            if key not in without_table:
                self._guess_from_table(key, survey)
                self.left_out["events"] |= dict.fromkeys(attributes, f"the {_SECTIONS[key]} have a table of their own")
            elif attributes:
                self._guess_from_event_rows(key, survey.one_row_each(key, attributes), first_batch)
        if not without_table:
            self.left_out["events"] = dict.fromkeys(self.left_out["events"], "attributes come from the two tables")
        return survey

    def source(self, section: str) -> Source:
        return Source(**{name: value for name, value in self.sections[section].items() if name in Source.model_fields})

    def _batches(self, section: str) -> Generator[FileBatch, None, None]:
        yield from read_source(self.source(section), self.workspace)

    @contextmanager
    def _suggesting_a_query(self, first_batch: FileBatch, given: Mapping[str, str | None]) -> Iterator[None]:
        """In place of a complaint about the columns, where the cause may be the file's shape."""
        try:
            yield
        except InputError:
            source = self.source("events")
            pattern = source.path or ""
            if not isinstance(first_batch.file, str) and not pattern.endswith(path_of(first_batch.file).suffix):
                pattern = f"{pattern.rstrip('/')}/**/*{path_of(first_batch.file).suffix}"
            if any(given.values()) or not (
                query := suggest_query(first_batch, pattern, source.encoding, self.workspace)
            ):
                raise
            raise InputError(
                f"{source.name} does not have a user, an item and a time as three plain columns. This reads it as "
                f"one row for each event:\n\n    shortlist init {as_flag('--query', query)}\n\n"
                "To read it as it is, name the columns with --user, --item and --time."
            ) from None

    def _guess_placeholders(self, survey: Survey) -> bool:
        """Returns whether there are any. A zero may as well be the first id, so it is only pointed out."""
        events = self.sections["events"]
        for key, setting in ((USER, "anonymous"), (ITEM, "no_item")):
            found = survey.placeholders(key)
            if (count := found.pop("0", None)) and key == USER:
                self.warnings.append(f"The user '0' has {count:,} events. If it is nobody, list it under `{setting}`.")
            if found:
                events[setting] = list(found)
                self.comments[f"events.{setting}"] = f"taken for placeholders, in {sum(found.values()):,} rows"
        return "anonymous" in events or "no_item" in events

    def _guess_rating(self, survey: Survey, names: list[str]) -> bool:
        """Among the columns that `may_be_ratings` gave. Returns whether one is."""
        names = [
            name
            for name in names
            if is_named_as_value(name) or (are_stars(survey.values_of(name)) and not survey.described_key(name))
        ]
        if len(names) > 1:
            raise InputError(
                f"{listing(names)} could each be the rating. Settle it with --rating COLUMN or --rating none."
            )
        for name in names:
            self.sections["events"]["rating"] = name
            del self.left_out["events"][name]
        return bool(names)

    def _refuse_losing_most_rows(self, survey: Survey, given: Mapping[str, str | None]) -> None:
        """Unless the user has named the column, and so vouched for it."""
        events, account = self.sections["events"], survey.set_aside
        lacking = {role: account.counts[reason] for role, reason in (("user", NO_USER), ("item", NO_ITEM))}
        if 2 * account.rows_kept < account.rows_read and not given.get(
            role := max(lacking, key=lambda role: lacking[role])
        ):
            raise InputError(
                f"{self.source('events').name}: with {quoted(events[role])} as the {role}, {account.summary()} "
                f"would be set aside. Name a fuller column with {flag_of(role)} COLUMN, or say that this is as it "
                f"should be with {as_flag(flag_of(role), events[role])}."
            )

    def _first_batch(self, section: str, batches: Iterator[FileBatch]) -> FileBatch:
        for batch in batches:
            if batch.table.num_rows:
                return batch
            for line, reason in batch.malformed.items():
                raise InputError(f"{batch.file}, line {line}: {reason}. No row matches the header, so correct that.")
        raise InputError(f"{self.source(section).name} has no rows. Export it again, with a header and data.")

    def _guess_columns(
        self, first_batch: FileBatch, rest: Iterator[FileBatch], given: Mapping[str, str | None]
    ) -> dict[str, str]:
        events = self.sections["events"]
        parts = 1 if "query" in events else len(table_files(events["path"], self.workspace))
        among = f" (the first of {parts} files, read as parts of one log)" if parts > 1 else ""
        with naming_file(f"{first_batch.file}{among}"):
            names, cure = first_batch.table.column_names, "Correct --context."
            context = [*dict.fromkeys(require_column(names, name, cure=cure) for name in events.pop("context", ()))]
            spare = [name for name in context if name not in given.values()]
            sample = first_batch.table.drop_columns(spare)
            labels = self._guess_labels(sample, given)
            sample = sample.drop_columns(
                [name for name in labels if name in sample.column_names and name not in given.values()]
            )
            roles = guess_roles(sample, given, events.get("time_format"))
            if (
                not given.get("type")
                and "type" in roles
                and name_rank("type", roles["type"])
                and are_stars(cells_of(sample[roles["type"]]))
            ):
                del roles["type"]  # a `label` or `feedback` of 1 to 5
            roles |= self._guess_list_columns(sample, roles, given, bool(labels))
        events |= roles | ({"labels": labels} if labels else {}) | ({"context": context} if context else {})
        if "time_format" not in events:
            tables = (batch.table for batch in chain([first_batch], rest))
            times = (table[name] for table in tables if (name := find_column(table.column_names, roles["time"])))
            with naming_file(self.source("events").name):
                if time_format := guess_time_format(roles["time"], times):
                    events["time_format"] = time_format
                    self.comments["events.time_format"] = "some dates can be read no other way"
        numbers = [roles[role] for role in ("rating", "quantity") if role in roles]
        self._guess_decimal_mark("events", first_batch, numbers)
        if "quantity" in roles:
            self.comments["events.quantity"] = "zero or less is a return, which only counts as seen"
        return roles

    def _guess_list_columns(
        self, sample: pa.Table, roles: Mapping[str, str], given: Mapping[str, str | None], has_labels: bool
    ) -> dict[str, str]:
        """They are only guessed where the log has impressions. Elsewhere, a `rank` could be anything."""
        config = EventsConfig(path="", type=roles.get("type"))
        types = pc.unique(text_column(sample[config.type])).drop_null().to_pylist() if config.type else []
        is_shown = has_labels or any(is_impression(name, config) for name in types)
        wanted = [role for role in LIST_ROLES if is_shown or given.get(role)]
        found = guess_roles(sample.drop_columns(list(set(roles.values()))), given, None, wanted)
        if "position" in found and pc.min(number_column(sample[found["position"]])).as_py() == 0:
            self.sections["events"]["first_position"] = 0
        return found

    def _guess_labels(self, sample: pa.Table, given: Mapping[str, str | None]) -> dict[str, float]:
        if not (labels := self.sections["events"].pop("labels", {})):
            labels = {} if given.get("type") not in (None, NONE) else guess_labels(sample)
        for label in labels:
            for name in parse_label(label).columns:
                require_column(sample.column_names, name, cure=f"Correct --label. A rule reads like {EXAMPLES}.")
        self.comments["events.labels"] = "each row is a shown item, worth the sum of its labels that hold"
        return dict(labels)

    def _guess_decimal_mark(self, section: str, first_batch: FileBatch, numbers: list[str]) -> None:
        if "decimal" not in self.sections[section]:
            with naming_file(first_batch.file):
                if guess_decimal(first_batch.table.select(numbers), first_batch.delimiter) == ",":
                    self.sections[section]["decimal"] = ","

    def _guess_event_settings(self, survey: Survey) -> None:
        events = self.sections["events"]
        if ratings := survey.rating_range():
            lowest, highest, are_thumbs = ratings
            # A zero among stars is a book that was only shelved. Among values, it says that there was no interest.
            has_negatives = lowest < 0 or (lowest == 0 and (are_thumbs or is_named_as_value(events["rating"])))
            if "min_rating" not in events and has_negatives and highest > 0:
                events["min_rating"] = survey.lowest_positive_rating()
            self.comments["events.rating"] = f"from {lowest:g} to {highest:g}" + (
                "" if "min_rating" in events else "; each is a positive, unless you add min_rating"
            )
            self.comments["events.min_rating"] = "a lower rating only counts as seen"
        elif "min_rating" in events:
            raise InputError(
                f"--min-rating needs ratings, and {self.source('events').name} has none. Name them with --rating."
            )
        if types := survey.event_types():
            flags = {name: FLAGS.get(name.casefold(), False if name == "-1" else None) for name in types}
            is_flag = set(flags.values()) == {False, True}
            events["weights"] = {name: int(bool(flags[name])) if is_flag else type_weight(name, {}) for name in types}
            self.comments["events.type"] = ", ".join(f"{count:,} {name}" for name, count in list(types.items())[:8])
            self.comments["events.weights"] = "by their names; 0 is no positive"
            if not is_flag and len(types) > 1 and all(name.isdigit() for name in types):
                self.warnings.append("The event types are numbers, so all weigh 1. Correct `weights` under [events].")
        if context := slugs(events.get("context", ())):
            found = {name: survey.context_column(name, key) for name, key in context.items()}
            events["per_item"] = [name for name, (per_item, _) in found.items() if per_item]
            self.warnings += [
                f"Each item always has the same {quoted(name)}. Unless a request knows that before the choice is made, "
                "list it under [items] and not as context, or it gives the answer away."
                for name, (per_item, is_fixed) in found.items()
                if is_fixed and not per_item
            ]
            self.comments["events.context"] = "`recommend` and `score` take these too"
            self.comments["events.per_item"] = "those that describe one item in a request, and not the request"
        share = survey.repeat_share()
        events["repeats"] = share >= REPEATS_FROM
        verdict = "may be recommended again" if events["repeats"] else "are not recommended again"
        self.comments["events.repeats"] = (
            f"{share:.1%} of choices come back to an item on a later day, so seen items {verdict}"
        )
        if (times := survey.distinct_times()) < 3:
            self.warnings.append(
                f"The log has {times} distinct time{'s' * (times > 1)}. Training needs at least three, to "
                "split it into train, valid and test: export a longer period."
            )

    def _guess_from_table(self, key: str, survey: Survey) -> None:
        section = _SECTIONS[key]
        first_batch = self._first_batch(section, self._batches(section))
        sample = first_batch.table.slice(0, 50_000)
        with naming_file(first_batch.file):
            self.sections[section]["id"] = id_name = self._id_column(key, sample, survey)
            if time := guess_time_column(sample, id_name):
                self._guess_table_times(section, time, sample[time][:1000].drop_null().to_pylist())
                self.comments[f"{section}.time"] = "an id has several rows, and each holds from its time on"
        sample = sample.drop_columns([id_name, *filter(None, [time])])
        self._add_attributes(section, guess_attributes(sample, of_items=key == ITEM), first_batch)

    def _guess_table_times(self, section: str, name: str, cells: list[Any]) -> None:
        """Dates that could be either way round are taken to be written as the log's are."""
        try:
            columns = (batch.table[name] for batch in self._batches(section))
            spelling = "excel" if are_spreadsheet_days(cells) else guess_time_format(name, columns)
        except InputError:
            if not (spelling := self.sections["events"].get("time_format")):
                raise
        self.sections[section] |= {"time": name} | ({"time_format": spelling} if spelling else {})

    def _id_column(self, key: str, sample: pa.Table, survey: Survey) -> str:
        """The column that has the log's name for the id; or else the best-named one whose values are in the log."""
        role = "item" if key == ITEM else "user"
        in_log = self.sections["events"][role]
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

    def _guess_from_event_rows(self, key: str, sample: pa.Table, first_batch: FileBatch) -> None:
        section = _SECTIONS[key]
        found = guess_attributes(sample, of_items=key == ITEM)
        if found.vectors:
            found.left_out[found.vectors], found.vectors = "vectors need an item table", None
        for name in sample.column_names:
            del self.left_out["events"][name]
        self.left_out["events"] |= found.left_out
        if found.settings():
            decimal = self.sections["events"].get("decimal")
            self.sections[section] = {"decimal": decimal} if decimal and found.numbers else {}
            self.comments[section] = "from the event rows, each time by their latest earlier value"
            self._add_attributes(section, replace(found, left_out={}), first_batch)

    def _add_attributes(self, section: str, found: GuessedAttributes, first_batch: FileBatch) -> None:
        self.sections[section] |= found.settings()
        self.left_out[section] = found.left_out
        if section == "items":
            self.comments["items.text"] = "its words are read with the title's"
            self.comments["items.genres"] = "variety rules spread a list over its values"
            if found.categories and not found.genres:
                self.warnings.append(
                    'No column looks like a genre. For variety rules, add genres = "COLUMN" under [items].'
                )
        self._guess_decimal_mark(section, first_batch, found.numbers)
