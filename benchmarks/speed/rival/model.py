# mypy: disable-error-code="import-not-found, misc"
"""Fits RecTools' `CandidateRankingModel` on the CSV files in the current folder, and writes everyone's top 10.

The generators are popularity, cosine item-kNN and ALS, with about 200 candidates between them. This file runs in
RecTools' own environment, so it imports nothing of Shortlist's.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from lightgbm import LGBMClassifier
from rectools import Columns
from rectools.dataset import Dataset
from rectools.model_selection import LastNSplitter
from rectools.models import ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel
from rectools.models.ranking import (
    CandidateFeatureCollector,
    CandidateGenerator,
    CandidateRankingModel,
    PerUserNegativeSampler,
    Reranker,
)

LABELS_EACH, NEGATIVES_EACH, CANDIDATES_EACH = 5, 20, 100


class Features(CandidateFeatureCollector):
    """Attributes, event counts and genre match, from the events that the generators were fitted on."""

    def __init__(self) -> None:
        self.users, self.items = pd.read_csv("users.csv", index_col=0), pd.read_csv("items.csv", index_col=0)

    def collect_features(self, useritem: pd.DataFrame, dataset: Dataset, fold_info: Any) -> pd.DataFrame:
        events, genres = dataset.get_raw_interactions(), self.items.filter(like="genre")
        users = self.users.assign(user_events=events[Columns.User].value_counts())
        items = self.items.assign(item_events=events[Columns.Item].value_counts())
        likes = genres.loc[events[Columns.Item]].groupby(events[Columns.User].to_numpy()).mean()
        match = likes.reindex(useritem[Columns.User]).to_numpy() * genres.loc[useritem[Columns.Item]].to_numpy()
        return useritem.assign(match=match.sum(axis=1)).join(users, on=Columns.User).join(items, on=Columns.Item)


def main(repeats: bool) -> None:
    events = pd.read_csv("events.csv")
    # The file is in order of time, and its row numbers keep tied events in that order.
    dataset = Dataset.construct(events.assign(**{Columns.Weight: 1, Columns.Datetime: pd.to_datetime(events.index)}))
    generators = [
        PopularModel(),
        ImplicitItemKNNWrapperModel(CosineRecommender(K=100, num_threads=1)),
        ImplicitALSWrapperModel(AlternatingLeastSquares(factors=64, num_threads=1, random_state=0)),
    ]
    model = CandidateRankingModel(
        [CandidateGenerator(generator, CANDIDATES_EACH, keep_ranks=True, keep_scores=True) for generator in generators],
        LastNSplitter(LABELS_EACH, filter_already_seen=not repeats),
        Reranker(LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)),
        PerUserNegativeSampler(NEGATIVES_EACH, random_state=0),
        Features(),
    ).fit(dataset)
    fitted = time.process_time()
    lists = model.recommend(dataset.user_id_map.external_ids, dataset, 10, filter_viewed=not repeats)
    Path("cpu.json").write_text(json.dumps({"train": fitted, "batch": time.process_time() - fitted}))
    lists.to_csv("lists.csv", index=False)


if __name__ == "__main__":
    main(repeats="--repeats" in sys.argv)
