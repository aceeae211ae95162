"""Runs the chosen measurements, and prints each row of a Markdown table as it comes."""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.speed.bench import Bench, train_default
from benchmarks.speed.conditions import conditions
from benchmarks.speed.rows import commands, decisions, historical, http, offline, redis, requests, unusual, writes
from benchmarks.speed.table import HEADER, Row

MEASUREMENTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "recommend": requests.recommend,
    "score": requests.score,
    "http": http.throughput,
    "trees": requests.trees,
    "historical": historical.retrieval,
    "batch": offline.batch,
    "quick": offline.quick,
    "stages": requests.stages,
    "help": commands.help_text,
    "init": commands.init,
    "start": commands.start,
    "read-only": commands.read_only_start,
    "heavy-user": unusual.heavy_user,
    "cold-user": unusual.cold_user,
    "filter": unusual.narrow_filter,
    "explain": unusual.explain,
    "similar": unusual.similar,
    "cart": unusual.cart,
    "evaluate": decisions.evaluate,
    "experiment": decisions.experiment,
    "event": writes.event_to_answer,
    "record": writes.record_file,
    "redis": redis.beside_sqlite,
    "train-stages": offline.train_stages,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Times Shortlist's interfaces.")
    parser.add_argument("--data", type=Path, help="A folder with MovieLens 1M or 100K, as GroupLens ships it.")
    parser.add_argument("--workspace", type=Path, help="A trained workspace of any log. Only copies of it are changed.")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, metavar="NAME", help=", ".join(MEASUREMENTS))
    parser.add_argument("--scale", type=float, default=1, help="Multiplies counts and durations; 0.02 is a smoke test.")
    arguments = parser.parse_args()
    if not (arguments.data or arguments.workspace):
        parser.error("give --data (DATA= to make), --workspace, or both")
    if arguments.scale <= 0:
        parser.error("--scale must be above zero")
    return arguments


def measure(bench: Bench, name: str) -> bool:
    """A failure is a row too, and does not cost the others their run."""
    start = perf_counter()
    try:
        for row in MEASUREMENTS[name](bench):
            print(row, flush=True)
    except Exception:
        traceback.print_exc()
        print(Row(name, "failed"), flush=True)
        return False
    print(f"({name} took {perf_counter() - start:.0f} s)", file=sys.stderr)
    return True


def main() -> None:
    arguments = parse_arguments()
    data = arguments.data and arguments.data.resolve()
    with TemporaryDirectory(prefix="shortlist-speed-") as scratch:
        workspace = arguments.workspace or train_default(data, Path(scratch, "default"))
        bench = Bench(workspace, data, Path(scratch), arguments.scale)
        print(*conditions(bench), "", HEADER, sep="\n", flush=True)
        failed = [name for name in arguments.only or MEASUREMENTS if not measure(bench, name)]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
