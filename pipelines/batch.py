"""Lists for many users, into one file."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from shortlist.columns import ITEM, RANK, SCORE, USER
from shortlist.config import load_config
from shortlist.errors import InputError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.views.profiles import USER_PROFILE
from shortlist.feature_repo.views.user_stats import user_stats
from shortlist.io.ids import id_column
from shortlist.io.names import require_column
from shortlist.io.output import table_writer
from shortlist.io.tables import naming_file, read_batches
from shortlist.pipelines.compute.workers import Workers
from shortlist.release import Release
from shortlist.request import Request
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.manager import ReleaseManager
from shortlist.workspace import Workspace

SCHEMA = pa.schema({USER: pa.string(), ITEM: pa.string(), RANK: pa.int32(), SCORE: pa.float64()})
USERS_PER_SHARD = 2000


def batch(workspace: str | Path, output: Path, users_file: Path | None = None, k: int = 10) -> int:
    """Writes the top `k` of the users in the file, or of everyone. Returns the number of users."""
    request = Request.of(k=k)
    home = Workspace(workspace)
    config, release = load_config(home.root), home.require_served()
    with table_writer(SCHEMA, output) as write:
        ids = _users_in(users_file, config.events.user) if users_file else _everyone(home, release)
        users = pc.unique(pa.chunked_array(list(ids), pa.string())).to_pylist()
        shards = [users[start : start + USERS_PER_SHARD] for start in range(0, len(users), USERS_PER_SHARD)]
        lists = partial(_lists, home.root, release.id, request)
        # A task opens the journal, and SQLite's write-ahead log does not work across hosts.
        workers = Workers(config.compute, len(users), this_node_only=True)
        try:
            for table in workers.stream(lists, shards, "Recommending"):
                write(table)
        finally:
            _loaded.cache_clear()
    return len(users)


def _users_in(path: Path, log_name: str) -> Iterator[pa.Array]:
    for table in read_batches(path):
        with naming_file(path):
            name = require_column(table.column_names, USER, log_name, cure="Put the users' ids under that header.")
            ids = id_column(table[name])
            if ids.null_count:
                raise InputError(f"{ids.null_count:,} row(s) have no usable {name}. Fill them in, or delete them.")
        yield ids


def _everyone(workspace: Workspace, release: Release) -> Iterator[pa.Array]:
    for view in (user_stats.name, USER_PROFILE):
        yield from ds.dataset(release.features / view).to_table([USER])[USER].chunks
    yield pa.array(Journal(workspace).users(), pa.string())


@lru_cache(maxsize=1)
def _loaded(workspace: Path, release: str) -> LoadedRelease:
    return ReleaseManager(workspace, release).current


def _lists(workspace: Path, release: str, request: Request, users: list[str]) -> pa.Table:
    lists, scores = zip(*_loaded(workspace, release).lists_for(users, request), strict=True)
    sizes = [len(items) for items in lists]
    columns = {
        USER: pa.array(users).take(np.repeat(np.arange(len(users)), sizes)),
        ITEM: [item for items in lists for item in items],
        RANK: np.concatenate([np.arange(1, size + 1) for size in sizes]),
        SCORE: np.concatenate(scores),
    }
    return pa.table(columns, SCHEMA)
