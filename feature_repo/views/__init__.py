"""The feature views, a file each, and the feature service that lists them. What that lists is what is read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from feast import FeatureService, FeatureView

from shortlist.attributes import Schema
from shortlist.catalogue import HALF_LIFE_DAYS
from shortlist.feature_repo.entities import item, stored_name, user
from shortlist.feature_repo.views import impressions
from shortlist.feature_repo.views.context import context_source
from shortlist.feature_repo.views.genre_preference import genre_preference, genre_preference_of
from shortlist.feature_repo.views.item_stats import item_stats
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import item_profile_view, user_profile_view
from shortlist.feature_repo.views.user_history import Histories, user_history, user_history_of
from shortlist.feature_repo.views.user_stats import user_stats, user_stats_of
from shortlist.workspace import Workspace

SERVICE = "ranker"
# Raise this when a built-in feature changes its meaning but not its name: it is part of every release's fingerprint.
DEFINITIONS_VERSION = 1

# A view that is listed here is written for training, kept up by fresh events, read, verified and erased.
HISTORY_VIEWS: list[tuple[FeatureView, Callable[[Histories], dict[str, pa.Array]]]] = [
    (user_stats, user_stats_of),
    (genre_preference, genre_preference_of),
    (user_history, user_history_of),
]


def ranker_service(schema: Schema) -> FeatureService:
    return FeatureService(
        name=SERVICE,
        description="All that recall and the ranker read, in training and in serving.",
        features=[*_all_views(schema)],
    )


def history_features(histories: Histories) -> dict[str, dict[str, pa.Array]]:
    """The columns of each view that is a function of a user's events."""
    return {view.name: compute(histories) for view, compute in HISTORY_VIEWS}


def declare(schema: Schema) -> dict[str, Any]:
    """Everything that Feast registers for a release, by name."""
    declared: list[Any] = [user, item, *_all_views(schema), ranker_service(schema), context_source(schema)]
    return {one.name: one for one in declared if one}


def definitions(schema: Schema) -> dict[str, Any]:
    """The views as plain data, for the fingerprint."""
    fields = {
        view.name: {stored_name(view.batch_source, field.name): str(field.dtype) for field in view.features}
        for view in _all_views(schema)
    }
    return {"version": DEFINITIONS_VERSION, "views": fields, "half_life_days": HALF_LIFE_DAYS}


def prepared_schema(workspace: Path) -> Schema:
    """The columns of the user's tables, in the release that `feature_repo/` points at; none before the first."""
    release = Workspace(workspace).prepared()
    return release.schema if release else Schema()


def declare_prepared(workspace: Path) -> dict[str, Any]:
    """What the definitions.py of a workspace of format 1 calls."""
    return declare(prepared_schema(workspace))


def impression_views(schema: Schema) -> list[FeatureView]:
    return [impressions.user_impressions, impressions.item_impressions] if schema.impressions else []


def _all_views(schema: Schema) -> list[FeatureView]:
    """The profiles have the columns of the user's own tables, so they are declared for each release."""
    of_users = user_profile_view(schema.users), *(view for view, _ in HISTORY_VIEWS)
    return [*of_users, item_profile_view(schema.items), item_stats, item_trend, *impression_views(schema)]
