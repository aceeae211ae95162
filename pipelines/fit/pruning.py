"""Drops the routes that have no say in the candidates, and that a small pilot ranker finds no use for."""

import numpy as np

from shortlist.arrays import Array
from shortlist.config import Config
from shortlist.config.model import RecallConfig
from shortlist.metrics import bootstrap
from shortlist.pipelines.fit.datasets import Examples
from shortlist.pipelines.fit.ranker import grow, with_ranker
from shortlist.recall.registry import idle_routes, route_class

PILOT = {"rounds": 60, "learning_rate": 0.2}
PILOT_ROWS, JUDGED_ROWS = 400_000, 120_000
LEAST_HARM = 0.003  # the rise in valid loss when a route's features are shuffled; gain on train would reward noise


def useful_routes(config: Config, train: Examples, valid: Examples, users: Array) -> RecallConfig:
    """`users` has the user of each valid request."""
    idle, valid = idle_routes(config.recall), valid.thinned(JUDGED_ROWS)
    if not idle or not len(valid):
        return config.recall
    pilot = grow(with_ranker(config, PILOT), train.thinned(PILOT_ROWS))[0]
    matrix, targets = valid.matrix(), valid.targets()
    shuffled = matrix[np.random.default_rng(config.seed).permutation(len(matrix))]
    owners = np.array([name.partition(".")[0] for name in valid.names])

    def losses(rows: Array) -> Array:
        return targets.losses(np.asarray(pilot.predict(rows, raw_score=True)))

    intact, askers = losses(matrix), users[valid.request_numbers()]

    def is_of_use(name: str) -> bool:
        harm = bootstrap(losses(np.where(owners == route_class(name).name, shuffled, matrix)) - intact, askers)
        return harm.mean >= LEAST_HARM and harm.low > 0  # on few requests, chance alone passes the first test

    return config.recall.without([name for name in idle if not is_of_use(name)])
