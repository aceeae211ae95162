"""The items that score highest for a user vector: by a scan, or through an index that was measured against one."""

import numpy as np

from shortlist.arrays import Array, Codes, Floats, Mask
from shortlist.kernels import summing_kernel
from shortlist.recall.route import Arrays, best

DEPTH = 200
JUDGE_EVERY = 3  # one sampled user in so many measures the index, and the others shape it
TARGET_OVERLAP = 0.965  # with the scan's top `DEPTH`; the margin over 95% is for users outside the sample


class Nearest:
    def __init__(self, arrays: Arrays) -> None:
        self._vectors = arrays["item_vectors"]
        self._index = None
        if "index" in arrays:
            from shortlist.recall.towers.index import Effort, Index

            self._index, self._effort = Index(arrays), Effort(*arrays["index_effort"].tolist())

    def __call__(self, user: Floats, allowed: Mask, count: int) -> Codes:
        if self._index:
            found = self._index.search(user, max(count, DEPTH), self._effort)
            kept = found[allowed[found]]
            # A narrow filter leaves too few to trust, and is also what makes the scan cheap.
            if len(kept) >= max(count, len(found) // 2):
                return _best_of(self._vectors, user, kept, count)
        return _best_of(self._vectors, user, np.flatnonzero(allowed[: len(self._vectors)]).astype(np.int32), count)


def fit_index(vectors: Floats, sample: Floats, seed: int) -> dict[str, Array]:
    """An index, and the least effort at which it serves a `sample` of user vectors well. Nothing, if none does."""
    from shortlist.recall.towers.index import LEAST_ITEMS, Effort, Index, build

    if len(vectors) < LEAST_ITEMS or len(sample) < JUDGE_EVERY:
        return {}
    users, everything = sample[::JUDGE_EVERY], np.arange(len(vectors), dtype=np.int32)
    stored = build(vectors, np.delete(sample, np.s_[::JUDGE_EVERY], axis=0), seed)
    index, exact = Index(stored), [_best_of(vectors, user, everything, DEPTH) for user in users]

    def overlap(effort: Effort) -> float:
        pairs = zip(users, exact, strict=True)
        return float(np.mean([np.isin(top, index.search(user, DEPTH, effort)).mean() for user, top in pairs]))

    effort = index.least_effort(lambda effort: overlap(effort) >= TARGET_OVERLAP)
    if effort is None:
        return {}
    return stored | {"index_effort": np.array(effort), "index_overlap": np.array([overlap(effort)])}


def _best_of(vectors: Floats, user: Floats, items: Codes, count: int) -> Codes:
    return best(items, _scores(vectors, user, items), count)


@summing_kernel
def dot(left: Floats, right: Floats) -> np.float32:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@summing_kernel
def _scores(vectors: Floats, user: Floats, items: Codes) -> Floats:
    scores = np.empty(len(items), np.float32)
    for at, item in enumerate(items):
        scores[at] = dot(vectors[item], user)
    return scores
