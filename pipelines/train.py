"""log -> features in Feast -> recall routes -> candidates -> LightGBM ranker -> rules -> a release."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import pyarrow as pa

from shortlist.config import load_config
from shortlist.feature_repo.views import definitions
from shortlist.files import save_arrays
from shortlist.funnel import Funnel
from shortlist.pipelines.compute.memory import Need
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.evaluate.decide import VARIETIES, decide
from shortlist.pipelines.evaluate.figures import evaluate, headline_rows
from shortlist.pipelines.evaluate.trial import try_against
from shortlist.pipelines.fit.adapt import adapt_recall
from shortlist.pipelines.fit.datasets import Examples
from shortlist.pipelines.fit.pruning import useful_routes
from shortlist.pipelines.fit.ranker import Fitted, caught_up, check_learnable, fit_ranker
from shortlist.pipelines.fit.routes import RouteFits
from shortlist.pipelines.prepare.prepare import Prepared, prepare, training_lock
from shortlist.pipelines.replay.examples import write_examples
from shortlist.pipelines.replay.outcomes import VARIED, Model, Outcomes, outcomes_of
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.report.page import write_report
from shortlist.pipelines.split.folds import Fold
from shortlist.progress import Stages
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.trees import compile_trees
from shortlist.recall.itemcf import ItemCF
from shortlist.release import Decisions, Release
from shortlist.rules.variety import Variety
from shortlist.serving.journal import Journal
from shortlist.serving.live import LiveFeatures
from shortlist.serving.releases import objections_to, promote, prune
from shortlist.workspace import WRITE_LOCK, Workspace


@dataclass(frozen=True)
class Trained:
    release: Release
    objections: list[str]  # why it was not promoted; empty if it is being served

    @property
    def report(self) -> dict[str, Any]:
        return self.release.report


def train(workspace: str | Path = ".", settings: Mapping[str, Any] | None = None, *, force: bool = False) -> Trained:
    """Makes a release, and serves it unless it is clearly worse than the served one. `settings` are like `--set`."""
    home, stage = Workspace(workspace), Stages()
    config = load_config(home.root, settings)
    with training_lock(home, config):
        with stage("Preparing features"):
            run = Run(prepare(home, config))
        live = build(run, home.served(), stage)
        found = [] if force else objections_to(home, run.release)
        if not found:
            promote(home, run.release, force=True, live=live)
        prune(home, config.serving.keep_releases)
        return Trained(run.release, found)


def build(run: "Run", served: Release | None, stage: Stages) -> LiveFeatures:
    """From what was prepared to a sealed release with its online store. It is tried against `served`, if given."""
    workspace = Workspace.of(run.release)
    with stage("Fitting recall"):
        run.adapt_recall()
    with stage("Replaying past requests"):
        train_rows, valid_rows = run.replay()
    with stage("Fitting the ranker"):
        ranker = run.fit_ranker(train_rows, valid_rows)
    with stage("Evaluating"):
        decisions = run.decide()
        run.teach_ranker(valid_rows)
        run.evaluate(ranker, decisions)
        run.release.write(try_against(served, run.prepared, run.fits, run.workers))
    with stage("Catching up"):
        run.catch_up()
    with stage("Filling the online store"):
        live = LiveFeatures(run.release, Journal(workspace), run.config.store)
        live.fill_if_empty()
        live.follow()
    with workspace.lock(WRITE_LOCK):  # an erasure finds the release either sealed, or yet to read the journal
        live.catch_up()
        run.release.seal(definitions(run.release.schema), stage.seconds)
    return live


class Run:
    """The stages of one training run. `config` gains what is learnt on valid, and ends up as the release's own."""

    _booster: lgb.Booster  # both from `fit_ranker` on
    _features: list[str]

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.release, self.config = prepared, prepared.release, prepared.config
        self.split, self.timeline = prepared.split, prepared.split.timeline
        for leftover in (self.release.work, self.release.routes, self.release.trees):  # of a run that was cut short
            shutil.rmtree(leftover, ignore_errors=True)
        prepared.rows.write("held_out")
        pa.default_memory_pool().release_unused()  # this process is done with large tables
        need = Need.of_training(len(self.timeline.log), len(self.timeline.log.item_ids))
        self.workers = Workers(self.config.compute, sum(len(fold.requests) for fold in self.split.folds), need)
        terms = prepared.rows.item_terms
        self.fits = RouteFits(self.release.work / "routes", self.timeline, prepared.schema, terms, self.config.seed)

    def adapt_recall(self) -> None:
        self.config = self.config.model_copy(update={"recall": adapt_recall(self.prepared, self.fits, self.workers)})

    def replay(self) -> tuple[Examples, Examples]:
        """The ranker's train and valid rows."""
        return self._examples(self.split.examples, "train"), self._examples([self.split.stopping], "valid")

    def fit_ranker(self, train: Examples, valid: Examples) -> Fitted:
        check_learnable(train)
        useful = useful_routes(self.config, train, valid, self.split.stopping.requests.users)
        self.config = self.config.model_copy(update={"recall": useful})
        self.release.write(self.config.for_release())
        self._features = self._assembler().names
        ranker = fit_ranker(self.config, train.of_features(self._features), valid.of_features(self._features))
        self._save(ranker.booster)
        return ranker

    def teach_ranker(self, held_out: Examples) -> None:
        """With a part that has been judged."""
        if self.split.catch_up:
            self._save(caught_up(self.config, self._booster, held_out.of_features(self._features)))

    def decide(self) -> Decisions:
        model = Model(self._train_routes(), self.release, "ranker", VARIETIES)
        # The textbook's ranker is kept even where it loses to its own recall: it is there as the baseline.
        valid = self._outcomes(model, self.split.valid, "valid")
        decisions = decide(valid, self.split.valid.requests.users, self.config.ranker.sampler == "replay")
        self.release.write(decisions)
        return decisions

    def evaluate(self, ranker: Fitted, decisions: Decisions) -> None:
        """The one time that test is read."""
        has_genres = bool(self.prepared.schema.items.genres)
        variety = Variety.of(self.config.rules, Variety(decisions.variety, decisions.max_genre_run), has_genres)
        routes = self.fits.assemble(self.config.recall, self.split.test.fitted)
        model = Model(routes, self.release, decisions.order, [variety])
        test = self._outcomes(model, self.split.test, "test")
        figures = evaluate(self.prepared, self.config, ranker, decisions, test)
        self.release.report_file.write_text(json.dumps(figures, indent=1, allow_nan=False) + "\n")
        write_report(self.release)
        np.save(self.release.gains_file, test.gains(VARIED)[headline_rows(test, self.split.test.requests.is_outlook)])

    def catch_up(self) -> None:
        """The held-out events are the past too, so the release learns from them before it serves."""
        if self.split.catch_up:
            self.teach_ranker(self._examples([self.split.catch_up], "test"))
        tier, kept = self.timeline.train + 2 * self.config.refit, self.config.recall.routes
        # `similar` rests on ItemCF, so the release holds that also where recall has dropped it.
        routes = tuple(name for name in self.prepared.config.recall.routes if name in (*kept, ItemCF.name))
        self.fits.assemble(self.config.recall.model_copy(update={"routes": routes}), tier, self.release.routes)
        if self.config.refit:
            self.prepared.rows.write_stats("catch_up", [tier])
        shutil.rmtree(self.release.work)

    def _examples(self, folds: Sequence[Fold], name: str) -> Examples:
        folders = write_examples(self.prepared, self.config, self.fits, folds, self.workers, name)
        return Examples.in_folders(folders, self._assembler())

    def _assembler(self) -> Assembler:
        return Funnel(self.config, self.prepared.schema, self._train_routes()).assemble

    def _save(self, booster: lgb.Booster) -> None:
        self._booster = booster
        self.release.model_file.write_text(booster.model_to_string())
        shutil.rmtree(self.release.trees, ignore_errors=True)  # a worker may still have the old files mapped
        save_arrays(self.release.trees, compile_trees(booster.dump_model()))

    def _train_routes(self) -> Path:
        return self.fits.assemble(self.config.recall, self.timeline.train)

    def _outcomes(self, model: Model, fold: Fold, name: str) -> Outcomes:
        shards = shards_of(self.release, self.config, self.timeline.log, fold.requests, self.workers.count)
        return outcomes_of(model, shards, self.workers, f"Ranking {name}")
