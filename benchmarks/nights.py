"""Trains night after night on a growing export, and counts the clean and the ruined ones that are held back."""

import argparse
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import shortlist
from benchmarks.quality.logs import read
from shortlist.columns import ITEM, TIME, USER
from shortlist.progress import console
from shortlist.release import Backtest

# Each log's file, and how many of its events the first night has.
LOGS = {
    "deskdrop": ("deskdrop/users_interactions.csv", 6000),
    "ml-100k": ("ml-100k/u.data", 12_000),
    "retail": ("online-retail/online_retail.csv.gz", 12_000),
}
DAY = pd.Timedelta(days=1)


def shuffled(column: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    return lambda events: events.assign(**{column: np.random.default_rng(0).permutation(events[column])})


def newest_day_shuffled(events: pd.DataFrame) -> pd.DataFrame:
    is_new = events[TIME] >= events[TIME].max().floor("D")
    return pd.concat([events[~is_new], shuffled(ITEM)(events)[is_new]])


RUINS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "shuffled items": shuffled(ITEM),
    "six days short": lambda events: events[events[TIME] < events[TIME].max() - 6 * DAY],
    "doubled": lambda events: pd.concat([events, events]),
    "newest day shuffled": newest_day_shuffled,
    "shuffled users": shuffled(USER),
    "newest day doubled": lambda events: pd.concat([events, events[events[TIME] >= events[TIME].max().floor("D")]]),
}


def is_held(folder: Path, events: pd.DataFrame, label: str) -> bool:
    events.to_parquet(folder / "events.parquet", index=False)
    trained = shortlist.train(folder, {"recipe": "quick"})
    backtest = trained.release.read(Backtest)
    figures = "no backtest"
    if backtest.difference:
        mean, low, high = (value / (backtest.served_ndcg or 1) for value in backtest.difference)
        figures = (
            f"{mean:+.0%} ({low:+.0%} to {high:+.0%}) of {backtest.served_ndcg:.3f} on {backtest.requests} requests"
        )
    verdict = f"held: {'; '.join(trained.objections)}" if trained.objections else "promoted"
    print(f"{label}: {figures}; {verdict}", flush=True)
    return bool(trained.objections)


def simulate(name: str, data: Path, nights: int, scratch: Path) -> Counter[tuple[str, bool]]:
    """Every other night, one kind of ruin is tried too, on a copy of the workspace."""
    events = read(data / LOGS[name][0]).events.sort_values(TIME, kind="stable")
    ends = events[TIME][LOGS[name][1] :].dt.ceil("D").unique()
    folder, outcomes = scratch / name, Counter[tuple[str, bool]]()
    folder.mkdir()
    events[events[TIME] < ends[0]].to_parquet(folder / "events.parquet", index=False)
    shortlist.init(folder / "events.parquet", workspace=folder)
    shortlist.train(folder, {"recipe": "quick"})
    for night, end in enumerate(ends[1 : nights + 1]):
        export, label = events[events[TIME] < end], f"{name} {end:%Y-%m-%d}"
        if night % 2:
            ruin = list(RUINS)[night // 2 % len(RUINS)]
            copy = Path(shutil.copytree(folder, scratch / f"{name}-{night}", symlinks=True))
            outcomes[ruin, is_held(copy, RUINS[ruin](export), f"{label}, {ruin}")] += 1
            shutil.rmtree(copy)
        outcomes["clean", is_held(folder, export, label)] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public logs; docs/quality.md lists its files")
    parser.add_argument("--only", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--nights", type=int, default=20, help="for each log")
    arguments, outcomes = parser.parse_args(), Counter[tuple[str, bool]]()
    console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            outcomes += simulate(name, arguments.data, arguments.nights, Path(scratch))
    for kind in ("clean", *RUINS):
        print(f"{kind}: held {outcomes[kind, True]} of {outcomes[kind, True] + outcomes[kind, False]}")


if __name__ == "__main__":
    main()
