"""Keeps the right release loaded, as the workspace's settings are edited and its releases promoted."""

import contextlib
from pathlib import Path

from shortlist.config import CONFIG_FILE, Config, load_config
from shortlist.errors import ReleaseError, StoreError
from shortlist.feature_repo.erasure import discard_abandoned
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.writer import Writer
from shortlist.release import Release
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.workspace import WRITE_LOCK, Workspace


class ReleaseManager:
    def __init__(self, workspace: str | Path, release: str | None = None, settings: Config | None = None) -> None:
        """Loads the served release.

        Args:
            workspace: The folder with shortlist.toml.
            release: The id of a release to stay with, in place of the served one.
            settings: They stand in for shortlist.toml until a `refresh` finds that sound.
        """
        self.workspace, self._pinned = Workspace(workspace), release
        self._settings_time = 0 if settings else self._modified()
        self.settings = settings or load_config(self.workspace.root)
        self.journal = Journal(self.workspace) if self.settings.store.role == "writer" else None
        self.current = LoadedRelease(self._wanted(), self.settings, self.journal)
        self._replaced: Writer | None = None
        if self.journal:
            discard_abandoned(self.workspace, self.journal, self.settings.store)

    def refresh(self) -> bool:
        """Takes up edited settings, and a newly promoted release once it is warm. Returns whether it switched."""
        if (modified := self._modified()) != self._settings_time:
            self._settings_time = modified  # a mistake is reported once, and holds up no release
            settings = load_config(self.workspace.root).model_copy(update={"store": self.settings.store})
            self.current.set_rules(settings)
            self.settings = settings
        if (release := self._wanted()) == self.current.release:
            return False
        loaded = LoadedRelease(release, self.settings, self.journal)
        loaded.warm_up()
        self.current = loaded  # a request holds on to the release that it began with, so no answer mixes two
        return True

    def tend(self) -> None:
        """What a server does between requests, so that an idle one recovers and hears of hidden items too."""
        with contextlib.suppress(StoreError):
            self.current.health.sync(has_fallback=True)
            if self.journal:
                discard_abandoned(self.workspace, self.journal, self.settings.store)
                self._tend_replicas(self.journal)

    def _tend_replicas(self, journal: Journal) -> None:
        """They read the bulletin. Those that have not switched yet also read the release that was served before."""
        if (bulletin := self.current.reader.bulletin) is None:
            return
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

    def _wanted(self) -> Release:
        return self.workspace.release(self._pinned) if self._pinned else self.workspace.require_served()

    def _modified(self) -> int:
        path = self.workspace.root / CONFIG_FILE
        return path.stat().st_mtime_ns if path.exists() else 0
