"""What a column of the context holds, and whether it describes a request or one item in a request."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import Array
from shortlist.fields import Kind
from shortlist.io.cells import FLAGS, is_blank
from shortlist.io.names import words
from shortlist.io.numbers import number_column, read_number

CODES = (
    r"\b(id|code|no|nr|zip|zipcode|postcode|occupation|category|type|class|group|brand|department|gender|sex|region)\b"
)
SAMPLED_VALUES = 2000
VARYING_SHARE = 0.3  # of the events that share a request with the one before, and yet differ from it
LEAST_PAIRS, FEW_VALUES = 20, 10
EXPLAINED_BY_ITEM = 0.5  # as a share of the variance


def kind_of(name: str, cells: pa.Array) -> Kind:
    """`cells` are text."""
    values = [value for value in pc.unique(cells.drop_null())[:SAMPLED_VALUES].to_pylist() if not is_blank(value)]
    if {FLAGS.get(value.casefold()) for value in values} == {True, False}:
        return "flag"
    is_code = re.search(CODES, " ".join(words(name))) or any(re.fullmatch(r"0\d+", value) for value in values)
    numbers = sum(read_number(value) is not None for value in values)
    return "number" if not is_code and numbers > 0.75 * len(values) else "category"


def describes_an_item(cells: pa.Array, kind: Kind, users: Array, times: Array, items: Array) -> bool:
    """Whether it varies among one user's events of one time, or is a number that mostly follows from the item.

    Taken for the request's, such a value would tell the ranker which item was chosen.
    """
    rows = np.flatnonzero(cells.is_valid())
    rows = rows[np.lexsort((items[rows], times[rows], users[rows]))]
    codes, items = cells.take(rows).dictionary_encode().indices.to_numpy(), items[rows]
    is_pair = (np.diff(users[rows]) == 0) & (np.diff(times[rows]) == 0) & (np.diff(items) != 0)
    if is_pair.sum() >= LEAST_PAIRS and (np.diff(codes) != 0)[is_pair].mean() > VARYING_SHARE:
        return True
    if kind != "number" or codes.max(initial=0) < FEW_VALUES:
        return False
    ranks = pc.rank(number_column(cells.take(rows)), tiebreaker="min").to_numpy().astype(np.float64)
    by_item = np.argsort(items, kind="stable")
    steps = np.diff(ranks[by_item])[np.diff(items[by_item]) == 0]
    return len(steps) >= LEAST_PAIRS and bool(np.mean(steps**2) / 2 < (1 - EXPLAINED_BY_ITEM) * ranks.var())


def is_fixed_for_each_item(cells: pa.Array, items: Array) -> bool:
    """As a brand is. It may yet describe the request, as the section of a category page does."""
    rows = np.flatnonzero(cells.is_valid())
    rows = rows[np.argsort(items[rows], kind="stable")]
    codes = cells.take(rows).dictionary_encode().indices.to_numpy()
    changes = np.diff(codes)[np.diff(items[rows]) == 0] != 0
    return len(changes) >= LEAST_PAIRS and codes.max() > 0 and bool(changes.mean() < 0.01)
