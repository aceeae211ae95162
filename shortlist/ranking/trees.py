"""Scores LightGBM's trees with leaf bit masks, all candidates at once.

The method is that of Lucchese and others, "QuickScorer", 2015.

Number a tree's leaves from left to right. Each split that sends a row to the right rules out the leaves on its left,
and the lowest leaf that no split has ruled out is the one that the row reaches. So there is no walk and no branch:
one comparison and one AND for each split, which the compiler does for many candidates at a time.

To make every split the same comparison, features first become *inputs*: a feature with its missing values at minus or
plus infinity, or 0 and 1 for whether its category goes right.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shortlist.arrays import Array, Floats, offsets_of
from shortlist.kernels import kernel, trailing_zeros

Node = Mapping[str, Any]

LANES = 16  # candidates are padded to a multiple of this, so that no loop has a remainder
SPLITS_AT_ONCE = 4  # in one pass over the candidates; a tree is padded with splits that rule nothing out


class Input(NamedTuple):
    feature: int
    if_missing: float
    left_categories: tuple[int, ...] = ()


def compile_trees(model: Mapping[str, Any]) -> dict[str, Array]:
    """Turns `Booster.dump_model()` into flat arrays."""
    width = 32 if all(tree["num_leaves"] <= 32 for tree in model["tree_info"]) else 64
    everything, leaves = (1 << width) - 1, np.zeros((len(model["tree_info"]), width))
    inputs: dict[Input, int] = {}
    splits: list[tuple[int, float, int]] = []

    def visit(node: Node, tree: int, first_leaf: int) -> int:
        if "leaf_value" in node:
            leaves[tree, first_leaf] = node["leaf_value"]
            return first_leaf + 1
        middle = visit(node["left_child"], tree, first_leaf)
        source, threshold = _comparison(node)
        splits.append(
            (inputs.setdefault(source, len(inputs)), threshold, everything - (1 << middle) + (1 << first_leaf))
        )
        return visit(node["right_child"], tree, middle)

    starts = [0]
    for number, tree in enumerate(model["tree_info"]):
        visit(tree["tree_structure"], number, 0)
        splits += [(0, 0, everything)] * (-len(splits) % SPLITS_AT_ONCE)
        starts.append(len(splits))
    # A table's last entry stands for missing and unknown categories.
    goes_right = [np.bincount(left, minlength=max(left) + 2) == 0 if left else np.zeros(0, bool) for *_, left in inputs]
    return {
        "features": np.array([source.feature for source in inputs], np.int64),
        "if_missing": np.array([source.if_missing for source in inputs], np.float32),
        "category_starts": offsets_of(np.array([len(table) for table in goes_right], np.int64)),
        "goes_right": np.concatenate([np.zeros(0, np.float32), *goes_right]),
        "starts": np.array(starts),
        "sources": np.array([split[0] for split in splits], np.uint32),
        "thresholds": np.array([split[1] for split in splits], np.float32),
        "masks": np.array([split[2] for split in splits], f"uint{width}"),
        "leaves": leaves,
    }


def _comparison(node: Node) -> tuple[Input, float]:
    """A row goes right where the input is above the threshold."""
    feature, threshold = node["split_feature"], node["threshold"]
    if node["decision_type"] == "==":
        return Input(feature, 0, tuple(int(code) for code in str(threshold).split("||"))), 0.5
    # Rounded down, so that a float32 is above it exactly when it is above LightGBM's float64.
    with np.errstate(over="ignore"):
        rounded = np.float32(threshold)
    rounded = rounded if float(rounded) <= threshold else np.nextafter(rounded, np.float32(-np.inf))
    if node["missing_type"] != "NaN":  # a feature that was never missing in training has its NaN read as zero
        return Input(feature, 0), float(rounded)
    return Input(feature, -np.inf if node["default_left"] else np.inf), float(rounded)


class Trees:
    def __init__(self, arrays: Mapping[str, Array], rows: Sequence[int]) -> None:
        """`arrays` come from `compile_trees`. `rows` gives the matrix's row for each of the model's features."""
        self.rows = np.array(rows, np.int64)
        others = (arrays[name] for name in ("if_missing", "category_starts", "goes_right"))
        self._inputs = self.rows[arrays["features"]], *others
        self._splits = tuple(arrays[name] for name in ("starts", "sources", "thresholds", "masks", "leaves"))

    def log_odds(self, matrix: Floats) -> Array:
        """`matrix` has a row a feature. The result equals `Booster.predict(matrix[self.rows].T, raw_score=True)`."""
        inputs, rows = _inputs_of(np.ascontiguousarray(matrix), *self._inputs)
        return _sum_leaves(inputs, rows, *self._splits)[: matrix.shape[1]]

    def __call__(self, matrix: Floats) -> Array:
        return sigmoid(self.log_odds(matrix))


def sigmoid(log_odds: Array) -> Array:
    shares: Array = 1 / (1 + np.exp(-log_odds))
    return shares


def logit(shares: Array) -> Array:
    shares = shares.clip(1e-12, 1 - 1e-12)
    return np.asarray(np.log(shares / (1 - shares)))


@kernel
def _aligned(array: Array) -> Array:
    """From the first cache line boundary on: a vector load that straddles two lines costs double."""
    return array[-np.int64(array.ctypes.data) % 64 // array.itemsize :]


@kernel
def _inputs_of(
    matrix: Floats, features: Array, if_missing: Floats, category_starts: Array, goes_right: Floats
) -> tuple[Floats, Array]:
    """The inputs' values, and the row that holds each.

    A user's category is the same for all candidates, so its many splits share row 0, of zeros, and row 1, of ones.
    """
    count, size = matrix.shape[1], len(features) + 2
    width = (count + LANES - 1) // LANES * LANES
    inputs = _aligned(np.empty(size * width + LANES, np.float32))[: size * width].reshape(size, width)
    inputs[0], inputs[1] = 0, 1
    rows, row, bits = np.empty(len(features), np.uint32), 2, matrix.view(np.uint32)
    for source, feature in enumerate(features):
        values, result, missing = matrix[feature], inputs[row], if_missing[source]
        table = goes_right[category_starts[source] : category_starts[source + 1]]
        if len(table):
            differences = np.uint32(0)
            for at in range(count):
                differences |= bits[feature, at] ^ bits[feature, 0]
            last = np.float32(len(table) - 1)
            for at in range(count if differences else min(count, 1)):
                value = values[at]
                result[at] = table[np.uint32(np.int32(value if (value > -1) & (value < last) else last))]
            if count and not differences:
                rows[source] = np.uint32(result[0])
                continue
        else:
            for at in range(count):
                result[at] = missing if np.isnan(values[at]) else values[at]
        rows[source] = row
        row += 1
    return inputs, rows


@kernel
def _sum_leaves(
    inputs: Floats, rows: Array, starts: Array, sources: Array, thresholds: Floats, masks: Array, leaves: Array
) -> Array:
    width, everything = np.uint64(inputs.shape[1]), masks.dtype.type(np.int64(-1))
    totals, reachable = np.zeros(inputs.shape[1]), _aligned(np.empty(inputs.shape[1] + LANES, masks.dtype))
    for tree in range(len(leaves)):
        for at in range(width):
            reachable[at] = everything
        for split in range(starts[tree], starts[tree + 1], SPLITS_AT_ONCE):
            a, b = rows[sources[split]], rows[sources[split + 1]]
            c, d = rows[sources[split + 2]], rows[sources[split + 3]]
            cut_a, cut_b, cut_c, cut_d = (
                thresholds[split],
                thresholds[split + 1],
                thresholds[split + 2],
                thresholds[split + 3],
            )
            mask_a, mask_b, mask_c, mask_d = masks[split], masks[split + 1], masks[split + 2], masks[split + 3]
            for at in range(width):
                reachable[at] &= (
                    (mask_a if inputs[a, at] > cut_a else everything)
                    & (mask_b if inputs[b, at] > cut_b else everything)
                    & (mask_c if inputs[c, at] > cut_c else everything)
                    & (mask_d if inputs[d, at] > cut_d else everything)
                )
        for at in range(width):
            totals[at] += leaves[tree, np.uint64(trailing_zeros(reachable[at]))]
    return totals
