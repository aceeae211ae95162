"""Rounds of serve, record and train, in a simulated shop whose tastes and position bias are known.

    python -m benchmarks.closed_loop [--rounds 5] [--seed 0]

The shop's old lists favour some middling items. They always have the item `worse` first, and `better` fifth.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import shortlist
from shortlist.arrays import Array

USERS, ITEMS, GENRES, K = 300, 120, 6, 10
WORSE, BETTER = 0, 1  # everyone likes these two alike, whatever their genre
EXAMINATIONS = 1 / np.arange(1, K + 1)
START, SECONDS_APART, CLICK_AFTER = 1_700_000_000, 60, 5
SERVING = "\n[serving]\nlog_lists = true\nexplore = 0.1\n"


class Shop:
    def __init__(self, seed: int = 0) -> None:
        self._rng, self.now = np.random.default_rng(seed), START
        quality = self._rng.uniform(0.1, 0.9, ITEMS)
        is_their_genre = np.arange(USERS)[:, None] % GENRES == np.arange(ITEMS) % GENRES
        self.appeal: Array = quality * np.where(is_their_genre, 1, 0.2)  # the chance of a click, once looked at
        self.appeal[:, WORSE], self.appeal[:, BETTER] = 0.3, 0.6
        self.favoured = np.exp(-8 * np.abs(quality - 0.35))
        self.favoured[[WORSE, BETTER]] = 0

    @staticmethod
    def items() -> pd.DataFrame:
        return pd.DataFrame({"item_id": range(ITEMS), "genre": [f"genre {item % GENRES}" for item in range(ITEMS)]})

    def visits(self, count: int) -> Iterator[int]:
        for user in self._rng.integers(USERS, size=count).tolist():
            self.now += SECONDS_APART
            yield user

    def old_log(self, lists: int) -> pd.DataFrame:
        rows = []
        for user in self.visits(lists):
            others = self._rng.choice(ITEMS, K - 2, replace=False, p=self.favoured / self.favoured.sum()).tolist()
            items, request = [WORSE, *others[:3], BETTER, *others[3:]], f"old {self.now}"
            rows += [
                self._event(user, item, request, "impression") | {"position": at} for at, item in enumerate(items, 1)
            ]
            rows += self.clicks(user, items, request)
        return pd.DataFrame(rows)

    def clicks(self, user: int, items: Sequence[int], request_id: str) -> list[dict[str, Any]]:
        is_taken = self._rng.random(len(items)) < self.chances(user, items)
        return [
            self._event(user, item, request_id, "click", CLICK_AFTER) for item in np.array(items)[is_taken].tolist()
        ]

    def chances(self, user: int, items: Sequence[int]) -> Array:
        return np.asarray(self.appeal[user, items] * EXAMINATIONS[: len(items)])

    def _event(self, user: int, item: int, request_id: str, kind: str, delay: int = 0) -> dict[str, Any]:
        return {
            "user_id": user,
            "item_id": item,
            "timestamp": self.now + delay,
            "event_type": kind,
            "request_id": request_id,
        }


class Round(NamedTuple):
    clicks_per_list: float  # expected, by the true tastes
    lists: list[list[int]]
    better_by_score: float  # the share of the users for whom `better` comes before `worse`
    better_by_recommend: float


def open_shop(shop: Shop, folder: Path, lists: int, settings: Mapping[str, Any]) -> None:
    shortlist.init(shop.old_log(lists), shop.items(), workspace=folder)
    with (folder / "shortlist.toml").open("a") as file:
        file.write(SERVING)
    shortlist.train(folder, settings)


def serve_round(shop: Shop, folder: Path, count: int) -> Round:
    """Only the clicks are recorded. What was shown comes from the log of served lists."""
    recommender, lists, expected = shortlist.Recommender.open(folder), [], []
    for user in shop.visits(count):
        answer = recommender.recommend(user, K, timestamp=shop.now)
        lists.append(items := [int(entry.item_id) for entry in answer])
        expected.append(shop.chances(user, items).sum())
        if clicks := shop.clicks(user, items, answer.request_id):
            recommender.record(clicks)
    others, users = list(range(2, ITEMS)), range(0, USERS, 5)
    by_score = [recommender.score(user, [WORSE, BETTER])[0].item_id == str(BETTER) for user in users]
    by_recommend = [
        recommender.recommend(user, exclude=others, explain=True)[0].item_id == str(BETTER) for user in users
    ]
    return Round(float(np.mean(expected)), lists, float(np.mean(by_score)), float(np.mean(by_recommend)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lists", type=int, default=2000, help="in the old log, and in each round")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recipe", default="default")
    options = parser.parse_args()
    shop, settings, favourites = Shop(options.seed), {"recipe": options.recipe}, None
    best = (np.sort(shop.appeal)[:, ::-1][:, :K] @ EXAMINATIONS).mean()
    print(f"The best possible lists get {best:.2f} clicks each.")
    print("round  clicks a list  slots of round 0's ten favourites  `better` first: in score  in recommend")
    with TemporaryDirectory() as name:
        open_shop(shop, folder := Path(name), options.lists, settings)
        for number in range(options.rounds + 1):
            if number and (objections := shortlist.train(folder, settings).objections):
                print(f"Held back: {objections}")
            clicks, lists, by_score, by_recommend = serve_round(shop, folder, options.lists)
            favourites = np.argsort(-np.bincount(np.ravel(lists)))[:K] if favourites is None else favourites
            share = np.isin(lists, favourites).mean()
            print(f"{number:5}  {clicks:13.2f}  {share:33.0%}  {by_score:25.0%}  {by_recommend:12.0%}")


if __name__ == "__main__":
    main()
