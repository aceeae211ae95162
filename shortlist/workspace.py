"""A workspace's folders, its locks, and the pointer to the release that is served."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from shortlist.config import suggestion
from shortlist.errors import ReleaseError
from shortlist.files import replacing
from shortlist.release import Release

TRAIN_LOCK, WRITE_LOCK = "train", "write"


class Workspace:
    def __init__(self, root: str | Path = ".") -> None:
        self.root = Path(root).resolve()
        self.data = self.root / "data"
        self.journal_file = self.data / "journal.db"
        self.served_lists_file = self.data / "served.db"
        self._releases = self.data / "releases"
        self._prepared = self.data / "prepared"
        self._pointer = self.data / "serving.json"

    @classmethod
    def of(cls, release: Release) -> "Workspace":
        return cls(release.folder.parents[2])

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
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 16:04x}"  # so that ids sort by age
        (self._releases / name).mkdir(parents=True)
        return Release(self._releases / name)

    def prepared(self) -> Release | None:
        """The release that `feature_repo/` points at."""
        return Release(self._prepared.resolve()) if self._prepared.is_symlink() and self._prepared.exists() else None

    def mark_prepared(self, release: Release) -> None:
        self.drop_stray_copy()
        with replacing(self._prepared) as link:
            link.symlink_to(release.folder.relative_to(self.data), target_is_directory=True)

    def drop_stray_copy(self) -> None:
        """A copy of the workspace that followed links has a whole release in place of the link."""
        if self._prepared.is_dir() and not self._prepared.is_symlink():
            shutil.rmtree(self._prepared)

    def promotions(self) -> list[str]:
        """The ids of the releases that were served, the current one last."""
        try:
            return [str(name) for name in json.loads(self._pointer.read_bytes())["promoted"]]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError):
            raise ReleaseError(f"{self._pointer} is damaged. Delete it, then run `shortlist promote ID`.") from None

    def set_promotions(self, names: list[str]) -> None:
        with replacing(self._pointer) as draft:
            draft.write_text(json.dumps({"promoted": names}, indent=2) + "\n")

    def served(self) -> Release | None:
        names = self.promotions()
        return Release(self._releases / names[-1]) if names else None

    def require_served(self) -> Release:
        if (release := self.served()) is None:
            raise ReleaseError(f"No release is served in {self.root} yet. Run `shortlist train`.")
        return release

    @contextmanager
    def lock(self, purpose: str, wait: bool = True) -> Iterator[bool]:
        """Held across threads and processes, and freed if its holder dies. Yields whether it was taken."""
        self.data.mkdir(exist_ok=True)
        with (self.data / f"{purpose}.lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                taken = True
            except BlockingIOError:
                taken = False
            yield taken
