"""Which features moved a score, by Saabas's method: each split on a row's path gets the change in expected value.

Like SHAP values, the credits add up to the row's log-odds less the average. Unlike those, they depend on the order of
the splits, and take only one walk down each tree.

From Saabas, "Interpreting Random Forests", 2014.
"""

import lightgbm
import numpy as np

from shortlist.arrays import Array, Floats
from shortlist.ranking.trees import Node

Splits = list[tuple[int, float]]  # for each split, its feature and its credit


class Contributions:
    def __init__(self, model: str) -> None:
        """`model` is the text of a LightGBM model."""
        self._booster = lightgbm.Booster(model_str=model)
        trees = [dict(_paths(tree["tree_structure"])[2]) for tree in self._booster.dump_model()["tree_info"]]
        shape = len(trees), max(map(len, trees)), max(len(path) for tree in trees for path in tree.values())
        self._features, self._credits = np.zeros(shape, np.int32), np.zeros(shape)
        for at, tree in enumerate(trees):
            for leaf, path in tree.items():
                self._features[at, leaf, : len(path)] = [feature for feature, _ in path]
                self._credits[at, leaf, : len(path)] = [credit for _, credit in path]

    def __call__(self, rows: Floats) -> Array:
        """A credit for each cell of `rows`, which has a column a feature."""
        trees, found = np.arange(len(self._features)), np.zeros(rows.shape)
        reached = np.reshape(self._booster.predict(rows, pred_leaf=True, num_threads=1), (len(rows), -1))
        for row, leaves in enumerate(reached):
            features, credits = self._features[trees, leaves].ravel(), self._credits[trees, leaves].ravel()
            found[row] = np.bincount(features, credits, rows.shape[1])
        return found


def _paths(node: Node) -> tuple[float, int, list[tuple[int, Splits]]]:
    """The mean leaf value under a node, its training rows, and the path to each of its leaves."""
    if "leaf_value" in node:
        return node["leaf_value"], max(node.get("leaf_count", 1), 1), [(node.get("leaf_index", 0), [])]
    sides = [_paths(node[side]) for side in ("left_child", "right_child")]
    rows = sum(count for _, count, _ in sides)
    mean = sum(value * count for value, count, _ in sides) / rows
    feature = node["split_feature"]
    return mean, rows, [(leaf, [(feature, value - mean), *path]) for value, _, paths in sides for leaf, path in paths]
