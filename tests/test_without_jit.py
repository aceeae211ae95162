"""Under NUMBA_DISABLE_JIT=1 every kernel runs as plain Python, and gives what it gives compiled, up to rounding."""

import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.extending import is_jitted

from shortlist.arrays import offsets_of
from shortlist.config.model import RecallConfig
from shortlist.ranking.matrix import GROUPS, Assembler
from shortlist.ranking.objective import softmax_loss
from shortlist.ranking.trees import Trees, compile_trees
from shortlist.recall.fusion import Recall
from shortlist.recall.registry import ROUTES
from shortlist.recall.towers import Towers
from shortlist.recall.towers.batches import Batches
from shortlist.recall.towers.network import WIDTH, initial_weights, item_tower
from shortlist.recall.towers.training import Embeddings
from shortlist.rules.variety import Variety, intra_list_diversity
from shortlist.testing import SampleData

TREE_FEATURES = ["trend.heat_week", "trend.mean_rating", "user.club"]


def first_users_of(log, users):
    names = "items", "steps", "times", "weights", "ratings", "context_terms", "baskets"
    events = {name: getattr(log, name)[: log.offsets[users]] for name in names}
    return replace(log, offsets=log.offsets[: users + 1], user_terms=log.user_terms[:users], **events)


def towers_and_their_training(log):
    """Plain Python would take minutes over a whole fit, so this takes one step's kernels."""
    random = np.random.default_rng(0)
    items, batch = Batches(log, np.ones(len(log.items)), np.ones(3, np.float32), random).draw()
    ids, terms = (
        random.standard_normal((size, WIDTH), np.float32) / 10 for size in (log.item_count, log.item_term_count)
    )
    Embeddings(terms).learn(log.item_terms[items[:20]], ids[:20], rate=0.1, decay=0.1)
    vectors = item_tower(ids, terms, log.item_terms, np.arange(log.item_count, dtype=np.int32))
    return Towers({}, initial_weights(random) | {"item_vectors": vectors}), batch


def results(trees):
    """Fits every route, and takes some requests through recall, every feature, the trees and the variety rules."""
    data = SampleData()
    log = first_users_of(data.log, 12)
    towers, batch = towers_and_their_training(log)
    routes = [
        route(route.defaults, route.fit(log, route.defaults))
        for route in ROUTES.values()
        if not issubclass(route, Towers)
    ]
    found = {f"batch.{name}": values for name, values in batch._asdict().items()}
    found |= {f"{route.name}.{name}": values for route in routes for name, values in route.arrays.items()}
    recall = Recall([*routes, towers], RecallConfig(routes=tuple(ROUTES), candidates=20))
    assemble = Assembler(list(GROUPS), data.schema, recall.routes)
    for number, query in enumerate(data.queries()[-6:]):
        (candidates,) = recall([query])
        (matrix,) = assemble([query], [candidates])
        found |= {f"{number}.{row}.{name}": matrix[row] for row, name in enumerate(assemble.names)}
        for leaves, arrays in trees.items():
            scores = Trees(arrays, [assemble.names.index(name) for name in TREE_FEATURES])(matrix)
            found[f"{number}.scores.{leaves}"] = scores
        genres = data.catalogue.genres
        places = Variety(0.3, 2, 2).arrange(data.catalogue, candidates.items, scores, 10)
        labels, weights = np.arange(len(scores)) == 3, np.ones(len(scores), np.float32)
        found[f"{number}.list"] = candidates.items[places]
        found[f"{number}.diversity"] = intra_list_diversity(candidates.items, genres)
        found[f"{number}.loss"] = np.hstack(softmax_loss(scores, labels, weights, offsets_of(np.array([len(scores)]))))
    return found


def small_trees():
    """With leaf masks of both widths, missing values and a category."""
    import lightgbm  # late, since the other process has no need of it

    random = np.random.default_rng(0)
    rows = np.column_stack(
        [-3 * random.random(400), random.choice([3.1, 4.1, np.nan], 400), random.integers(6, size=400)]
    )
    settings = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 2, "min_data_per_group": 2, "cat_smooth": 0}
    labels = rows[:, 0] + np.isnan(rows[:, 1]) + rows[:, 2] % 2 + random.random(400)
    dataset = lightgbm.Dataset(rows, labels, categorical_feature=[2])
    return {
        leaves: compile_trees(lightgbm.train(settings | {"num_leaves": leaves}, dataset, 2).dump_model())
        for leaves in (8, 40)
    }


def test_plain_python_gives_the_same_fits_features_and_lists(tmp_path):
    from tests.commands import run_program  # late, since it would cost the other process the import of Feast

    trees, file = small_trees(), tmp_path / "exchange.pickle"
    file.write_bytes(pickle.dumps(trees))
    warnings_fail = "-Werror::RuntimeWarning"
    run_program(tmp_path, sys.executable, warnings_fail, __file__, file, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    plain, compiled = pickle.loads(file.read_bytes()), results(trees)
    assert plain.keys() == compiled.keys()
    for name, values in compiled.items():
        np.testing.assert_allclose(plain[name], values, rtol=1e-4, atol=1e-4, err_msg=name)


if __name__ == "__main__":
    assert not is_jitted(softmax_loss)
    exchange = Path(sys.argv[1])
    exchange.write_bytes(pickle.dumps(results(pickle.loads(exchange.read_bytes()))))
