"""Keeps the right releases loaded, as settings are edited, releases promoted, and experiments started and stopped."""

import contextlib
from pathlib import Path

from shortlist.config import CONFIG_FILE, Config, load_config
from shortlist.errors import ReleaseError, StoreError
from shortlist.experiment import Experiment
from shortlist.feature_repo.erasure import discard_abandoned
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.writer import Writer
from shortlist.request import Request
from shortlist.serving.arms import Arms, Assignment
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.served_lists import ServedLists
from shortlist.workspace import WRITE_LOCK, Workspace


class ReleaseManager:
    def __init__(self, workspace: str | Path, release: str | None = None, settings: Config | None = None) -> None:
        """Loads the served release, and those of a running experiment.

        Args:
            workspace: The folder with shortlist.toml.
            release: The id of a release to stay with, in place of those.
            settings: They stand in for shortlist.toml until a `refresh` finds that sound.
        """
        self.workspace, self._pinned = Workspace(workspace), release
        self._settings_time = 0 if settings else self._modified()
        self.settings = settings or load_config(self.workspace.root)
        self.journal = Journal(self.workspace) if self.settings.store.role == "writer" else None
        self.current = LoadedRelease(self.workspace.named_or_served(release), self.settings, self.journal)
        self.arms: Arms | None = None
        self._load(self.current.release.id, self._wanted_experiment(), warm=False)
        self.served_lists = ServedLists(self.workspace, self.settings.store, self._journal_identity())
        self._replaced: Writer | None = None
        if self.journal:
            discard_abandoned(self.workspace, self.journal, self.settings.store)

    @property
    def loaded(self) -> dict[str, LoadedRelease]:
        """Every release that may answer, by id."""
        current, arms = self.current, self.arms
        return {current.release.id: current} | (arms.loaded if arms else {})

    def assign(self, request: Request) -> Assignment:
        """A request holds on to the release that it gets here, so no answer mixes two."""
        current, arms = self.current, self.arms
        return arms.assign(request, current) if arms else Assignment(current, current.complete(request))

    def refresh(self) -> bool:
        """Takes up edited settings, an experiment, and a newly promoted release. Returns whether that one changed."""
        if (modified := self._modified()) != self._settings_time:
            self._settings_time = modified  # a mistake is reported once, and holds up no release
            settings = load_config(self.workspace.root).model_copy(update={"store": self.settings.store})
            for loaded in self.loaded.values():
                loaded.set_rules(settings)
            self.settings = settings
        before, wanted = self.current.release, self.workspace.named_or_served(self._pinned)
        if (experiment := self._wanted_experiment()) != (self.arms and self.arms.experiment) or wanted != before:
            self._load(wanted.id, experiment, warm=True)
        return wanted != before

    def tend(self) -> None:
        """What a server does between requests, so that an idle one recovers and hears of hidden items too."""
        with contextlib.suppress(StoreError):
            for loaded in self.loaded.values():
                loaded.health.sync(has_fallback=True)
            if self.journal:
                discard_abandoned(self.workspace, self.journal, self.settings.store)
                self._tend_replicas(self.journal)

    def _load(self, served: str, experiment: Experiment | None, warm: bool) -> None:
        """Nothing is switched until all are loaded."""
        loaded = self.loaded
        for name in {served, *(experiment.releases if experiment else ())} - loaded.keys():
            loaded[name] = LoadedRelease(self.workspace.release(name), self.settings, self.journal)
            if warm:
                loaded[name].warm_up()
        self.current, self.arms = loaded[served], Arms(experiment, loaded) if experiment else None

    def _tend_replicas(self, journal: Journal) -> None:
        """They read the bulletin. Those that have not switched yet also read the release that was served before."""
        if (bulletin := self.current.reader.bulletin) is None:
            return
        self.served_lists.collect()
        if not bulletin.is_current(journal):
            with self.workspace.lock(WRITE_LOCK, patience=1):
                bulletin.post(journal)
        if release := self.workspace.last_replaced():
            with contextlib.suppress(ReleaseError):
                if self._replaced is None or self._replaced.release != release:
                    self._replaced = Writer(release, self.settings.store, journal)
                if not self._replaced.is_current():
                    with self.workspace.lock(WRITE_LOCK, patience=1):
                        self._replaced.apply_journal()

    def _journal_identity(self) -> str:
        checkpoint = self.current.reader.checkpoint
        return self.journal.identity if self.journal else checkpoint.journal if checkpoint else ""

    def _wanted_experiment(self) -> Experiment | None:
        return None if self._pinned else self.workspace.experiment()

    def _modified(self) -> int:
        path = self.workspace.root / CONFIG_FILE
        return path.stat().st_mtime_ns if path.exists() else 0
