"""Finding items, users and releases to ask about."""

import contextlib
import re
import unicodedata
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds

from shortlist.catalogue import SLOWEST_TREND, UNKNOWN_ITEM
from shortlist.columns import TITLE, USER
from shortlist.config.model import Decisions
from shortlist.errors import InputError, ReleaseError
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE
from shortlist.feature_repo.views.user_stats import user_stats
from shortlist.request import Request
from shortlist.serving.answers import ContextField, ListedRelease, Listing, SampledUser
from shortlist.serving.loaded_release import LoadedRelease

MAX_LISTED, MAX_SEARCH = 200, 200  # results, and characters in a search over HTTP
SAMPLED_FROM = 10_000
UNTYPED = re.compile(r"[\u0300-\u036f'\u2019.-]")  # accents, and the marks within words that people leave out


def checked_limit(limit: int) -> int:
    if isinstance(limit, bool) or not hasattr(limit, "__index__") or not 1 <= limit <= MAX_LISTED:
        raise InputError(f"`limit` must be a whole number from 1 to {MAX_LISTED}, not {limit!r}.")
    return limit


def search_items(loaded: LoadedRelease, text: str, limit: int) -> list[Listing]:
    """It may read every title, so it does that without the lock: a catalogue only grows, and codes stay valid."""
    count = checked_limit(limit)
    with loaded.reader.lock:
        loaded.health.sync()
        catalogue, among = loaded.catalogue, np.flatnonzero(loaded.query(Request()).allowed)
    words = _folded(re.sub(r"[-,:]", " ", text)).split()

    def matches(code: int) -> bool:
        name = _folded(f"{catalogue.ids[code]} {catalogue.titles[code] or ''}")
        return all(word in name for word in words)

    is_the_id = among == catalogue.codes.get(text.strip(), UNKNOWN_ITEM)
    best_first = among[np.lexsort((-catalogue.heat[among, SLOWEST_TREND], ~is_the_id))].tolist()
    ids = [catalogue.ids[code] for code in islice(filter(matches, best_first), count)]
    profiles, columns = loaded.reader.retrieval.profiles(ITEM_PROFILE, ids), catalogue.attributes.columns
    return [Listing(item, row[TITLE], _attributes(row, columns)) for item, row in zip(ids, profiles, strict=True)]


def _folded(text: str) -> str:
    return UNTYPED.sub("", unicodedata.normalize("NFKD", text).casefold())


def sample_users(retrieval: Retrieval, count: int) -> list[SampledUser]:
    """The same ones every time. Feature rows lie in the order of a hash of the id, so the first are a fair sample."""
    rows = ds.dataset(retrieval.store.release.features / user_stats.name).head(SAMPLED_FROM, columns=[USER])
    ids = pc.unique(rows[USER])[:count].to_pylist()
    counts = retrieval.fetch([user_stats.name], ids)[user_stats.name]["event_count"].tolist()
    users = zip(ids, counts, retrieval.profiles(USER_PROFILE, ids), strict=True)
    columns = retrieval.schema.users.columns
    return [SampledUser(user, events, _attributes(row, columns)) for user, events, row in users if events]


def list_releases(served: LoadedRelease) -> list[ListedRelease]:
    """The sealed ones, newest first."""
    found = []
    for release in reversed(served.workspace.releases()):
        if release.is_sealed:
            with contextlib.suppress(ReleaseError):  # damaged, or pruned just now
                context = [ContextField(one.name, one.kind, one.values, one.per_item) for one in release.schema.context]
                found.append(
                    ListedRelease(release.id, release == served.release, release.read(Decisions).order, context)
                )
    return found


def _attributes(row: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Numbers are kept in 32 bits: 9.99 should not come back as 9.989999771118164."""
    return {name: float(str(np.float32(row[name]))) if isinstance(row[name], float) else row[name] for name in columns}
