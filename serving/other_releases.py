"""Releases that answer only the requests that name them. Each is loaded on first use, and let go when it is idle."""

import threading
from time import monotonic

from shortlist.config import Config, suggestion
from shortlist.errors import InputError
from shortlist.forks import now_and_after_forks
from shortlist.io.names import quoted
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.manager import ReleaseManager

MOST_LOADED, IDLE_SECONDS = 2, 600

Held = tuple[LoadedRelease, Config, float]  # with the settings that its rules come from, and when it was last asked


class OtherReleases:
    def __init__(self, manager: ReleaseManager) -> None:
        self._manager = manager
        self.held: dict[str, Held] = {}  # by id, the longest unused first
        now_and_after_forks(self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def get(self, name: str) -> LoadedRelease:
        """Any sealed release. Loading one can take as long as a server's start."""
        manager, settings = self._manager, self._manager.settings
        if loaded := manager.loaded.get(name):
            return loaded
        with self._lock:
            sealed = {release.id: release for release in manager.workspace.releases() if release.is_sealed}
            held = self.held.pop(name, None)
            if name not in sealed:
                raise InputError(f"`release`: there is no release {quoted(name)}. {suggestion(name, sealed)}")
            if len(self.held) >= MOST_LOADED:
                del self.held[next(iter(self.held))]
            loaded = held[0] if held else LoadedRelease(sealed[name], settings, manager.journal)
            if held and held[1] is not settings:
                loaded.set_rules(settings)
            self.held[name] = loaded, settings, monotonic()
            return loaded

    def let_go(self) -> None:
        """Of those that are idle, pruned, or now served. It never waits for one that is being loaded."""
        if self._lock.acquire(blocking=False):
            try:
                self.held = {
                    name: (loaded, settings, asked)
                    for name, (loaded, settings, asked) in self.held.items()
                    if monotonic() < asked + IDLE_SECONDS and loaded.release.is_sealed
                    if name not in self._manager.loaded
                }
            finally:
                self._lock.release()
