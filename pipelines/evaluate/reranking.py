"""What is settled on valid lists: how `score` orders, and how far `recommend` follows the reranker."""

import numpy as np

from shortlist.arrays import Array, Codes
from shortlist.config.model import Scoring
from shortlist.funnel import Funnel
from shortlist.metrics import auc_of_groups, ranks_in_groups, standard_error
from shortlist.pipelines.replay.lists import ListRows
from shortlist.query import Query
from shortlist.reranker import blend

SCORINGS: tuple[Scoring, ...] = ("both", "reranker", "popularity")  # the first keeps `score` level with `recommend`
WORTH_DISAGREEING = 0.02  # in AUC, for `score` to part from `recommend`
BLENDS = (0, 0.25, 0.5, 0.75, 0.9)
JUDGED_PLACES, LEADING_PLACES = 20, 50
RANKER, RERANKER, FIRST_PLACE = range(3)  # the columns of `places_by_blend`


def scores_by_scoring(funnel: Funnel, query: Query, items: Codes, rng: np.random.Generator) -> Array:
    described = funnel.describe(query, items)
    return np.column_stack([funnel.scores_after_recall(query, *described, scoring) for scoring in SCORINGS])


def best_scoring(valid: ListRows) -> Scoring:
    """The first of `SCORINGS`, unless a later one clearly leads it. `valid` has what `scores_by_scoring` gave."""
    aucs = [auc_of_groups(valid.worth > 0, scores, valid.lists) for scores in valid.values.T]
    users = valid.users[np.unique(valid.lists, return_index=True)[1]]
    both, reranker, popularity = aucs
    if _leads(reranker - both - WORTH_DISAGREEING, users):
        return "popularity" if _leads(popularity - reranker, users) else "reranker"
    return "popularity" if _leads(popularity - both, users) else "both"


def places_by_blend(funnel: Funnel, query: Query, items: Codes, rng: np.random.Generator) -> Array:
    """Both models' scores of the shown items, and each one's place in `recommend` under each of `BLENDS`."""
    candidates, matrix, shown = funnel.describe(query, items)
    scores, log_odds = funnel.scores(query, candidates, matrix), funnel.reranker.log_odds(query, candidates.items)
    columns = [funnel.scores_after_recall(query, candidates, matrix, shown, "funnel"), log_odds[shown]]
    for share in BLENDS:
        blended = blend(scores, log_odds, share)
        places = (blended[: candidates.recalled] > blended[shown, None]).sum(axis=1)
        columns.append(np.where(shown < candidates.recalled, places, np.inf))
    return np.column_stack(columns)


def best_blend(valid: ListRows, examinations: Array) -> float:
    """The one that gains most. `valid` has what `places_by_blend` gave.

    Moving an item up gains what it was worth. But only shown items can be taken, so where the lists were like our own,
    any change would seem to lose. There, an item gains only what it was worth beyond the average at its position.
    Where they were unlike ours, the reranker has not seen our candidates, and a standard error counts against it.
    """
    places = valid.values[:, FIRST_PLACE:]
    discounts = np.where(places < JUDGED_PLACES, 1 / np.log2(places + 2), 0)
    worth = valid.worth.astype(np.float64)
    if are_like_ours := (places[:, 0] < LEADING_PLACES).mean() > 0.5:
        worth -= examinations * (worth @ discounts[:, 0]) / (examinations @ discounts[:, 0] + 1e-9)
    gains = [worth * (column - discounts[:, 0]) for column in discounts.T]
    doubts = [0 if are_like_ours else standard_error(gain, valid.users) for gain in gains]
    return BLENDS[int(np.argmax(np.mean(gains, axis=1) - doubts))]


def ranker_leads(valid: ListRows, examinations: Array) -> bool:
    """Whether the ranker orders shown lists better than the reranker, as it may where those are few."""
    surprises = (valid.worth > 0) - examinations * (valid.worth > 0).sum() / examinations.sum()
    ranks = [ranks_in_groups(valid.values[:, model], valid.lists) for model in (RANKER, RERANKER)]
    return _leads(surprises * (ranks[0] - ranks[1]) / np.bincount(valid.lists)[valid.lists], valid.users)


def _leads(gains: Array, users: Array) -> bool:
    gains, users = gains[~np.isnan(gains)], users[~np.isnan(gains)]
    return len(gains) > 0 and bool(gains.mean() > standard_error(gains, users))
