"""Rows that cannot be used: each is written down with its line and reason, and too many are an error."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from shortlist.io.events import Rejection
from shortlist.io.file_batches import FileBatch
from shortlist.io.names import printable
from shortlist.io.output import Write

SET_ASIDE_SCHEMA = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


class SetAside:
    """The account of one table. `write`, if given, gets the rows as tables of `SET_ASIDE_SCHEMA`."""

    def __init__(self, write: Write | None = None) -> None:
        self.write = write
        self.rows_read = 0
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # the first place of each reason

    def add(self, batch: FileBatch, rejected: Sequence[Rejection]) -> None:
        """Takes note of a batch: the lines that its reader could not parse, and the rows that cleaning rejected."""
        self.rows_read += batch.table.num_rows + len(batch.malformed)
        lines = batch.lines.to_pylist() if rejected else []
        faults = [(line, reason, reason) for line, reason in batch.malformed.items()]
        faults += [(lines[rejection.row], rejection.reason, str(rejection)) for rejection in rejected]
        faults.sort()
        file = printable(str(batch.file))
        for line, reason, detail in faults:
            self.counts[reason] += 1
            if reason not in self.examples:
                self.examples[reason] = f"{file}, line {line}: {detail}"
        if faults and self.write:
            numbers, _, details = zip(*faults, strict=True)
            self.write(pa.table([[file] * len(faults), numbers, details], schema=SET_ASIDE_SCHEMA))

    @property
    def rows_kept(self) -> int:
        return self.rows_read - self.counts.total()

    def fatal_reasons(self, ordinary: Sequence[str], max_malformed: float, *, needs_a_row: bool = True) -> list[str]:
        """The policy on bad rows: the reasons for which the whole table is refused, in the order first met, or none.

        Args:
            ordinary: The reasons that any number of rows may have. A row with another reason is malformed.
            max_malformed: The share of malformed rows to allow. Ten are always allowed, unless they are most rows.
            needs_a_row: Whether the table is also refused if all of its rows were set aside.
        """
        faults = [reason for reason in self.counts if reason not in ordinary]
        malformed = sum(self.counts[reason] for reason in faults)
        if malformed > max_malformed * self.rows_read and (malformed > 10 or 2 * malformed > self.rows_read):
            return faults
        if needs_a_row and not self.rows_kept:
            return faults or list(self.counts)
        return []

    def summary(self) -> str:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.counts.most_common())
        return f"{self.counts.total():,} of {self.rows_read:,} rows ({reasons})"
