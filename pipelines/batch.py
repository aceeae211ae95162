"""Lists for many users, or for many items, into one file or one DataFrame."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from shortlist.catalogue import Catalogue
from shortlist.columns import ITEM, RANK, SCORE, TITLE, USER
from shortlist.config import load_config
from shortlist.errors import InputError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.views.profiles import USER_PROFILE
from shortlist.feature_repo.views.user_stats import user_stats
from shortlist.io.attributes import DEFAULT_SEPARATOR, split_values
from shortlist.io.ids import id_column
from shortlist.io.names import find_column, listing, quoted, require_column
from shortlist.io.output import table_writer
from shortlist.io.tables import naming_file, read_batches, to_arrow
from shortlist.pipelines.compute.workers import Workers
from shortlist.placements import check_placements, with_placement
from shortlist.progress import say
from shortlist.request import Request, SimilarRequest
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.manager import ReleaseManager
from shortlist.workspace import Workspace

LISTS_PER_SHARD = 2000
SIMILAR_TO, SOURCE = "similar_to", "source"
OWN_FIELDS = ("exclude", "cart")  # that a table can give for each of its ids

Asked = dict[str, dict[str, list[str]]]  # by id: its own fields


class Batch:
    """The lists to make. Mistakes in the request are refused here, before any is made."""

    def __init__(
        self, workspace: str | Path, asked: Any, is_similar: bool, extras: Sequence[str], fields: Mapping[str, Any]
    ) -> None:
        """`asked` is a file or a table of ids, or None for all. `extras` are further columns: "source" and "title"."""
        self._home = Workspace(workspace)
        config, self._release = load_config(self._home.root), self._home.require_served()
        of_one_call = ("user_id", "visitor_id", "item_id", "history", "explain", "release")
        if personal := [name for name in of_one_call if name in fields]:
            raise InputError(f"`{personal[0]}` cannot act in a batch. Leave it out.")
        if self._home.experiment():
            say(f"A batch takes no part in the running experiment. All its lists come from {self._release.id}.")
        self._request = SimilarRequest.of(item_id="?", **fields) if is_similar else Request.of(**fields)
        self._request, self._compute = (
            with_placement(self._request, check_placements(config.placements)),
            config.compute,
        )
        key, name = (ITEM, config.events.item) if is_similar else (USER, config.events.user)
        self.asked = self._everyone(is_similar) if asked is None else _asked_in(asked, key, name)
        columns = {
            SIMILAR_TO if is_similar else USER: pa.string(),
            ITEM: pa.string(),
            RANK: pa.int32(),
            SCORE: pa.float64(),
        }
        self.schema = pa.schema(columns | dict.fromkeys(extras, pa.string()))

    def tables(self) -> Iterator[pa.Table]:
        rows = list(self.asked.items())
        shards = [dict(rows[start : start + LISTS_PER_SHARD]) for start in range(0, len(rows), LISTS_PER_SHARD)]
        lists = partial(_lists, self._home.root, self._release.id, self._request, self.schema)
        try:
            # A task opens the journal, and SQLite's write-ahead log does not work across hosts.
            yield from Workers(self._compute, len(rows), this_node_only=True).stream(lists, shards, "Recommending")
        finally:
            _loaded.cache_clear()

    def write(self, output: Path | str, table: str | None = None) -> None:
        with table_writer(self.schema, output, table=table) as write:
            for lists in self.tables():
                write(lists)

    def _everyone(self, is_similar: bool) -> Asked:
        if is_similar:
            catalogue = _loaded(self._home.root, self._release.id).catalogue
            return {catalogue.ids[item]: {} for item in np.flatnonzero(catalogue.available).tolist()}
        features = self._release.features
        known = [
            ds.dataset(features / view).to_table([USER])[USER].unique().to_pylist()
            for view in (user_stats.name, USER_PROFILE)
        ]
        return {user: {} for users in (*known, Journal(self._home).users()) for user in users}


def batch(
    workspace: str | Path = ".",
    users: Any = None,
    *,
    items: Any = None,
    similar: bool = False,
    source: bool = False,
    titles: bool = False,
    **fields: Any,
) -> pd.DataFrame:
    """Many lists as one DataFrame, with the columns `user_id` or `similar_to`, `item_id`, `rank` and `score`.

    Args:
        workspace: The folder with shortlist.toml.
        users: A list of ids, or a table or file with `user_id`, and perhaps `exclude` and `cart`. By default, all.
        items: In place of `users`: the same for the items to find substitutes for, with `item_id`.
        similar: Whether to find substitutes for every item on offer.
        source: Whether to add the column `source`.
        titles: Whether to add the column `title`.
        fields: Those of `recommend` or `similar`, for all the lists: `k`, `placement`, `filters`, `seen` and so on.
    """
    lists = plan_batch(workspace, users, items, similar, source, titles, fields)
    frame: pd.DataFrame = pa.concat_tables([lists.schema.empty_table(), *lists.tables()]).to_pandas()
    return frame


def plan_batch(
    workspace: str | Path, users: Any, items: Any, similar: bool, source: bool, titles: bool, fields: Mapping[str, Any]
) -> Batch:
    if (is_similar := similar or items is not None) and users is not None:
        raise InputError("A batch is for users or for similar items, not both. Leave one out.")
    return Batch(workspace, items if is_similar else users, is_similar, [SOURCE] * source + [TITLE] * titles, fields)


def _asked_in(source: Any, key: str, log_name: str) -> Asked:
    """The rows of one id add up, so a table may have one row for each exclusion."""
    is_file, asked, unused = isinstance(source, str | os.PathLike), Asked(), dict[str, None]()
    if not is_file and not hasattr(source, "columns") and not hasattr(source, "schema"):
        source = [row if isinstance(row, Mapping) else {key: row} for row in source]
    for table in read_batches(source) if is_file else [to_arrow(source)] if len(source) else ():
        with naming_file(source if is_file else "The table"):
            name = require_column(table.column_names, key, log_name, cure="Put the ids under that header.")
            if (ids := id_column(table[name])).null_count:
                raise InputError(f"{ids.null_count:,} row(s) have no usable {name}. Fill them in, or delete them.")
        rows = [asked.setdefault(entity, {}) for entity in ids.to_pylist()]
        columns = {field: find_column(table.column_names, field) for field in OWN_FIELDS}
        for field, column in columns.items():
            for own, cell in zip(rows, table[column].to_pylist(), strict=True) if column else ():
                own.setdefault(field, []).extend(split_values(cell, DEFAULT_SEPARATOR) or ())
        unused |= dict.fromkeys(other for other in table.column_names if other not in (name, *columns.values()))
    if unused:
        say(f"Not used: the columns {listing(unused)}. A batch reads only {key}, {' and '.join(OWN_FIELDS)}.")
    return asked


@lru_cache(maxsize=1)
def _loaded(workspace: Path, release: str) -> LoadedRelease:
    return ReleaseManager(workspace, release).current


def _lists(workspace: Path, release: str, request: Request, schema: pa.Schema, asked: Asked) -> pa.Table:
    loaded, key = _loaded(workspace, release), ITEM if isinstance(request, SimilarRequest) else USER
    loaded.complete(request.model_copy(update={"placement": None}))
    requests = [
        _with_own_fields(request, key, entity, _untangled(own, loaded.catalogue)) for entity, own in asked.items()
    ]
    sources, lists = zip(*loaded.answer_all(requests), strict=True)
    owners = np.repeat(np.arange(len(lists)), sizes := list(map(len, lists)))
    items, catalogue = [slot.item for slots in lists for slot in slots], loaded.catalogue
    columns = {
        schema.names[0]: pa.array(list(asked)).take(owners),
        ITEM: [catalogue.ids[item] for item in items],
        RANK: np.concatenate([np.arange(1, size + 1) for size in sizes]) + request.offset,
        SCORE: [slot.score for slots in lists for slot in slots],
        SOURCE: pa.array(sources).take(owners),
        TITLE: [catalogue.titles[item] for item in items] if TITLE in schema.names else None,
    }
    return pa.table(columns, schema)


def _untangled(own: Mapping[str, list[str]], catalogue: Catalogue) -> dict[str, list[str]]:
    """`a,b` is two items, unless one has that very id. Taken for an unknown id, it would exclude nothing."""
    return {
        field: [part for text in ids for part in ([text] if text in catalogue.codes else re.findall(r"[^,;\s]+", text))]
        for field, ids in own.items()
    }


def _with_own_fields(request: Request, key: str, entity: str, own: Mapping[str, list[str]]) -> Request:
    update: dict[str, Any] = {key: entity}
    if any(own.values()):
        try:
            checked = type(request).of(**update, **{field: ids for field, ids in own.items() if ids})
        except InputError as error:
            raise InputError(f"For {quoted(entity)}, {error}") from None
        update |= {"exclude": request.exclude + checked.exclude, "cart": checked.cart or request.cart}
    return request.model_copy(update=update)
