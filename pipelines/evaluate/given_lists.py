"""Scores anyone's lists on a release's test requests, beside the release's own."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.columns import CONTEXT, ITEM, RANK, SCORE, TIME, USER
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.attributes import DEFAULT_SEPARATOR, is_list, split_values
from shortlist.io.ids import id_column, id_text
from shortlist.io.names import find_column, listing, quoted, require_column
from shortlist.io.numbers import read_number
from shortlist.io.tables import naming_file, read_batches, to_arrow
from shortlist.metrics import Interval, K, bootstrap, ndcg, recall
from shortlist.pipelines.evaluate.held_out import HISTORY, LABELS, OUR_LISTS, read_test_requests
from shortlist.release import Release
from shortlist.workspace import Workspace

YOURS = "yours"
WHOLE_LISTS = ("items", "item_ids", "recommendations")  # names for a column that has each user's list in one cell
SUSPECT_FACTOR = 2  # so many times the release's NDCG suggests a leak

Lists = dict[str, list[str]]  # by user


class HeldOutRequest(NamedTuple):
    user_id: str
    timestamp: datetime
    history: list[str]  # the items of all the user's earlier events, oldest first
    context: dict[str, Any]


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
        relation = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
        mean, low, high = self.difference
        return (
            f"On {self.requests:,} test requests ({self.kind}), release {self.release} is "
            f"{relation[self.difference.finding]} your lists: NDCG@10 {mean:+.4f} (paired 95% interval {low:+.4f} to "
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
    if callable(lists):
        theirs = _asked_of(lists, test)
    elif isinstance(lists, Mapping):
        theirs = {id_text(user): _ids(items, user) for user, items in lists.items()}
    else:
        theirs = _read(lists, chosen.config.events, test[USER].combine_chunks(), notes)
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


def _asked_of(function: Callable[[HeldOutRequest], Any], test: pa.Table) -> Lists:
    rows = test.select([name for name in (USER, TIME, HISTORY, CONTEXT) if name in test.column_names]).to_pylist()
    requests = (HeldOutRequest(row[USER], row[TIME], row[HISTORY], json.loads(row.get(CONTEXT, "{}"))) for row in rows)
    return {request.user_id: _ids(function(request), request.user_id) for request in requests}


def _ids(items: Any, user: object) -> list[str]:
    """A dict holds each item's score, and a pair is an item with its score."""
    if isinstance(items, str | bytes | Set | pd.DataFrame) or not isinstance(items, Iterable):
        raise InputError(f"The list of {quoted(user)} is a {type(items).__name__}. Give item ids, the best first.")
    best_first = sorted(items, key=items.__getitem__, reverse=True) if isinstance(items, Mapping) else items
    return [id_text(item[0] if isinstance(item, tuple) else item) for item in islice(best_first, K)]


def _read(source: Any, config: EventsConfig, users: pa.Array, notes: list[str]) -> Lists:
    """Items go by their rank, or else by falling score, or else by the order of the rows. Each counts once."""
    is_file, done = isinstance(source, str | os.PathLike), 0
    entries: dict[str, list[tuple[float, list[str]]]] = {}
    for table in read_batches(source) if is_file else [to_arrow(source)]:
        with naming_file(source if is_file else "The table"):
            names, cure = table.column_names, "Give a row for each item of each list: user_id, item_id, rank."
            user = require_column(names, USER, config.user, "user", cure=cure)
            item = find_column(names, *WHOLE_LISTS) or require_column(names, ITEM, config.item, "item", cure=cure)
            rank, score = find_column(names, RANK, "position"), find_column(names, SCORE)
            owners, order = id_column(table[user]), rank or score
            if owners.null_count:
                raise InputError(
                    f"Row {done + owners.to_pylist().index(None) + 1} has no usable {quoted(user)}. Give it one."
                )
            rows = np.flatnonzero(pc.is_in(owners, users))
            some, has_lists = table.take(rows), item == find_column(names, *WHOLE_LISTS)
            cells = some[item].to_pylist() if has_lists or pa.types.is_list(some[item].type) else _single(some[item])
            places = map(read_number, some[order].to_pylist()) if order else [0.0] * len(rows)
            for row, owner, cell, place in zip(rows, owners.take(rows).to_pylist(), cells, places, strict=True):
                if place is None or not (has_lists or cell):
                    column = order if place is None else item
                    raise InputError(f"Row {done + row + 1} has no usable {quoted(column)}. Give it one.")
                entries.setdefault(owner, []).append(
                    (place if rank else -place, split_values(cell, DEFAULT_SEPARATOR) or [])
                )
            done += len(table)
    if done and not order and any(len(rows) > 1 for rows in entries.values()):
        notes.append(f"There is no column {RANK} or {SCORE}, so each user's rows were taken in their order.")
    return {
        user: list(dict.fromkeys(item for _, items in sorted(rows, key=lambda entry: entry[0]) for item in items))
        for user, rows in entries.items()
    }


def _single(column: pa.ChunkedArray) -> list[Any]:
    """An id may hold the separator of a list."""
    return [cell if is_list(cell) else cell and [cell] for cell in id_column(column).to_pylist()]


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
