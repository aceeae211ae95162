"""What is settled on the valid part once the ranker is fitted: whether to trust it, and how much variety to buy."""

from shortlist.arrays import Array
from shortlist.config.model import Decisions, Order
from shortlist.metrics import standard_error
from shortlist.model import Model
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.replay.outcomes import (
    MOST_BOUGHT,
    POPULARITY,
    RANKER,
    RECALL,
    UNVARIED,
    VARIED,
    Outcomes,
    outcomes_of,
)
from shortlist.pipelines.run import Run
from shortlist.rules.variety import Variety

ORDERS: dict[Order, int] = {"popularity": POPULARITY, "most_bought": MOST_BOUGHT, "recall": RECALL, "ranker": RANKER}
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
    if may_overrule and (order := _best_order(valid, users)) != "ranker":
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


def _best_order(valid: Outcomes, users: Array) -> Order:
    """Valid flatters what was tuned on it: the ranker a little, and recall, with its weights and options, more.

    So recall must lead the ranker by a standard error, and the better of those must lead a baseline by as much.
    """

    def leads(one: Order, other: Order) -> bool:
        gains = valid.gains(ORDERS[one]) - valid.gains(ORDERS[other])
        return bool(gains.mean() > standard_error(gains, users))

    learnt: Order = "recall" if leads("recall", "ranker") else "ranker"
    baseline: Order = "most_bought" if leads("most_bought", "popularity") else "popularity"
    return learnt if leads(learnt, baseline) else baseline
