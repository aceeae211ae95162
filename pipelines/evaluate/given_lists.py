"""Scores anyone's lists on a release's test requests, beside the release's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from shortlist.columns import ITEM, USER
from shortlist.errors import InputError
from shortlist.io.names import listing
from shortlist.metrics import RELATIONS, Interval, K, bootstrap, ndcg, recall
from shortlist.pipelines.evaluate.held_out import HISTORY, LABELS, OUR_LISTS, read_test_requests
from shortlist.pipelines.evaluate.read_lists import read_lists
from shortlist.release import Release
from shortlist.workspace import Workspace

YOURS = "yours"
SUSPECT_FACTOR = 2  # so many times the release's NDCG suggests a leak


@dataclass(frozen=True)
class Evaluation:
    release: str
    kind: str
    requests: int
    table: pd.DataFrame  # a row each for your lists, the release's and popularity's
    difference: Interval  # in NDCG@10: the release's less yours, paired by user
    notes: list[str]

    @property
    def verdict(self) -> str:
        mean, low, high = self.difference
        return (
            f"On {self.requests:,} test requests ({self.kind}), release {self.release} is "
            f"{RELATIONS[self.difference.finding]} your lists: NDCG@10 {mean:+.4f} (paired 95% interval {low:+.4f} to "
            f"{high:+.4f})."
        )

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(float_format="{:.4f}".format), self.verdict, *self.notes])


def evaluate(workspace: str | Path, lists: Any, *, release: str | None = None, kind: str = "next_click") -> Evaluation:
    """How your own lists do on a release's test. Make them from `known_events` and each request's history alone.

    Args:
        workspace: The folder with shortlist.toml.
        lists: A file or a DataFrame with `user_id`, `item_id` and `rank`; a dict of lists by user; or a function that
            is given each request, with `user_id`, `timestamp`, `history` and `context`, and returns item ids.
        release: The id of a release; by default, the served one.
        kind: "next_click", "return_visit", "new_user" or "new_item".
    """
    chosen = Workspace(workspace).named_or_served(release)
    test = read_test_requests(chosen, kind)
    users, notes = test[USER].to_pylist(), list[str]()
    theirs = read_lists(lists, test, chosen.config.events, notes)
    if not any(map(theirs.get, users)):
        raise InputError(
            f"None of the lists is for a user of the test, such as {listing(users, most=3)}. Make them for the "
            "requests that `shortlist evaluate --export FILE` writes."
        )
    tops = {YOURS: [theirs.get(user, [])[:K] for user in users]} | {name: test[name].to_pylist() for name in OUR_LISTS}
    labels, known = list(map(set, test[LABELS].to_pylist())), _items_of(chosen)
    counts, gains, rows = np.array(list(map(len, labels))), {}, {}
    for name, top in tops.items():
        hits = np.array(list(map(_hits, top, labels)))
        gains[name] = ndcg(hits, counts)
        rows[name] = dict(zip(("ndcg", "ndcg_low", "ndcg_high"), bootstrap(gains[name]), strict=True)) | {
            "hit_rate": hits.any(axis=1).mean(),
            "recall": recall(hits, counts).mean(),
            "coverage": len(known & {item for items in top for item in items}) / len(known),
        }
    notes += _notes(tops[YOURS], known, None if chosen.config.events.repeats else test[HISTORY].to_pylist())
    difference = bootstrap(gains["release"] - gains[YOURS])
    if difference.finding == "worse" and gains[YOURS].mean() > SUSPECT_FACTOR * gains["release"].mean():
        notes.append(
            "So large a lead often means that the lists were made with test events. Learn from `--known` alone."
        )
    return Evaluation(chosen.id, kind, len(users), pd.DataFrame(rows).T, difference, notes)


def _hits(top: list[str], labels: set[str]) -> list[bool]:
    """An item that comes twice takes a slot, and earns nothing the second time."""
    return [item in labels and item not in top[:at] for at, item in enumerate(top)] + [False] * (K - len(top))


def _items_of(release: Release) -> set[str]:
    return set(pq.read_table(release.index_file)[ITEM].to_pylist()[1:])


def _notes(tops: Sequence[list[str]], known: set[str], histories: Sequence[list[str]] | None) -> list[str]:
    slots, notes = sum(map(len, tops)), []
    if lacking := sum(not top for top in tops):
        notes.append(f"{lacking:,} of the {len(tops):,} requests have no list of yours, and count as misses.")
    if short := sum(0 < len(top) < K for top in tops):
        notes.append(f"{short:,} of your lists have fewer than {K} items.")
    if unknown := [item for top in tops for item in top if item not in known]:
        examples = listing(dict.fromkeys(unknown), most=3)
        if len(unknown) == slots:
            raise InputError(
                f"The log has none of your items, such as {examples}. Give each its own row, or write a|b."
            )
        notes.append(f"{len(unknown) / slots:.1%} of your slots hold ids that the log lacks: {examples}.")
    if histories and (seen := sum(len(set(top) & set(past)) for top, past in zip(tops, histories, strict=True))):
        notes.append(f"{seen / slots:.1%} of your slots hold an item of the request's history, which is never a label.")
    return notes
