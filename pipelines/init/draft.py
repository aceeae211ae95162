"""The settings that `init` is working out, with a reason for each."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shortlist.columns import ITEM, USER
from shortlist.config.inputs import Source
from shortlist.errors import InputError
from shortlist.io.file_batches import FileBatch
from shortlist.io.tables import naming_file, read_source
from shortlist.pipelines.init.guess_spelling import guess_decimal

SECTIONS = {ITEM: "items", USER: "users"}


@dataclass
class Draft:
    """Settings by section. It starts with what the user gave, and `complete` adds the rest."""

    workspace: Path
    sections: dict[str, dict[str, Any]]
    comments: dict[str, str] = field(default_factory=dict)  # by section or setting: `items`, `events.repeats`
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)  # by section and column: why
    warnings: list[str] = field(default_factory=list)

    def source(self, section: str) -> Source:
        return Source(**{name: value for name, value in self.sections[section].items() if name in Source.model_fields})

    def batches(self, section: str) -> Generator[FileBatch, None, None]:
        yield from read_source(self.source(section), self.workspace)

    def first_batch(self, section: str, batches: Iterator[FileBatch]) -> FileBatch:
        for batch in batches:
            if batch.table.num_rows:
                return batch
            for line, reason in batch.malformed.items():
                raise InputError(f"{batch.file}, line {line}: {reason}. No row matches the header, so correct that.")
        raise InputError(f"{self.source(section).name} has no rows. Export it again, with a header and data.")

    def guess_decimal_mark(self, section: str, first_batch: FileBatch, numbers: list[str]) -> None:
        if "decimal" not in self.sections[section]:
            with naming_file(first_batch.file):
                if guess_decimal(first_batch.table.select(numbers), first_batch.delimiter) == ",":
                    self.sections[section]["decimal"] = ","
