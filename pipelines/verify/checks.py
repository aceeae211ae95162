"""Runs every check on one release."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from shortlist.columns import EVENTS, USER
from shortlist.config import load_config
from shortlist.errors import InputError, ShortlistError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.writer import Writer
from shortlist.pipelines.verify.check import Check
from shortlist.pipelines.verify.custom import check_custom_views
from shortlist.pipelines.verify.impressions import check_outcomes
from shortlist.pipelines.verify.leakage import LEAKAGE, check_leakage
from shortlist.pipelines.verify.skew import (
    FEATURES,
    MATRIX,
    SCORER,
    Sides,
    check_features,
    check_matrices,
    check_scorer,
)
from shortlist.pipelines.verify.snapshot import Snapshot, recomputed
from shortlist.release import Release
from shortlist.serving.promotion import check_fingerprint, checked_funnel
from shortlist.workspace import WRITE_LOCK, Workspace


def verify(workspace: str | Path = ".", release: str | None = None, *, sample: int = 1000) -> list[Check]:
    """Checks a release for damage, skew and leakage.

    Args:
        workspace: The folder with shortlist.toml.
        release: Its id. By default, the served one.
        sample: How many users to check at most, and how many replayed requests.
    """
    home = Workspace(workspace)
    settings = load_config(home.root)
    if settings.store.role == "reader":
        raise InputError(
            'This workspace only reads (`store.role = "reader"`). Verify on the writer: it has the journal.'
        )
    if sample < 1:
        raise InputError(f"`sample` must be at least 1, not {sample}.")
    chosen = home.named_or_served(release)
    seals = [
        _attempt("checksums", "every sealed file", chosen.check_files),
        _attempt(
            "fingerprint",
            "recall settings, features and their definitions",
            lambda: check_fingerprint(chosen),
        ),
    ]
    if not all(check.passed for check in seals):
        return seals + [_not_run(name, "the release cannot be opened") for name in (FEATURES, MATRIX, SCORER, LEAKAGE)]

    journal, rng = Journal(home), np.random.default_rng(0)
    funnel, writer = checked_funnel(chosen), Writer(chosen, settings.store, journal)
    user_ids = _sample_users(chosen, journal, sample, rng)
    writer.fill_if_empty()
    with home.lock(WRITE_LOCK):  # only while the online store is read, so that all its rows are of one moment
        writer.apply_journal()
        online = Snapshot(writer.reader, user_ids)
    offline, erased_entries = recomputed(writer.reader, user_ids, journal)
    sides = Sides(offline, online)
    features, matrices = check_features(sides, erased_entries), check_matrices(funnel, sides)
    scorer = check_scorer(funnel, online) if matrices.passed else _not_run(SCORER, "its input is in doubt")
    retrieval = writer.reader.retrieval
    checks = [*seals, features, matrices, scorer, check_leakage(retrieval, sample, rng)]
    if chosen.schema.impressions:
        checks.append(check_outcomes(retrieval, sample, journal.last_erasure() > chosen.basis.journal_position, rng))
    if chosen.schema.views:
        checks.append(check_custom_views(retrieval, {"user": user_ids, "item": online.item_ids}, sample, rng))
    return checks


def _attempt(name: str, scope: str, check: Callable[[], None]) -> Check:
    try:
        check()
    except ShortlistError as error:
        return Check(name, scope, [str(error)])
    return Check(name, scope)


def _not_run(name: str, reason: str) -> Check:
    return Check(name, f"not run, as {reason}", ran=False)


def _sample_users(release: Release, journal: Journal, count: int, rng: np.random.Generator) -> list[str]:
    """Up to half are users that the journal has changed, since their rows took another way into the store."""
    if not (release.log / EVENTS).is_file():
        raise release.damaged(f"log/{EVENTS} is missing")
    changed, logged = journal.users(), pq.read_table(release.log / EVENTS, columns=[USER])[USER].unique().to_pylist()
    changed, logged = ([ids[at] for at in rng.permutation(len(ids))[:count]] for ids in (changed, logged))
    return list(dict.fromkeys([*changed[: count // 2], *logged, *changed]))[:count]
