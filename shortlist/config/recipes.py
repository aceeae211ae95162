"""Each recipe is a set of defaults, which the user's own settings override."""

from typing import Any

ROUTES = ["popularity", "ridge", "transitions", "cooccurrence", "itemcf", "ease", "repeats", "attributes", "cohort"]
ROUTES += ["text", "vectors", "context", "flagged"]  # each is left out where the items or the requests lack that
FEATURES = ["routes", "trend", "affinity", "content", "contrast", "activity", "profiles", "fields"]

RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "recall": {"routes": [*ROUTES, "towers"], "newcomers": 4},
        "ranker": {"features": FEATURES},
    },
    "quick": {
        "replay": {
            "windows": 2,
            "requests": 18_000,
            "held_out_requests": 2500,
            "negatives": 16,
            "impressions": 200_000,
            "carts": 3000,
        },
        "recall": {"routes": ROUTES, "newcomers": 4},
        "ranker": {"features": FEATURES, "rounds": 120, "learning_rate": 0.15, "early_stop": 20},
    },
    "thorough": {
        "replay": {
            "requests": 220_000,
            "requests_per_user": 36,
            "held_out_requests": 20_000,
            "negatives": 24,
            "carts": 30_000,
        },
        "recall": {
            "routes": [*ROUTES, "towers", "second_towers", "precedents"],
            "newcomers": 4,
            "options": {"towers": {"effort": 4}, "second_towers": {"effort": 4}},
        },
        "ranker": {"features": FEATURES, "rounds": 600, "learning_rate": 0.07, "early_stop": 50},
    },
    "classic": {
        "replay": {"negatives": 4},
        "recall": {
            "routes": ["itemcf", "popularity"],
            "options": {"itemcf": {"neighbours": 100, "decay": 1}, "popularity": {"half_life_days": 0}},
            "weights": {"itemcf": 1, "popularity": 0.3},
            "adapt": False,
        },
        "ranker": {
            "sampler": "popularity",
            "features": ["classic"],
            "objective": "binary",
            "rounds": 500,
            "early_stop": 30,
            "learning_rate": 0.05,
            "leaves": 63,
            "rows_per_leaf": 50,
            "feature_fraction": 0.9,
            "bagging_fraction": 0.9,
            "bagging_every": 5,
            "bins": 255,
            "l2": 0,
        },
        "rules": {"variety": 0, "max_genre_run": 0, "near_copies": 0},
    },
}
