"""The few ways that Shortlist keeps things on disk. None of them is a pickle."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from shortlist.arrays import Array


def save_arrays(folder: Path, arrays: Mapping[str, Array]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        with (folder / f"{name}.npy").open("wb") as file:
            # Given the file itself, NumPy writes from C, and a full disk's error loses its cause.
            np.save(SimpleNamespace(write=file.write), np.ascontiguousarray(array), allow_pickle=False)


def load_arrays(folder: Path) -> dict[str, Array]:
    """Memory-mapped, so that all workers share one copy."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in sorted(folder.glob("*.npy"))}


def link_folder(source: Path, target: Path) -> None:
    """A copy that takes no room, of files that never change."""
    shutil.copytree(source, target, copy_function=lambda old, new: Path(new).hardlink_to(old))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush(path: Path) -> None:
    """Puts a file's content, or a folder's list of names, on the disk itself."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # there, `fsync` leaves the data in the drive's own cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def take_lock(file: IO[bytes], patience: float | None, kind: int = fcntl.LOCK_EX) -> bool:
    """Whether it was got within so many seconds. It is held across threads and processes until the file is closed."""
    deadline = time.monotonic() + (patience or 0)
    while True:
        try:
            fcntl.flock(file, kind | (0 if patience is None else fcntl.LOCK_NB))
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.0005)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. Readers, and a crash, find either the old file or the whole new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as claim:
            take_lock(claim, None)
            yield draft
            flush(draft)
            draft.replace(path)
        flush(path.parent)
    finally:
        with suppress(OSError):  # it is gone already, or else the error that led here says more
            draft.unlink()


def remove_abandoned_drafts(folder: Path) -> None:
    """Those that `replacing` had begun in a process that was killed."""
    for draft in folder.rglob(".*.part"):
        with suppress(FileNotFoundError, IsADirectoryError), draft.open("rb") as claim:
            if take_lock(claim, 0):
                draft.unlink()
