"""What `feast apply` registers, for the release that is served or being trained.

Declare your own views in another file of this folder, and name them under `[features]` in shortlist.toml.
"""

from pathlib import Path

# The entities, and the views that are the same for every log: user_stats, genre_preference, user_history, item_stats
# and item_trend. Each is declared in a file of its own, beside the function that computes it.
from shortlist.feature_repo.views import *  # noqa: F403
from shortlist.feature_repo.views import impression_views, prepared_schema, ranker_service
from shortlist.feature_repo.views.context import context_source
from shortlist.feature_repo.views.profiles import item_profile_view, user_profile_view

# The profiles have the columns of your own user and item tables.
schema = prepared_schema(workspace=Path(__file__).parent.parent)
user_profile = user_profile_view(schema.users)
item_profile = item_profile_view(schema.items)
request_context = context_source(schema)

# Only a log with impressions has these.
user_impressions, item_impressions = impression_views(schema) or (None, None)

ranker = ranker_service(schema)
