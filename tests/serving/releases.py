"""Further releases without further training."""

import shutil

from shortlist.config.model import Decisions
from shortlist.feature_repo.views import definitions
from shortlist.workspace import Workspace


def twin_ordered_by(folder, order):
    """A sealed copy of the served release, as if training had found `order` better than its ranker."""
    workspace = Workspace(folder)
    served, twin = workspace.served(), workspace.new_release()
    shutil.copytree(served.folder, twin.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("online.db*"))
    twin.write(twin.read(Decisions).model_copy(update={"order": order}))
    twin.seal(definitions(twin.schema), {})
    return twin
