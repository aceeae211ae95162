"""The baseline at request time. It is handed its candidates, and so runs no recall and keeps no history."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from feast import FeatureStore

from shortlist.columns import ITEM, RATING, STAMP, USER

VIEWS = {USER: "users", ITEM: "items"}
COUNT, MEAN, PREFERENCE = "{}_count", "{}_mean_rating", "likes_"
MODEL_FILE, CANDIDATES_FILE = "ranker.txt", "candidates.json"


def genres_of(users: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The users' preference columns, and the items' flags that go with them."""
    preferences = sorted(name for name in users if name.startswith(PREFERENCE))
    return preferences, [name.removeprefix(PREFERENCE) for name in preferences]


def matrix_of(users: pd.DataFrame, items: pd.DataFrame) -> np.ndarray[Any, Any]:
    """`users` has one row, or one for each of `items`. Columns go by name, since Feast's order varies."""
    preferences, flags = genres_of(users)
    match = users[preferences].to_numpy(np.float32) * items[flags].to_numpy(np.float32)
    asker, theirs = (table[sorted(table.columns)].to_numpy(np.float32) for table in (users, items))
    return np.column_stack([np.broadcast_to(asker, (len(items), asker.shape[1])), theirs, match, match.sum(axis=1)])


class Stack:
    def __init__(self, folder: Path) -> None:
        self.store = FeatureStore(str(folder))
        self.booster = lightgbm.Booster(model_file=folder / MODEL_FILE)
        self.candidates: dict[str, list[str]] = json.loads((folder / CANDIDATES_FILE).read_text())
        self.features = {
            key: [f"{view}:{field.name}" for field in self.store.get_feature_view(view).features]
            for key, view in VIEWS.items()
        }

    def recommend(self, user: str, k: int = 10) -> list[dict[str, Any]]:
        return self.score(user, self.candidates[user], k)

    def score(self, user: str, items: Sequence[str], k: int | None = None) -> list[dict[str, Any]]:
        matrix = matrix_of(self._look_up(USER, [user]), self._look_up(ITEM, items))
        scores = np.asarray(self.booster.predict(matrix, num_threads=1))
        return [{ITEM: items[at], "score": float(scores[at])} for at in np.argsort(-scores)[:k]]

    def record(self, event: Mapping[str, Any]) -> None:
        """Moves the counts, the mean ratings and the genre preference. `push` would take longer."""
        rows = {key: self._look_up(key, [event[key]]).astype(float) for key in VIEWS}
        preferences, flags = genres_of(rows[USER])
        for key, row in rows.items():
            values = row.iloc[0].fillna(0).to_dict()
            news = {MEAN.format(key): event[RATING]} if RATING in event else {}
            if key == USER:
                news |= dict(zip(preferences, rows[ITEM][flags].iloc[0].fillna(0), strict=True))
            values[COUNT.format(key)] += 1
            for name, value in news.items():
                values[name] += (value - values[name]) / values[COUNT.format(key)]
            values |= {key: event[key], STAMP: pd.Timestamp.now("UTC")}
            self.store.write_to_online_store(VIEWS[key], pd.DataFrame([values]))

    def _look_up(self, key: str, ids: Sequence[str]) -> pd.DataFrame:
        return self.store.get_online_features(self.features[key], {key: list(ids)}).to_df().drop(columns=key)
