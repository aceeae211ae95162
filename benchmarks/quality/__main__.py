"""Trains on each log, and prints its test NDCG@10 and what each route and group of features contributed."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

import shortlist
from benchmarks.quality.logs import LOGS, Log
from shortlist.columns import TIME
from shortlist.config import parse_overrides

ROWS = (
    *("ml-100k:last", "ml-1m:last", "ml-1m:next", "ml-1m:future"),
    *("beauty-papers:last", "beauty:last", "retail:future", "deskdrop:next"),
)
TEST_SHARE = 0.1


def protocol_settings(log: Log, protocol: str) -> dict[str, Any]:
    settings = {"events.repeats": log.repeats, "split.ties": "together" if protocol == "future" else "file"}
    if protocol == "last":
        return settings | {"split.kind": "leave-one-out"}
    return settings | {"split.test_from": log.events[TIME].quantile(1 - TEST_SHARE) + pd.Timedelta(microseconds=1)}


def measure(row: str, data: Path, settings: dict[str, Any]) -> list[str]:
    name, protocol = row.split(":")
    log = LOGS[name](data)
    with tempfile.TemporaryDirectory() as folder:
        shortlist.init(*(table if table.shape[1] > 1 else None for table in log[:3]), workspace=folder)
        start = time.perf_counter()
        report = shortlist.train(folder, protocol_settings(log, protocol) | settings).report
        minutes = (time.perf_counter() - start) / 60
    test = report.test["return_visit" if protocol == "future" else "next_click"]
    ndcg = {system: lists.ndcg for system, lists in test.lists.items()}
    gains: dict[str, float] = defaultdict(float)
    for feature, gain in report.ranker.gain.items():
        gains[feature.partition(".")[0]] += gain
    largest_first = sorted(gains.items(), key=lambda pair: -pair[1])
    routes = (f"{route} {found.recall:.2f} ({found.alone:.2f})" for route, found in test.routes.items())
    return [
        f"{row}: NDCG@10 {ndcg['served'].mean:.4f} ({ndcg['served'].low:.4f} to {ndcg['served'].high:.4f}) "
        f"over {test.requests:,} users, trained in {minutes:.1f} minutes",
        f"  popularity {ndcg['popularity'].mean:.4f}, recall alone {ndcg['recall'].mean:.4f}, "
        f"before variety {ndcg['ranker'].mean:.4f}",
        f"  recall at 200 (found by no other route): fused {test.funnel.candidates:.2f}, {', '.join(routes)}",
        f"  share of the trees' gain: {', '.join(f'{group} {gain:.0%}' for group, gain in largest_first)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public logs; docs/quality.md lists its files")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="LOG:PROTOCOL")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    try:
        for row in arguments.only:
            print("\n".join(measure(row, arguments.data, parse_overrides(arguments.set))), flush=True)
    except shortlist.ShortlistError as error:
        parser.exit(1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
