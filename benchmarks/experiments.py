"""In simulated shops: how often equal arms give a winner, and whether a lift is found when it was foretold.

With --workspace, it times requests with and without a second arm instead.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

import shortlist
from shortlist.experiment import Arm, Experiment, Measure
from shortlist.pipelines.experiments.analysis import Analysis, Users, analyse
from shortlist.workspace import Workspace

DAYS, FORECAST_DAY, LONGEST = 30, 8, 150


class Shop(NamedTuple):
    users: int  # over `LONGEST` days
    visits_a_day: float  # of an average user while they stay; some come far more often
    stay_days: float | None  # on average; None if all are there throughout
    shares: tuple[float, float] = (50, 50)


SHOPS = {
    "regulars": Shop(14_000, 0.15, None),
    "passers-by": Shop(120_000, 0.5, 3),
    "regulars, 90 to 10": Shop(40_000, 0.15, None, (90, 10)),
}


def daily_reports(shop: Shop, lift: float, seed: int, measure: Measure = "clicks_per_user") -> Iterator[Analysis]:
    """Users differ widely in how often they come and how readily they click, so their lists are not independent."""
    rng = np.random.default_rng(seed)
    arms = [Arm(name=name, release=name) for name in "AB"]
    experiment = Experiment(id="0", arms=arms, measure=measure, started=0, journal_position=0).with_shares(shop.shares)
    places = (rng.random(shop.users) < shop.shares[1] / 100).astype(int)
    pace = shop.visits_a_day * rng.lognormal(-0.32, 0.8, shop.users)
    readiness = rng.beta(2, 8, shop.users) * (1 + lift * places)
    arrivals = rng.uniform(-10, LONGEST, shop.users) if shop.stay_days else np.zeros(shop.users)
    departures = arrivals + (rng.exponential(shop.stay_days, shop.users) if shop.stay_days else LONGEST)
    (lists, clicks), past = np.zeros((2, shop.users), np.int64), [Users(*np.zeros((4, 0)))]
    for day in range(1, LONGEST + 1):
        here = np.flatnonzero((arrivals < day) & (departures > day - 1))
        lists[here] += (today := rng.poisson(pace[here]))
        clicks[here] += rng.binomial(today, readiness[here].clip(max=1))
        past.append(Users(*(column[lists > 0] for column in (places, lists, clicks, clicks))))
        yield analyse(experiment, past[day], past[day // 2], day)


def false_winners(shop: Shop, runs: int) -> int:
    """Among so many months of two equal arms, read daily."""
    months = (zip(range(DAYS), daily_reports(shop, 0, seed), strict=False) for seed in range(runs))
    return sum(any(report.winner for _, report in month) for month in months)


def foretold_and_found(shop: Shop, seed: int) -> tuple[float, float, float]:
    """Of a lift of 10%: the days by which the report of `FORECAST_DAY` thought it likely and sure, and the true day."""
    likely = sure = found = np.inf
    for day, report in enumerate(daily_reports(shop, 0.1, seed), start=1):
        found = min(found, day if report.winner == "B" else np.inf)
        if day == FORECAST_DAY and report.days_left is not None and report.days_left_to_be_sure is not None:
            likely, sure = day + report.days_left, day + report.days_left_to_be_sure
        if day >= FORECAST_DAY and found <= day:
            break
    return likely, sure, found


def simulate(runs: int) -> None:
    for name, shop in SHOPS.items():
        likely, sure, found = np.array([foretold_and_found(shop, seed) for seed in range(runs // 5)]).T
        print(f"{name}: equal arms gave a winner in {false_winners(shop, runs)} of {runs} months.")
        print(
            f"  A lift of 10% was foretold for day {np.median(likely):.0f} and found on day {np.median(found):.0f}, "
            f"as medians. {np.mean(found <= np.ceil(sure)):.0%} were found by the day that was foretold for 80%."
        )


def time_arms(workspace: Path, requests: int = 300, rounds: int = 15) -> None:
    """On a scratch copy. The set-ups take turns, so that a change in the machine's speed meets all alike."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(workspace, Path(scratch, "workspace"), symlinks=True))
        served = Workspace(folder).require_served()
        twin = shutil.copytree(served.folder, served.folder.with_name("0-twin"))
        recommenders = {"no experiment": shortlist.Recommender.open(folder)}
        shortlist.start_experiment(folder, served.id, twin.name)
        recommenders["two releases, with their lists logged"] = shortlist.Recommender.open(folder)
        users = [user.user_id for user in recommenders["no experiment"].sample_users(200)]
        seconds: dict[str, list[float]] = {name: [] for name in recommenders}
        for _ in range(rounds + 1):
            for name, recommender in recommenders.items():
                start = perf_counter()
                for at in range(requests):
                    recommender.recommend(users[at % len(users)])
                seconds[name].append((perf_counter() - start) / requests)
        shortlist.stop_experiment(folder)
    for name, times in seconds.items():
        ratio = np.median(np.divide(times, seconds["no experiment"])[1:])
        print(f"{name}: {1000 * np.median(times[1:]):.3f} ms a request, {ratio - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--workspace", type=Path, help="A trained one.")
    arguments = parser.parse_args()
    if arguments.workspace:
        time_arms(arguments.workspace)
    else:
        simulate(arguments.runs)


if __name__ == "__main__":
    main()
