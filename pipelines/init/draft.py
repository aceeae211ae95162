"""Works out the settings for a log and its tables, and a reason for each."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from shortlist.columns import ITEM, USER
from shortlist.config import parse_config
from shortlist.errors import InputError
from shortlist.io.events import type_weight
from shortlist.io.file_batches import FileBatch
from shortlist.io.ids import id_column
from shortlist.io.names import find_column, listing, name_key, quoted
from shortlist.io.tables import naming_file, read_file_batches, table_files
from shortlist.pipelines.init.guess_attributes import Attributes, guess_attributes
from shortlist.pipelines.init.guess_roles import guess_roles, name_rank
from shortlist.pipelines.init.guess_spelling import guess_decimal, guess_time_format
from shortlist.pipelines.init.survey import Survey

REPEATS_FROM = 0.03  # the share of comebacks from which seen items may be recommended again
_MOST_OTHER_COLUMNS = 100
_SECTIONS = {ITEM: "items", USER: "users"}


@dataclass
class Draft:
    """Settings by section. It starts with what the user gave, and `complete` adds the rest."""

    workspace: Path
    sections: dict[str, dict[str, Any]]
    comments: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)  # by section and column: why
    warnings: list[str] = field(default_factory=list)

    def complete(
        self, given_roles: Mapping[str, str | None], database: duckdb.DuckDBPyConnection, scratch: Path
    ) -> Survey:
        events = self.sections["events"]
        with closing(self._batches("events")) as batches:
            head = self._head("events", batches)
            roles = self._read_columns(head, batches, given_roles)
        others = [name for name in head.table.column_names if name not in roles.values()]
        self.left_out["events"] = dict.fromkeys(others, "describes the event, not its item or user")
        without_table = [key for key, section in _SECTIONS.items() if section not in self.sections]
        others = others[:_MOST_OTHER_COLUMNS] if without_table else []

        survey = Survey(parse_config({"events": events}, "init").events, self.workspace, others, database, scratch)
        self._read_meaning(survey)
        owners = {name: survey.owner(name) for name in others}
        for key in _SECTIONS:
            owned = [name for name in others if owners[name] == key]
            if key not in without_table:
                self._describe_table(key, survey)
                self.left_out["events"] |= dict.fromkeys(owned, f"the {_SECTIONS[key]} have a table of their own")
            elif owned:
                self._describe_event_rows(key, survey.one_row_each(key, owned), head)
        if not without_table:
            self.left_out["events"] = dict.fromkeys(self.left_out["events"], "attributes come from the two tables")
        return survey

    def _batches(self, section: str) -> Generator[FileBatch, None, None]:
        settings = self.sections[section]
        yield from read_file_batches(settings["path"], settings.get("encoding"), self.workspace)

    def _head(self, section: str, batches: Iterator[FileBatch]) -> FileBatch:
        for batch in batches:
            if batch.table.num_rows:
                return batch
            for line, reason in batch.malformed.items():
                raise InputError(f"{batch.file}, line {line}: {reason}. No row matches the header, so correct that.")
        raise InputError(f"{self.sections[section]['path']} has no rows. Export it again, with a header and data.")

    def _read_columns(
        self, head: FileBatch, rest: Iterator[FileBatch], given: Mapping[str, str | None]
    ) -> dict[str, str]:
        events = self.sections["events"]
        parts = len(table_files(events["path"], self.workspace))
        with naming_file(
            f"{head.file} (the first of {parts} files, read as parts of one log)" if parts > 1 else head.file
        ):
            roles = guess_roles(head.table, given, events.get("time_format"))
        events |= roles
        if "time_format" not in events:
            tables = (batch.table for batch in chain([head], rest))
            times = (table[name] for table in tables if (name := find_column(table.column_names, roles["time"])))
            with naming_file(events["path"]):
                if time_format := guess_time_format(roles["time"], times):
                    events["time_format"] = time_format
                    self.comments["events.time_format"] = "some dates can be read no other way"
        self._set_decimal("events", head, [roles[role] for role in ("rating", "quantity") if role in roles])
        if "quantity" in roles:
            self.comments["events.quantity"] = "zero or less is a return, which only counts as seen"
        return roles

    def _set_decimal(self, section: str, head: FileBatch, numbers: list[str]) -> None:
        if "decimal" not in self.sections[section]:
            with naming_file(head.file):
                if guess_decimal(head.table.select(numbers), head.delimiter) == ",":
                    self.sections[section]["decimal"] = ","

    def _read_meaning(self, survey: Survey) -> None:
        events = self.sections["events"]
        if ratings := survey.rating_range():
            lowest, highest, are_thumbs = ratings
            if "min_rating" not in events and are_thumbs and lowest < highest == 1:
                events["min_rating"] = 1
            self.comments["events.rating"] = f"from {lowest:g} to {highest:g}" + (
                "" if "min_rating" in events else "; each is a positive, unless you add min_rating"
            )
            self.comments["events.min_rating"] = "a lower rating only counts as seen"
        elif "min_rating" in events:
            raise InputError(f"--min-rating needs ratings, and {events['path']} has none. Name them with --rating.")
        if types := survey.event_types():
            is_flag = set(types) in ({"0", "1"}, {"-1", "1"}, {"-1", "0", "1"})
            events["weights"] = {name: int(name == "1") if is_flag else type_weight(name, {}) for name in types}
            self.comments["events.type"] = ", ".join(f"{count:,} {name}" for name, count in list(types.items())[:8])
            self.comments["events.weights"] = "by their names; 0 only counts as seen"
        share = survey.comeback_share()
        events["repeats"] = share >= REPEATS_FROM
        verdict = "may be recommended again" if events["repeats"] else "are not recommended again"
        self.comments["events.repeats"] = (
            f"{share:.1%} of choices come back to an item on a later day, so seen items {verdict}"
        )
        for user, count in survey.placeholder_users().items():
            self.warnings.append(
                f"The user {quoted(user)} has {count:,} events. If it stands for nobody, "
                f"add anonymous = [{quoted(user)}] under [events]."
            )
        if (moments := survey.moments()) < 3:
            self.warnings.append(
                f"The log has {moments} distinct time{'s' * (moments > 1)}. Training needs at least three, to "
                "split it into train, valid and test: export a longer period."
            )

    def _describe_table(self, key: str, survey: Survey) -> None:
        section = _SECTIONS[key]
        head = self._head(section, self._batches(section))
        sample = head.table.slice(0, 50_000)
        with naming_file(head.file):
            self.sections[section]["id"] = own_id = self._id_column(key, sample, survey)
        self._add(section, guess_attributes(sample.drop_columns(own_id), of_items=key == ITEM), head)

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

    def _describe_event_rows(self, key: str, sample: pa.Table, head: FileBatch) -> None:
        section = _SECTIONS[key]
        found = guess_attributes(sample, of_items=key == ITEM)
        for name in sample.column_names:
            del self.left_out["events"][name]
        self.left_out["events"] |= found.left_out
        if found.settings():
            decimal = self.sections["events"].get("decimal")
            self.sections[section] = {"decimal": decimal} if decimal and found.numbers else {}
            self.comments[section] = "from the event rows, by their first value, since later ones would leak"
            self._add(section, replace(found, left_out={}), head)

    def _add(self, section: str, found: Attributes, head: FileBatch) -> None:
        self.sections[section] |= found.settings()
        self.left_out[section] = found.left_out
        if section == "items":
            self.comments["items.genres"] = "variety rules spread a list over its values"
            if found.categories and not found.genres:
                self.warnings.append(
                    'No column looks like a genre. For variety rules, add genres = "COLUMN" under [items].'
                )
        self._set_decimal(section, head, found.numbers)
