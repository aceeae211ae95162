"""The user's custom views: their online values are their offline ones, and training read what Feast would give."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import SECOND
from shortlist.columns import ITEM, STAMP, USER
from shortlist.errors import ShortlistError
from shortlist.feature_repo.custom.project import ID
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.fields import CustomView
from shortlist.pipelines.prepare.request_record import REQUESTS
from shortlist.pipelines.verify.check import Check, differences, faults_by_feature

CUSTOM = "custom views"


def check_custom_views(retrieval: Retrieval, ids: dict[str, list[str]], sample: int, rng: np.random.Generator) -> Check:
    """`ids` has the users and the items to compare, by entity."""
    requests = pq.read_table(retrieval.store.release.log / REQUESTS)
    requests, faults = requests.take(np.sort(rng.permutation(len(requests))[:sample])), list[str]()
    for view in retrieval.schema.views:
        try:
            faults += _online_faults(retrieval, view, ids[view.entity])
            faults += _training_faults(retrieval, view, requests) if retrieval.schema.has_request_times else ()
        except ShortlistError as error:
            faults.append(str(error))
    fields = sum(len(view.fields) for view in retrieval.schema.views)
    counts = " and ".join(
        f"{len(ids[entity]):,} {entity}s" for entity in {view.entity for view in retrieval.schema.views}
    )
    return Check(CUSTOM, f"{fields} fields of {counts}, and of {len(requests):,} replayed requests", faults)


def _online_faults(retrieval: Retrieval, view: CustomView, ids: list[str]) -> Iterator[str]:
    """A newer value that has been pushed has nothing to be compared with."""
    rows = retrieval.store.project.all_rows(view)[::-1]
    latest = rows.take(pc.index_in(pa.array(ids, pa.string()), rows[ID]))
    offline = {field.name: field.column(latest[field.name].to_pylist()) for field in view.fields}
    online, stamps = retrieval.custom(view, ids), latest[STAMP].fill_null(0).to_numpy()
    lag = stamps // SECOND - online.stamps // SECOND  # some online stores keep whole seconds
    from_the_source = retrieval.store.project.from_the_source(view, ids)
    lag[(lag < 0) & [entity in from_the_source for entity in ids]] = 0  # the source has withdrawn that row
    for name, places in differences(range(len(ids)), offline, online.columns):
        stale, other = ([ids[at] for at in places if test(lag[at], 0)] for test in (np.greater, np.equal))
        for fault in faults_by_feature({f"{view.name}:{name}": stale}, f"is stale online for {view.entity}"):
            yield f"{fault}. Run `feast materialize` in {retrieval.store.project.folder}"
        yield from faults_by_feature({f"{view.name}:{name}": other}, f"differs online for {view.entity}")


def _training_faults(retrieval: Retrieval, view: CustomView, requests: pa.Table) -> list[str]:
    ids, times = requests[USER if view.entity == "user" else ITEM].to_pylist(), requests["custom_moment"].to_numpy()
    read, expected = retrieval.custom(view, ids, times).columns, retrieval.store.project.historical(view, ids, times)
    found = {f"{view.name}:{name}": wrong for name, wrong in differences(ids, read, expected)}
    return faults_by_feature(found, f"has another past now than training read, for {view.entity}")
