"""A workspace's folders, its locks, and the pointer to the release and the experiment that are served."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from shortlist.config import suggestion
from shortlist.errors import ReleaseError, StoreError
from shortlist.experiment import Experiment
from shortlist.files import replacing, take_lock
from shortlist.release import Release

TRAIN_LOCK, WRITE_LOCK = "train", "write"
JOURNAL_LOCK = "journal"  # shared by all who have the journal open


class Pointer(BaseModel):
    promoted: list[str]
    replaced: str | None = None
    experiment: Experiment | None = None  # the latest


def new_id() -> str:
    """For a release or an experiment. Ids sort by age."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 16:04x}"


class Workspace:
    def __init__(self, root: str | Path = ".") -> None:
        self.root = Path(root).resolve()
        self.data = self.root / "data"
        self.journal_file = self.data / "journal.db"
        self.served_lists_file = self.data / "served.db"
        self.custom_rows_file = self.data / "custom_views.db"  # the online rows of the views declared here
        self.experiment_reports = self.data / "experiments"
        self._releases = self.data / "releases"
        self._prepared = self.data / "prepared"
        self.pointer_file = self.data / "serving.json"

    @classmethod
    def of(cls, release: Release) -> "Workspace":
        """Also of the scratch releases that a training run makes inside its own."""
        return cls(next(folder.parents[1] for folder in release.folder.parents if folder.name == "releases"))

    def releases(self) -> list[Release]:
        """Oldest first, unfinished ones too."""
        return [Release(folder) for folder in sorted(self._releases.glob("[0-9]*"))]

    def release(self, name: str) -> Release:
        sealed = {release.id: release for release in self.releases() if release.is_sealed}
        if name not in sealed:
            hint = suggestion(name, sealed) if sealed else "Run `shortlist train` to make one."
            raise ReleaseError(f"There is no release {name!r} in {self._releases}. {hint}")
        return sealed[name]

    def new_release(self) -> Release:
        (folder := self._releases / new_id()).mkdir(parents=True)
        return Release(folder)

    def replaced_journals(self) -> list[Path]:
        """Those that a restore has put aside."""
        return sorted(self.data.glob("replaced-journal-*.db"))

    def prepared(self) -> Release | None:
        """The release that `feature_repo/` points at: the served one, or else one that was prepared since."""
        return Release(self._prepared.resolve()) if self._prepared.is_symlink() and self._prepared.exists() else None

    def mark_prepared(self, release: Release) -> None:
        self.drop_stray_copy()
        with replacing(self._prepared) as link:
            link.unlink()
            link.symlink_to(release.folder.relative_to(self.data), target_is_directory=True)

    def drop_stray_copy(self) -> None:
        """A copy of the workspace that followed links has a whole release in place of the link."""
        if self._prepared.is_dir() and not self._prepared.is_symlink():
            shutil.rmtree(self._prepared)

    def promotions(self) -> list[str]:
        """The ids of the releases that were served, the current one last."""
        return self._read_pointer().promoted

    def last_replaced(self) -> Release | None:
        """The release that was served until the latest promotion or rollback, if it is still there."""
        pointer = self._read_pointer()
        names = [pointer.replaced] if pointer.replaced else pointer.promoted[-2:-1]
        return next((release for release in self.releases() if release.id in names and release.is_sealed), None)

    def set_promotions(self, names: list[str]) -> None:
        before = self._read_pointer()
        replaced = before.replaced if before.promoted[-1:] in ([], names[-1:]) else before.promoted[-1]
        self._write_pointer(Pointer(promoted=names, replaced=replaced, experiment=before.experiment))

    def experiment(self) -> Experiment | None:
        """The one that is running."""
        latest = self.latest_experiment()
        return latest if latest and latest.last_position is None else None

    def latest_experiment(self) -> Experiment | None:
        """Running or stopped."""
        return self._read_pointer().experiment

    def set_experiment(self, experiment: Experiment | None) -> None:
        self._write_pointer(self._read_pointer().model_copy(update={"experiment": experiment}))

    def in_experiment(self) -> list[str]:
        """The ids of the releases that the running experiment serves."""
        return experiment.releases if (experiment := self.experiment()) else []

    def _write_pointer(self, pointer: Pointer) -> None:
        with replacing(self.pointer_file) as draft:
            draft.write_text(pointer.model_dump_json(indent=2) + "\n", "utf-8")

    def _read_pointer(self) -> Pointer:
        try:
            return Pointer.model_validate_json(self.pointer_file.read_bytes())
        except FileNotFoundError:
            return Pointer(promoted=[])
        except ValidationError:
            raise ReleaseError(f"{self.pointer_file} is damaged. Delete it, then run `shortlist promote ID`.") from None

    def served(self) -> Release | None:
        names = self.promotions()
        return Release(self._releases / names[-1]) if names else None

    def named_or_served(self, name: str | None) -> Release:
        return self.release(name) if name else self.require_served()

    def require_served(self) -> Release:
        if (release := self.served()) is None:
            is_trained = any(one.is_sealed for one in self.releases())
            cure = "Choose one with `shortlist promote ID`." if is_trained else "Run `shortlist train`."
            raise ReleaseError(f"No release is served in {self.root} yet. {cure}")
        return release

    @contextmanager
    def lock(self, purpose: str, patience: float | None = None) -> Iterator[None]:
        """Held across threads and processes, and freed if its holder dies. `patience` is in seconds."""
        with self.lock_if_free(purpose, patience) as taken:
            if not taken:
                raise StoreError(f"Another process has held the {purpose} lock for {patience:g} seconds. Try again.")
            yield

    @contextmanager
    def lock_if_free(self, purpose: str, patience: float | None = 0) -> Iterator[bool]:
        """Yields whether it was taken."""
        with self.lock_file(purpose) as file:
            try:
                yield take_lock(file, patience)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if a child has inherited the file meanwhile

    def lock_file(self, purpose: str) -> IO[bytes]:
        self.data.mkdir(exist_ok=True)
        return (self.data / f"{purpose}.lock").open("ab")
