"""The largest requests that are answered."""

from collections.abc import Sized

from shortlist.errors import InputError

MAX_K = 1000
MAX_OFFSET = 5000
MAX_HISTORY = 1000
MAX_CANDIDATES = 2000
MAX_EXCLUDED = 10_000
MAX_FILTERS = 20
MAX_VALUES = 256  # in one attribute: every item pays in memory for the one that has most
MAX_EXPLAINED = 100
MAX_LISTED, MAX_SEARCH = 200, 200  # results of a search, and characters in it
MAX_BODY_BYTES, MAX_ROWS, MAX_FIELDS = 2**20, 5000, 100  # over HTTP only


def check_number(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise InputError(f"`{name}` must be a whole number from {low} to {high:,}, not {value!r}.")


def check_size(name: str, values: Sized, most: int) -> None:
    if isinstance(values, str | bytes):
        raise InputError(f"`{name}` must be a list, not one text.")
    if len(values) > most:
        raise InputError(f"`{name}` has {len(values):,} entries, and the limit is {most:,}. Send fewer.")
