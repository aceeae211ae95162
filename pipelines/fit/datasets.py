"""The examples on disk, as LightGBM takes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np

from shortlist.arrays import Array, Mask, offsets_of
from shortlist.files import load_arrays
from shortlist.model import lightgbm_names
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.objective import softmax_loss


class ShardRows(lgb.Sequence):
    """Lets LightGBM bin a shard from disk, a batch at a time, so the float matrix is never in memory whole."""

    batch_size = 16_384

    def __init__(self, folder: Path, columns: Array, rows: Array) -> None:
        self.folder, self._columns, self._rows = folder, columns, rows

    def column(self, name: str) -> Array:
        column: Array = load_arrays(self.folder)[name][self._rows]
        return column

    def of_requests(self, keep: Callable[[Array], Mask]) -> "ShardRows":
        return ShardRows(self.folder, self._columns, self._rows[keep(self.column("requests"))])

    def of_columns(self, places: Sequence[int]) -> "ShardRows":
        return ShardRows(self.folder, self._columns[list(places)], self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Array:
        """LightGBM first samples single rows, as float64, and then reads batches."""
        values: Array = _mapped_matrix(self.folder)[self._rows[rows]].take(self._columns, axis=-1)
        if not isinstance(rows, slice):
            return values.astype(np.float64)
        _mapped_matrix.cache_clear()
        return values


@lru_cache(maxsize=1)
def _mapped_matrix(folder: Path) -> Array:
    """One at a time, since unmapping hands the pages back."""
    return load_arrays(folder)["matrix"]


class Targets(NamedTuple):
    labels: Array
    weights: Array
    offsets: Array  # where each request's rows start

    def loss(self, scores: Array) -> tuple[float, Array, Array]:
        return softmax_loss(scores, self.labels, self.weights, self.offsets)

    def losses(self, scores: Array) -> Array:
        """Each request's, scaled by its worth so that their mean is `loss`."""
        worth = np.add.reduceat(self.weights * self.labels, self.offsets[:-1])
        losses = [
            softmax_loss(scores[rows], self.labels[rows], self.weights[rows], np.array([0, rows.stop - rows.start]))[0]
            for rows in starmap(slice, pairwise(self.offsets))
        ]
        return np.asarray(losses * worth / worth.mean())


@dataclass(frozen=True)
class Examples:
    """A view of some shards. Nothing is read until it is asked for."""

    shards: Sequence[ShardRows]
    names: list[str]
    categorical: list[str]

    @classmethod
    def in_folders(cls, folders: Sequence[Path], written: Assembler) -> "Examples":
        columns = np.arange(len(written.names))
        shards = [ShardRows(folder, columns, np.arange(len(load_arrays(folder)["labels"]))) for folder in folders]
        return cls([shard for shard in shards if len(shard)], written.names, written.categorical)

    def __len__(self) -> int:
        return sum(map(len, self.shards))

    def of_requests(self, keep: Callable[[Array], Mask]) -> "Examples":
        """`keep` is given the requests' numbers."""
        return replace(self, shards=[kept for shard in self.shards if len(kept := shard.of_requests(keep))])

    def thinned(self, rows: int) -> "Examples":
        """Every so many requests, to leave about this many rows."""
        stride = max(-(-len(self) // rows), 1)
        return self.of_requests(lambda numbers: numbers % stride == 0)

    def of_features(self, names: list[str]) -> "Examples":
        places = [self.names.index(name) for name in names]
        return replace(self, shards=[shard.of_columns(places) for shard in self.shards], names=names)

    def matrix(self) -> Array:
        return np.concatenate([shard[:] for shard in self.shards])

    def request_numbers(self) -> Array:
        return np.concatenate([np.unique(shard.column("requests")) for shard in self.shards])

    def targets(self) -> Targets:
        labels, weights = (np.concatenate([one.column(name) for one in self.shards]) for name in ("labels", "weights"))
        sizes = np.concatenate([np.unique(shard.column("requests"), return_counts=True)[1] for shard in self.shards])
        return Targets(labels, weights, offsets_of(sizes))

    def dataset(self, in_memory: bool, **options: Any) -> lgb.Dataset:
        return lgb.Dataset(
            self.matrix() if in_memory else list[lgb.Sequence](self.shards),
            feature_name=lightgbm_names(self.names),
            categorical_feature=[at for at, name in enumerate(self.names) if name in self.categorical],
            **options,
        )
