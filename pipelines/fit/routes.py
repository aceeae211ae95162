"""Fits routes on the periods of a log, once each, and keeps the arrays on disk for the workers."""

import json
import shutil
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  # its BLAS must be loaded before the threads are limited
from threadpoolctl import threadpool_limits

from shortlist.arrays import Codes, offsets_of
from shortlist.attributes import Schema, padded
from shortlist.columns import ITEM, USER
from shortlist.config.model import Options, RecallConfig
from shortlist.fields import context_terms
from shortlist.files import link_folder, load_arrays, save_arrays
from shortlist.pipelines.prepare.vocabulary import term_matrix, word_matrix
from shortlist.pipelines.split.timeline import Timeline
from shortlist.progress import track
from shortlist.recall.registry import options_for, route_class
from shortlist.recall.route import Route, Sequences

WORTH_THREADS = 200_000  # events
FITS_AT_ONCE = 2  # each holds its own copies of the log, which the memory estimate allows for


@dataclass
class RouteFits:
    folder: Path
    timeline: Timeline
    schema: Schema
    item_terms: Codes  # before any change
    seed: int
    branch: str = ""
    _latest: tuple[int, Sequences] | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def on(self, timeline: Timeline, name: str) -> "RouteFits":
        """For a timeline with the same train part, whose fits it shares, but with another cut after it."""
        return replace(self, timeline=timeline, branch=f"-{name}")

    def fitted(self, route: type[Route], options: Options, period: int) -> Path:
        """The folder of a route's arrays, fitted on the periods up to `period`."""
        name = ",".join([route.name, *(f"{option}={value:g}" for option, value in sorted(options.items()))])
        folder = self.folder / name / (f"{period}{self.branch}" if period > self.timeline.train else str(period))
        if not folder.exists():
            earlier = None
            if route.carries_forward and period > 0:
                # Periods nest, so what is carried forward has seen no label of this period's requests.
                earlier = load_arrays(self.fitted(route, options, period - 1))
            save_arrays(folder, route.fit(self.sequences(period), options, earlier))
        return folder

    def all_fitted(self, routes: Sequence[tuple[type[Route], Options]], period: int) -> list[Path]:
        with threadpool_limits(joblib.cpu_count()):  # BLAS counts the host's cores, whatever a container's quota
            if len(self.timeline.log) >= WORTH_THREADS:
                # The kernels release the GIL. A route that is carried forward needs other periods, and so goes alone.
                with ThreadPoolExecutor(FITS_AT_ONCE) as pool:
                    independent = [(route, options) for route, options in routes if not route.carries_forward]
                    for job in [pool.submit(self.fitted, route, options, period) for route, options in independent]:
                        job.result()
            folders = [self.fitted(route, options, period) for route, options in track(routes, "Fitting routes")]
        self._latest = None  # the workers that read these fits need the memory
        return folders

    def assemble(self, config: RecallConfig, period: int) -> Path:
        """One folder with all the routes of `config`, as `load_recall` reads it."""
        target = self.folder / f"period-{period}{self.branch}"
        shutil.rmtree(target, ignore_errors=True)
        routes = [route_class(name) for name in config.routes]
        sources = self.all_fitted([(route, options_for(route, config)) for route in routes], period)
        for route, source in zip(routes, sources, strict=True):
            link_folder(source, target / route.name)
        return target

    def sequences(self, period: int) -> Sequences:
        with self._lock:
            if self._latest is None or self._latest[0] != period:
                self._latest = None  # frees it before the next is made
                self._latest = period, self._sequences(period)
            return self._latest[1]

    @cached_property
    def _user_terms(self) -> Codes:
        log = self.timeline.log
        return term_matrix(self.schema.users, log.user_versions.first, USER, log.user_ids)

    @cached_property
    def _context_terms(self) -> Codes:
        """Of each distinct context in the log."""
        contexts = self.timeline.log.contexts
        distinct = map(json.loads, contexts.dictionary.to_pylist() if contexts else ())
        return padded(context_terms(self.schema.context, context) for context in distinct)

    @cached_property
    def _first_words(self) -> Codes:
        return word_matrix(self.schema.items, self.timeline.log.item_versions.first, self.timeline.log.item_ids)

    def _words(self, period: int) -> Codes:
        log = self.timeline.log
        items = self.timeline.profiles(log.item_versions, period)
        return (
            self._first_words
            if items is log.item_versions.first
            else word_matrix(self.schema.items, items, log.item_ids)
        )

    def _terms(self, period: int) -> tuple[Codes, Codes]:
        """The items' and the users', as they were at the end of a period."""
        log, item_terms, user_terms = self.timeline.log, self.item_terms, self._user_terms
        if (items := self.timeline.profiles(log.item_versions, period)) is not log.item_versions.first:
            item_terms = term_matrix(self.schema.items, items, ITEM, log.item_ids)
        if (users := self.timeline.profiles(log.user_versions, period)) is not log.user_versions.first:
            user_terms = term_matrix(self.schema.users, users, USER, log.user_ids)
        return item_terms, user_terms

    def _sequences(self, period: int) -> Sequences:
        log = self.timeline.log
        kept = np.flatnonzero(self.timeline.known(period) & (log.events.weights > 0))
        users, sizes = np.unique(log.users[kept], return_counts=True)
        offsets = offsets_of(sizes)
        steps = np.cumsum(np.diff(log.moments[kept], prepend=0) != 0)
        steps = (steps - np.repeat(steps[offsets[:-1]], sizes)).astype(np.int32)
        items, times, weights, ratings = log.events.take(kept)
        item_terms, user_terms = self._terms(period)
        item_count = np.flatnonzero(self.timeline.item_periods() <= period)[-1] + 1
        return Sequences(
            *(offsets, items, steps, times, weights, ratings),
            item_terms=_trimmed(item_terms[:item_count]),
            item_term_count=len(self.schema.items.term_codes),
            user_terms=_trimmed(user_terms[users]),
            user_term_count=len(self.schema.users.term_codes),
            repeats=log.repeats,
            seed=self.seed,
            is_timed=self.timeline.by_time,
            context_terms=self._context_terms[log.contexts.indices.to_numpy()[kept] if log.contexts else kept[:0]],
            context_term_count=self.schema.context_term_count,
            has_item_flags=self.schema.has_item_flags,
            item_words=_trimmed(self._words(period)[:item_count]),
            word_weights=self.schema.items.word_weights,
            has_item_vectors=bool(self.schema.items.vectors),
            baskets=log.baskets[kept],
        )


def _trimmed(terms: Codes) -> Codes:
    """Without the padding that only later rows needed."""
    return np.ascontiguousarray(terms[:, : max(1, int((terms >= 0).any(axis=0).sum()))])
