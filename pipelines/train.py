"""log -> features in Feast -> recall routes -> candidates -> LightGBM ranker -> rules -> a release."""

import json
import shutil
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lightgbm import Booster

from shortlist.columns import CONTEXT, USER
from shortlist.config import Config, load_config
from shortlist.errors import InputError, StoreError, lacking_library
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.views import definitions
from shortlist.feature_repo.writer import Writer
from shortlist.funnel import Funnel
from shortlist.model import Model, Ranker
from shortlist.pipelines.carts import add_cart_model
from shortlist.pipelines.evaluate.backtest import backtest
from shortlist.pipelines.evaluate.decide import decide
from shortlist.pipelines.evaluate.metrics import evaluate
from shortlist.pipelines.evaluate.other_lists import new_to_you, similar_metrics
from shortlist.pipelines.examples.write import write_examples
from shortlist.pipelines.fit.datasets import Examples
from shortlist.pipelines.fit.ranker import Fitted, check_learnable, fit_ranker, refit_ranker, useful_routes
from shortlist.pipelines.fit.tune import tune_recall
from shortlist.pipelines.prepare.prepare import Prepared, prepare, training_lock
from shortlist.pipelines.report.page import write_report
from shortlist.pipelines.rerank import add_reranker
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.log import Log
from shortlist.progress import Stages, say
from shortlist.release import Release
from shortlist.report import Report, inline
from shortlist.serving import drift, promotion
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.workspace import WRITE_LOCK, Workspace


@dataclass(frozen=True)
class Trained:
    release: Release
    objections: list[str]  # why it should not replace the served release
    is_served: bool

    @property
    def report(self) -> Report:
        return self.release.report

    def _repr_html_(self) -> str:
        return inline(self.release.report_page)


def train(
    workspace: str | Path = ".", settings: Mapping[str, Any] | None = None, *, force: bool = False, promote: bool = True
) -> Trained:
    """Makes a release, and serves it unless it is clearly worse than the served one.

    Args:
        workspace: The folder with shortlist.toml.
        settings: Overrides by dotted name, as `--set` takes them.
        force: Serves it whatever the comparison says.
        promote: If false, what is served stays as it is, and no release is pruned: for tuning, or for an experiment.
    """
    if force and not promote:
        raise InputError("A release cannot be both forced into service and kept from it. Leave one of the two out.")
    if lacking := next((name for name in ("jax", "optax") if not find_spec(name)), None):
        raise lacking_library(lacking)  # now, and not minutes into the run
    home, stage = Workspace(workspace), Stages()
    config = load_config(home.root, settings)
    with training_lock(home, config):
        with stage("Preparing features"):
            prepared = prepare(home, config)
        writer = build(prepared, home.served(), stage)
        found = [] if force else promotion.objections_to(home, prepared.release)
        if is_served := promote and not found:
            promotion.promote(home, prepared.release, force=True, writer=writer)
        home.mark_prepared(home.served() or prepared.release)
        if promote:
            promotion.prune(home, config.serving.keep_releases)
        return Trained(prepared.release, found, is_served)


def build(prepared: Prepared, served: Release | None, stage: Stages) -> Writer:
    """From what was prepared to a sealed release with its online store. It is backtested against `served`, if given."""
    release, split = prepared.release, prepared.split
    with stage("Fitting recall"):
        run = Run.start(prepared)
        config = run.config.with_recall(tune_recall(run))
    with stage("Replaying past requests"):
        train_rows = write_examples(run, config, split.examples, "train")
        valid_rows = write_examples(run, config, [split.stopping], "valid")
    with stage("Fitting the ranker"):
        model, fitted = fit_model(run, config, train_rows, valid_rows)
    with stage("Choosing on valid"):
        model, booster = replace(model, decisions=decide(run, model)), fitted.booster
    with stage("Fitting the reranker"):
        with_reranker, list_metrics = add_reranker(run, model)
    with stage("Fitting for carts") if split.carts else nullcontext():
        with_reranker, cart_metrics = add_cart_model(run, with_reranker)
    with stage("Evaluating"):
        if split.refit:  # valid has made its choices, so the ranker may now learn from it
            booster = refit_ranker(model.config, booster, valid_rows.of_features(fitted.names))
            model = replace(model, ranker=Ranker.of(booster))
        # Without the reranker: a past click could only fall on what was shown, so it cannot judge a change of order.
        report, gains = evaluate(run, model, fitted)
        report.test |= new_to_you(run, model) | cart_metrics
        report.similar, report.reranker, report.decisions = (
            similar_metrics(run, model),
            list_metrics,
            with_reranker.decisions,
        )
        write_report(release, report, gains)
        release.write(backtest(run, model, served))
        model = replace(with_reranker, ranker=model.ranker)
    with stage("Refitting on all events"):
        refit_model(run, model, booster, fitted.names).save(release)
        shutil.rmtree(release.work)
    with stage("Filling the online store"):
        writer = Writer(release, config.store, Journal(Workspace.of(release)))
        writer.fill_if_empty()
        writer.reader.follow()
        _warn_of_empty_views(writer.reader)
        pq.write_table(_latest_users(split.timeline.log), release.latest_users_file)
    with Workspace.of(release).lock(WRITE_LOCK):  # an erasure finds the release sealed, or yet to read the journal
        writer.apply_journal()
        release.seal(definitions(run.schema), stage.seconds)
    with suppress(StoreError):  # a custom view's store is down, which has been said
        loaded = LoadedRelease(release, config, writer.journal, writer)
        drift.write_baseline(loaded, pq.read_table(release.latest_users_file))
    return writer


def _latest_users(log: Log) -> pa.Table:
    positives = np.flatnonzero(log.events.weights > 0)
    lasts = positives[np.append(np.diff(log.users[positives]) != 0, True)]
    rows = lasts[np.argsort(log.moments[lasts], kind="stable")[-drift.USERS :]]
    return pa.table({USER: log.user_ids.take(log.users[rows]), CONTEXT: list(map(json.dumps, log.context_at(rows)))})


def _warn_of_empty_views(reader: Reader) -> None:
    """Another project's online store is not ours to fill."""
    for view in reader.store.schema.views:
        try:
            reader.retrieval.check_filled(view)
        except StoreError as error:
            say(f"  {error}")


def fit_model(run: Run, config: Config, train_rows: Examples, valid_rows: Examples) -> tuple[Model, Fitted]:
    """The ranker, on the features of those routes that are of any use."""
    check_learnable(train_rows)
    config = config.with_recall(useful_routes(config, train_rows, valid_rows, run.split.stopping.requests.users))
    model = run.model(config, run.split.timeline.train)
    features = Funnel(model).assemble.names
    fitted = fit_ranker(config, train_rows.of_features(features), valid_rows.of_features(features))
    return replace(model, ranker=Ranker.of(fitted.booster)), fitted


def refit_model(run: Run, model: Model, booster: Booster, features: list[str]) -> Model:
    """The held-out events are the past too, so the model learns from them before it serves."""
    config, timeline = model.config, run.split.timeline
    period = timeline.test if config.refit else timeline.train
    if run.split.refit:
        test_rows = write_examples(run, config, [run.split.refit], "test").of_features(features)
        model = replace(model, ranker=Ranker.of(refit_ranker(config, booster, test_rows)))
    if config.refit:
        run.rows.write_stats("catch_up", [period])
    recall = run.with_similar_routes((model.for_carts or model).config.recall)
    return replace(model, routes=run.fits.assemble(recall, period))
