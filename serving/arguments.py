"""What a caller passes with a request, checked and put into the engine's terms."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from shortlist.clock import now
from shortlist.columns import TIME
from shortlist.errors import InputError
from shortlist.io.ids import id_text
from shortlist.io.names import printable, quoted, slug
from shortlist.io.tables import to_arrow
from shortlist.io.times import time_column
from shortlist.rules.filters import Condition
from shortlist.serving import limits
from shortlist.serving.engine import Limits

Id = str | int | float
When = datetime | str | int | float
Filters = Mapping[str, Condition | Mapping[str, Any]]


def check_explained(explain: bool, count: int) -> None:
    if explain and count > limits.MAX_EXPLAINED:
        raise InputError(f"`explain` covers at most {limits.MAX_EXPLAINED} items, not {count:,}. Ask for fewer.")


def limits_of(exclude: Sequence[Id], filters: Filters | None) -> Limits:
    limits.check_size("exclude", exclude, limits.MAX_EXCLUDED)
    limits.check_size("filters", filters or (), limits.MAX_FILTERS)
    try:
        conditions = {slug(printable(name)): Condition.model_validate(own) for name, own in (filters or {}).items()}
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"Bad filter ({'.'.join(map(str, fault['loc']))}: {fault['msg']}). Write each as in "
            '{"genres": {"any_of": ["Drama"]}}, with any_of, all_of, none_of, at_least or at_most.'
        ) from None
    return Limits([id_text(item) for item in exclude], conditions)


def microseconds_of(timestamp: When) -> int:
    (time,) = time_column(to_arrow([{TIME: timestamp}])[TIME], now=now()).cast(pa.int64()).to_pylist()
    if time is None:
        raise InputError(f"`timestamp` must be a datetime, ISO 8601 text or epoch time, not {quoted(timestamp)}.")
    return int(time)
