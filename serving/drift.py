"""How far the ranker's features have moved since a release was made.

The latest users are taken through the funnel, once as training ends and again when asked. Sampling both times in the
same way leaves only what has really changed.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats
from shortlist.columns import CONTEXT, USER
from shortlist.files import replacing
from shortlist.funnel import AT_ONCE
from shortlist.metrics import K
from shortlist.request import Request
from shortlist.serving.loaded_release import LoadedRelease

USERS, STRIDE, BINS = 300, 8, 10  # of each user's candidates, one in `STRIDE` counts
LARGE_SHIFT = 0.25  # of the population stability index, by the usual rule
MATERIAL = 0.1  # as a share of the range between the outer deciles, or of the values that are missing
OF_THE_CLOCK = ("time.hour", "time.weekday", "activity.idle_seconds")  # they tell when the sample was taken


class Histogram(BaseModel):
    deciles: list[float]  # from the lowest value to the highest. The distinct ones are the edges of the bins
    shares: list[float]  # of each bin, and last of the missing values


class Baseline(BaseModel):
    users: int
    features: dict[str, Histogram]


class Sample(NamedTuple):
    users: int
    features: dict[str, Floats]
    top_items: Codes  # of the users' lists, before the rules


def latest_users(*sources: pa.Table) -> pa.Table:
    """The last few distinct ones, with their contexts, among some tables of events that are in order of time."""
    contexts: dict[str, str | None] = {}
    for events in reversed(sources):
        for user, context in zip(*(reversed(events[name].to_pylist()) for name in (USER, CONTEXT)), strict=True):
            if len(contexts) < USERS:
                contexts.setdefault(user, context)
    return pa.table(
        [pa.array(list(column)[::-1], pa.string()) for column in (contexts, contexts.values())], [USER, CONTEXT]
    )


def write_baseline(loaded: LoadedRelease, users: pa.Table) -> None:
    sample, histograms = sample_of(loaded, users), {}
    for name, values in sample.features.items():
        deciles = _deciles(values)
        histograms[name] = Histogram(deciles=deciles.tolist(), shares=_shares(values, deciles).tolist())
    with replacing(loaded.release.drift_baseline_file) as draft:
        draft.write_text(Baseline(users=sample.users, features=histograms).model_dump_json(), "utf-8")


def sample_now(loaded: LoadedRelease, fresh: pa.Table) -> Sample:
    """`fresh` has the positives since the release. Until they have enough users, the release's own fill in."""
    file = loaded.release.latest_users_file
    return sample_of(loaded, latest_users(*([pq.read_table(file)] if file.exists() else []), fresh))


def sample_of(loaded: LoadedRelease, users: pa.Table) -> Sample:
    of_requests = [field.name for field in loaded.funnel.model.schema.context if not field.per_item]
    requests, names = [], loaded.funnel.assemble.names
    for user, text in zip(users[USER].to_pylist(), users[CONTEXT].to_pylist(), strict=True):
        context = {name: value for name, value in json.loads(text or "{}").items() if name in of_requests}
        requests.append(Request().model_copy(update={"user_id": user, "context": context}))
    columns, top_items = [np.empty((len(names), 0), np.float32)], [NO_ITEMS]
    for start in range(0, len(requests), AT_ONCE // 4):  # a few at a time, so that real requests wait little
        with loaded.reader.lock:
            for queries in loaded.queries(requests[start : start + AT_ONCE // 4]):
                for ranked in loaded.funnel.rank(queries):
                    columns.append(ranked.matrix[:, len(columns) % STRIDE :: STRIDE])
                    top_items.append(ranked.candidates.items[np.argsort(-ranked.scores)[:K]])
    return Sample(len(requests), dict(zip(names, np.hstack(columns), strict=True)), np.concatenate(top_items))


def drifted(loaded: LoadedRelease, sample: Sample, gain: Mapping[str, float]) -> dict[str, float] | None:
    """The stability index of each feature that the ranker uses and that has shifted far. None without a baseline."""
    if not (sample.users and (file := loaded.release.drift_baseline_file).exists()):
        return None
    baseline, found = Baseline.model_validate_json(file.read_bytes()), {}
    # What two samples of one population would score on average. One user's candidates are alike, so users count.
    by_chance = (BINS - 1) * (1 / baseline.users + 1 / sample.users)
    for name, share in gain.items():
        if share and name not in OF_THE_CLOCK and (histogram := baseline.features.get(name)):
            values, deciles = sample.features[name], np.array(histogram.deciles, np.float32)
            before, after = np.array(histogram.shares), _shares(values, deciles)
            is_material = abs(after[-1] - before[-1]) > MATERIAL or _have_moved(deciles, _deciles(values))
            if is_material and (index := stability_index(before, after)) > LARGE_SHIFT + by_chance:
                found[name] = index
    return found


def stability_index(before: Array, after: Array) -> float:
    before, after = before.clip(0.005), after.clip(0.005)  # an empty bin would make it infinite
    return float(((after - before) * np.log(after / before)).sum())


def _deciles(values: Floats) -> Floats:
    known = values[np.isfinite(values)]
    return np.quantile(known, np.arange(BINS + 1) / BINS, method="nearest") if len(known) else known


def _have_moved(before: Floats, after: Floats) -> bool:
    """Many items share one age, so a single day carries them all over an edge. That alone is no drift."""
    return len(before) != len(after) or bool(
        len(before) and np.abs(after - before)[1:-1].mean() > MATERIAL * np.ptp(before[1:-1])
    )


def _shares(values: Floats, deciles: Floats) -> Array:
    """A bin ends with its edge. Values below the first edge have one of their own, as those above the last do."""
    edges = np.unique(deciles)
    bins = np.where(values < edges[:1].max(initial=-np.inf), 0, np.searchsorted(edges, values) + 1)
    bins[np.isnan(values)] = len(edges) + 2
    return np.bincount(bins, minlength=len(edges) + 3) / max(len(values), 1)
