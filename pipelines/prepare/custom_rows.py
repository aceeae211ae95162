"""Copies from the user's custom views the rows that a release's training can read, and fixes their vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import Array, Times
from shortlist.columns import ITEM, STAMP, USER
from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.feature_repo.custom.copy import SINCE
from shortlist.feature_repo.custom.declarations import Pinned
from shortlist.feature_repo.custom.project import ID, Project
from shortlist.fields import CustomView
from shortlist.io.database import connect
from shortlist.io.names import listing
from shortlist.io.times import TIME_TYPE
from shortlist.pipelines.prepare.feature_rows import ROWS_PER_GROUP
from shortlist.pipelines.prepare.vocabulary import with_vocabulary
from shortlist.pipelines.split.folds import Split
from shortlist.pipelines.split.timeline import Timeline
from shortlist.progress import say
from shortlist.release import Release


def copy_custom_views(release: Release, config: Config, split: Split, pinned: Pinned) -> list[CustomView]:
    release.custom_views_file.write_bytes(pinned.registry.SerializeToString())
    project, timeline, views = Project(release, config.features, config.store), split.timeline, []
    first_asked = min(int(fold.requests.real_times.min(initial=timeline.stamp(timeline.test))) for fold in split.folds)
    for view in pinned.views:
        key, ids = (USER, timeline.log.user_ids) if view.entity == "user" else (ITEM, timeline.log.item_ids)
        rows = _of_known_ids(project.all_rows(view), view, ids)
        latest = rows.group_by(ID).aggregate([(STAMP, "max")]).to_pydict()
        rows = rows if timeline.by_time else _timeless(rows, view, timeline, release)
        stamps, codes = rows[STAMP].to_numpy(), pc.index_in(rows[ID], ids).to_numpy()
        if not (in_train := int(np.searchsorted(stamps, timeline.stamp(timeline.train)))):
            first, end = np.array([stamps[0], timeline.stamp(timeline.train)], "datetime64[us]").astype("datetime64[m]")
            raise InputError(
                f"The first row of the view `{view.name}` is of {first}, and the log's train part ends at {end}, so "
                "the ranker cannot learn from it. Stamp each row with the time from which it held."
            )
        if view.expiries(stamps[in_train - 1 : in_train]) < first_asked:
            raise InputError(
                f"Every row of the view `{view.name}` has outlived its TTL by the first request that training replays. "
                "Give it rows for the period of the log, or a longer TTL."
            )
        fields = [with_vocabulary(field, rows[field.name][:in_train]) for field in view.fields]
        views.append(view.model_copy(update={"fields": fields}))
        say(f"  The view {view.name} has {len(rows):,} rows on {len(np.unique(codes)):,} of the {view.entity}s")

        rows = rows.take(_readable(codes, stamps, first_asked - 1, timeline.stamp(timeline.test)))
        columns = {key: rows[ID], STAMP: rows[STAMP].cast(TIME_TYPE), SINCE: rows[STAMP]}
        (folder := release.features / view.name).mkdir(parents=True, exist_ok=True)
        copy = pa.table(columns | {field.name: rows[field.name] for field in fields})
        pq.write_table(copy, folder / "copy.parquet", ROWS_PER_GROUP, compression="zstd")
        if project.is_in_workspace:
            project.drop_withdrawn_rows(
                view, ids.to_pylist(), dict(zip(latest[ID], latest[f"{STAMP}_max"], strict=True))
            )
            project.materialize(view)
    return views


def _of_known_ids(rows: pa.Table, view: CustomView, ids: pa.Array) -> pa.Table:
    """This also leaves out the users who were erased."""
    known = rows.filter(pc.and_(pc.is_in(rows[ID], ids), pc.not_equal(rows[ID], "")))
    if not len(known):
        found = f"Its ids are such as {listing(rows[ID][:3].to_pylist())}" if len(rows) else "Its source is empty"
        raise InputError(
            f"The view `{view.name}` has no row on any {view.entity} of the log. {found}, and the log's such as "
            f"{listing(ids[-3:].to_pylist())}. Check that both spell ids alike."
        )
    return known


def _timeless(rows: pa.Table, view: CustomView, timeline: Timeline, release: Release) -> pa.Table:
    """Under leave-one-out, where each row holds from the start."""
    with connect(release.log) as database:
        changing = database.from_arrow(rows.drop_columns(STAMP)).distinct().aggregate(f"{ID}, count(*) AS values", ID)
        if found := changing.filter('"values" > 1').order(ID).limit(1).fetchall():
            raise InputError(
                f"The view `{view.name}` changes in time, as for {found[0][0]!r}, but a request has no time under "
                'leave-one-out. Use split.kind = "time", or take the view out of `features.views`.'
            )
    return rows.set_column(rows.column_names.index(STAMP), STAMP, pa.repeat(timeline.origin, len(rows)))


def _readable(codes: Array, stamps: Times, first: int, last: int) -> Array:
    """The rows between two times, and each id's last one before them and after. `stamps` are in order."""
    start, end = np.searchsorted(stamps, [first, last], side="right")

    def last_rows(start: int, end: int) -> Array:
        return np.sort(end - 1 - np.unique(codes[start:end][::-1], return_index=True)[1])

    return np.concatenate([last_rows(0, start), np.arange(start, end), last_rows(end, len(codes))])
