"""Holds the served release open, keeps it current, and carries on when the online store does not."""

import contextlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from shortlist.config import CONFIG_FILE, Config, load_config
from shortlist.errors import ReleaseError, StoreError
from shortlist.release import Release
from shortlist.serving.bulletin import Bulletin
from shortlist.serving.engine import Engine
from shortlist.serving.erasure import discard_abandoned
from shortlist.serving.feed import EmptyStoreError
from shortlist.serving.journal import Journal
from shortlist.serving.live import LiveFeatures
from shortlist.serving.outage import RETRY_SECONDS, Outage
from shortlist.workspace import WRITE_LOCK, Workspace

Result = TypeVar("Result")

SLOW_REPLIES = 3  # in a row, and Redis counts as down
BEHIND_SECONDS = 2
SHORT_LAG = 500  # so many journal entries a request applies itself; more are left to a thread

log = logging.getLogger("shortlist")


class Session:
    write_patience: float = 60  # seconds that a write waits for another process's

    def __init__(self, root: str | Path, release: str | None, settings: Config | None = None) -> None:
        """`settings` stand in for shortlist.toml until a `refresh` finds that sound."""
        self.workspace = Workspace(root)
        self._pinned = release
        self._settings_time = 0 if settings else self._modified()
        self.settings = settings or load_config(self.workspace.root)
        self.journal = Journal(self.workspace) if self.settings.store.role == "writer" else None
        self._slow_replies, self._level_at = 0, time.monotonic()  # when the store was last seen level with the journal
        self._outage, self._next_catch_up = Outage(self._repair), 0.0
        self._journal_end = 0  # as of the latest `sync`
        self._previous: LiveFeatures | None = None
        self._hidden: tuple[tuple[int, int], list[str]] = ((0, 0), [])
        self.engine = self._open(self._wanted())
        self._level_at = time.monotonic()
        if self.journal:
            discard_abandoned(self.workspace, self.journal, self.settings.store)

    def refresh(self, warm: Callable[[Engine], None]) -> bool:
        """Takes up edited settings, and a newly promoted release once it is warm. Returns whether it switched."""
        if (modified := self._modified()) != self._settings_time:
            self._settings_time = modified  # a mistake is reported once, and holds up no release
            settings = load_config(self.workspace.root).model_copy(update={"store": self.settings.store})
            with self.engine.live.lock:
                self.engine.set_rules(settings.rules)
            self.settings = settings
        release = self._wanted()
        if release == self.engine.release:
            return False
        engine = self._open(release)
        warm(engine)
        self.engine = engine  # a request holds on to the engine that it began with, so no answer mixes two
        return True

    @property
    def store_is_up(self) -> bool:
        return self._outage.cause is None

    @property
    def store_state(self) -> Literal["up", "behind", "down"]:
        if not self.store_is_up:
            return "down"
        has_lagged = (
            self._journal_end > self.engine.live.position and time.monotonic() > self._level_at + BEHIND_SECONDS
        )
        return "behind" if has_lagged else "up"

    def lag(self, engine: Engine) -> int:
        """How many entries of the journal the engine has yet to see."""
        return max((self.journal.position() if self.journal else self._journal_end) - engine.live.position, 0)

    def sync(self, engine: Engine, has_fallback: bool = False) -> None:
        """Before each request. Raises `StoreError` if the online store cannot be read, or is too slow to wait for."""
        if self.journal:
            self._journal_end = max(self.journal.position(), self._journal_end)
        if cause := self._outage.cause:
            self._outage.repair_soon()
            raise StoreError(cause)
        try:
            lag = self._follow(engine)
            self._slow_replies = self._slow_replies + has_fallback if self._is_slow(engine) else 0
            if self._slow_replies >= SLOW_REPLIES:
                raise self._too_slow()
        except StoreError as error:
            self.failed(error)
            raise
        if lag <= 0:
            self._level_at = time.monotonic()
        elif self.journal and time.monotonic() >= self._next_catch_up:
            # A writer died halfway, or wrote while it was on another release. If one is at work, it is not done yet.
            with self.workspace.lock_if_free(WRITE_LOCK) as taken:
                if taken and lag <= SHORT_LAG:
                    self._try_catching_up(engine)
                elif taken:
                    self._outage.repair_soon()

    def tend(self) -> None:
        """What a server does between requests, so that an idle one recovers and hears of hidden items too."""
        with contextlib.suppress(StoreError):
            self.sync(self.engine, has_fallback=True)
            if self.journal:
                discard_abandoned(self.workspace, self.journal, self.settings.store)
            if self.journal and (bulletin := self.engine.live.bulletin):
                self._keep_posted(bulletin, self.journal)
                self._tend_previous(self.journal)

    def failed(self, error: StoreError) -> None:
        self._outage.begin(error)
        self._outage.repair_soon()

    def write(self, add: Callable[[Journal], Result], is_repeatable: bool = False) -> Result:
        """Adds to the journal, and brings the release up to date before returning.

        A write that is safe to repeat, such as hiding an item, also fails if the replicas cannot be told of it.
        """
        if self.journal is None:
            raise StoreError('This instance only reads (`store.role = "reader"`). Send writes to the writer.')
        engine = self.engine
        self.sync(engine)
        engine.live.retrieval.store.rows.check_writable()
        with self.workspace.lock(WRITE_LOCK, self.write_patience):
            result = add(self.journal)
            if not self._try_catching_up(engine) and is_repeatable and engine.live.bulletin:
                engine.live.bulletin.post(self.journal)
        return result

    def newly_hidden(self, engine: Engine) -> list[str]:
        """An item is hidden once the journal says so, even while the store lags behind it. Call `sync` first."""
        span = engine.live.position, self._journal_end
        if span[1] <= span[0]:
            return []
        if self._hidden[0] != span:
            if self.journal:
                self._hidden = span, [item for item, hidden in self.journal.hidden_items(span[0]).items() if hidden]
            elif engine.live.bulletin:
                self._hidden = span, engine.live.bulletin.hidden_since(span[0])
        return self._hidden[1]

    def _follow(self, engine: Engine) -> int:
        """Returns how many entries of the journal the online store lacks."""
        live = engine.live
        with live.lock:
            at_least = live.position
            if self.journal is None and live.bulletin and (identity := (live.head or live.ping()).journal):
                self._journal_end = live.bulletin.read(identity)
                at_least = min(at_least, self._journal_end)  # the writer may have gone back to a backup
            return self._journal_end - live.follow(at_least).position

    def _is_slow(self, engine: Engine) -> bool:
        return bool(self.settings.store.redis_url) and engine.live.reply_seconds > self.settings.store.slow_seconds

    def _too_slow(self) -> StoreError:
        limit = self.settings.store.slow_seconds
        return StoreError(f"Redis takes over {limit:g} seconds to answer. Check it, or raise `store.slow_seconds`.")

    def _try_catching_up(self, engine: Engine) -> bool:
        """What is in the journal is safe, and a later request applies it. To report a failure would invite a double."""
        try:
            engine.live.catch_up()
        except (StoreError, OSError) as error:
            log.warning("The online store lags behind the journal. %s", error)
            self._next_catch_up = time.monotonic() + RETRY_SECONDS
            return False
        return True

    def _keep_posted(self, bulletin: Bulletin, journal: Journal) -> None:
        if not bulletin.is_current(journal):
            with self.workspace.lock_if_free(WRITE_LOCK) as taken:
                if taken:
                    bulletin.post(journal)

    def _tend_previous(self, journal: Journal) -> None:
        """Replicas that have not switched yet still read the rows of the release that was served before."""
        if (release := self.workspace.last_replaced()) is None:
            return
        with contextlib.suppress(ReleaseError):
            if self._previous is None or self._previous.release != release:
                self._previous = LiveFeatures(release, journal, self.settings.store)
            if self._previous.follow().position < journal.position():
                with self.workspace.lock(WRITE_LOCK, self.write_patience):
                    self._previous.catch_up()

    def _repair(self) -> None:
        engine = self.engine
        with contextlib.suppress(EmptyStoreError):
            engine.live.ping()
            if self._is_slow(engine):
                raise self._too_slow()
        if self.journal:
            self._bring_up(engine)
        self._follow(engine)

    def _bring_up(self, engine: Engine) -> None:
        """A store that is whole can be read even if it takes no writes, as a full Redis or disk does not."""
        engine.live.fill_if_empty()
        with self.workspace.lock(WRITE_LOCK):
            self._try_catching_up(engine)

    def _open(self, release: Release) -> Engine:
        engine = Engine(release, self.settings, self.journal)
        if self.journal is None:
            self._follow(engine)  # without the store, a reader could not tell what is hidden
            return engine
        try:
            engine.live.retrieval.store.rows.check_writable()
            engine.live.fill_if_empty()
            head = engine.live.follow()
            if not head.whole or (head.journal, head.position) != (self.journal.identity, self.journal.position()):
                self._bring_up(engine)
            engine.live.follow(at_least=0)
        except StoreError as error:
            if not self.settings.store.redis_url and engine.live.head is None:
                raise
            if engine.live.head is None:
                engine.live.load_without_store()
            self._outage.begin(error)
        return engine

    def _wanted(self) -> Release:
        return self.workspace.release(self._pinned) if self._pinned else self.workspace.require_served()

    def _modified(self) -> int:
        path = self.workspace.root / CONFIG_FILE
        return path.stat().st_mtime_ns if path.exists() else 0
