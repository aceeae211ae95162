"""Rows that cannot be used: each is written down with its line and reason, and counted."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from shortlist.io.events import Rejection
from shortlist.io.file_batches import FileBatch
from shortlist.io.names import printable
from shortlist.io.output import Write

SET_ASIDE_SCHEMA = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


class SetAside:
    """The account of one table."""

    def __init__(self, write: Write | None = None) -> None:
        self._write = write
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
        if faults and self._write:
            numbers, _, details = zip(*faults, strict=True)
            self._write(pa.table([[file] * len(faults), numbers, details], schema=SET_ASIDE_SCHEMA))

    def take_over(self, other: "SetAside") -> None:
        self.rows_read, self.counts, self.examples = other.rows_read, other.counts, other.examples

    def too_many(self, reasons: Sequence[str], allowed_share: float) -> bool:
        """A handful of bad rows is never many, unless they are most of the file."""
        count = sum(self.counts[reason] for reason in reasons)
        return count > allowed_share * self.rows_read and (count > 10 or 2 * count > self.rows_read)

    def summary(self) -> str:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.counts.most_common())
        return f"{self.counts.total():,} of {self.rows_read:,} rows ({reasons})"
