"""What is settled on the valid part once the ranker is fitted: whether to trust it, and how much variety to buy."""

from shortlist.arrays import Array
from shortlist.config.model import Decisions, Order
from shortlist.metrics import standard_error
from shortlist.model import Model
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.replay.outcomes import POPULARITY, RANKER, RECALL, UNVARIED, VARIED, Outcomes, outcomes_of
from shortlist.pipelines.run import Run
from shortlist.rules.variety import Variety

ORDERS: dict[Order, int] = {"popularity": POPULARITY, "recall": RECALL, "ranker": RANKER}  # simplest first
# Mildest first.
VARIETIES = [Variety(0.02, 0), Variety(0.05, 0), Variety(0.05, 8), Variety(0.1, 6), Variety(0.2, 5), Variety(0.3, 4)]
VARIETY_BUDGET = 0.01  # of NDCG, counting one standard error against it


def decide(run: Run, model: Model) -> Decisions:
    requests = run.split.valid.requests
    valid = outcomes_of(model, VARIETIES, run.shards(model.config, requests), run.workers, "Ranking valid")
    return decisions_from(valid, requests.users, source_of(model.config).may_be_overruled)


def decisions_from(valid: Outcomes, users: Array, may_overrule: bool) -> Decisions:
    """`users` has the user of each request."""
    ranker = valid.gains(RANKER)
    if may_overrule and (order := _simplest_of_the_best(valid, users)) != "ranker":
        return Decisions(order=order)
    # It stops at the first that costs too much: one of the stronger ones may well look cheap by luck.
    chosen = Variety()
    for which, variety in enumerate(VARIETIES, start=VARIED):
        losses = valid.gains(UNVARIED) - valid.gains(which)
        if losses.mean() + standard_error(losses, users) > VARIETY_BUDGET * ranker.mean():
            break
        if (valid.diversity[:, which] > valid.diversity[:, UNVARIED]).any():
            chosen = variety
    return Decisions(variety=chosen.strength, max_genre_run=chosen.max_run)


def _simplest_of_the_best(valid: Outcomes, users: Array) -> Order:
    """The simplest order within one standard error of the best: valid flatters those that were tuned on it."""
    best = max(map(valid.gains, ORDERS.values()), key=lambda gains: gains.mean())
    shortfalls = {order: best - valid.gains(which) for order, which in ORDERS.items()}
    return next(order for order, short in shortfalls.items() if short.mean() <= standard_error(short, users))
