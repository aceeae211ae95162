"""A seeded log with long tails, drift, and a planted rule from which the best possible score follows.

Items come in series of 16 that share their attributes. A user mostly goes on to one of the next ten items of the
series, and otherwise takes whatever is popular at the time. Nothing but the last item says more about the next.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.arrays import DAY, Array
from shortlist.kernels import kernel

EVENTS_PER_USER, EVENTS_PER_ITEM = 25, 50
SERIES = 16
FOLLOWS = 0.6  # the chance of going on within the series
STEP_CHANCES = (1 / np.arange(1, 11)) / (1 / np.arange(1, 11)).sum()  # of going 1 to 10 items on
HEAD = 200  # popularity falls as 1 / (rank + HEAD)
DRIFT = 0.02  # the share of the catalogue by which the popular items move on in the whole period
START, PERIOD = 19_723 * DAY, 365 * DAY

# The ten next items are the ten likeliest. Popularity's lucky hits on them would add under 0.003.
BEST_NDCG = float(FOLLOWS * STEP_CHANCES @ (1 / np.log2(np.arange(2, 12))))


def generate(folder: Path, events: int, robot_events: int = 0, seed: int = 0) -> tuple[Path, Path]:
    """Writes the events and the items. The robot's events come on top, and follow no rule."""
    rng = np.random.default_rng(seed)
    user_count, item_count = events // EVENTS_PER_USER, events // EVENTS_PER_ITEM // SERIES * SERIES
    appetite = rng.lognormal(0, 1.1, user_count)
    sizes = 1 + rng.multinomial(events - user_count, appetite / appetite.sum())
    users = np.repeat(np.arange(user_count, dtype=np.int32), sizes)
    arrivals = 0.9 * rng.random(user_count)[users]
    when = arrivals + (1 - arrivals) * rng.random(events)
    when = when[np.argsort(users + when)]

    ranks = HEAD * (1 + item_count / HEAD) ** rng.random(events) - HEAD
    items = ((ranks - DRIFT * item_count * when) % item_count).astype(np.int32) % item_count
    _follow(users, items, rng.choice(11, events, p=[1 - FOLLOWS, *(FOLLOWS * STEP_CHANCES)]))

    users = np.concatenate([users, np.full(robot_events, user_count)])
    items = np.concatenate([items, rng.integers(item_count, size=robot_events)])
    times = START + (np.concatenate([when, rng.random(robot_events)]) * PERIOD).astype(np.int64)
    log = pa.table({"user_id": users, "item_id": items, "timestamp": pa.array(times, pa.timestamp("us", "UTC"))})
    paths = folder / "events.parquet", folder / "items.parquet"
    pq.write_table(log.take(np.argsort(times)), paths[0])
    pq.write_table(_items(item_count, rng), paths[1])
    return paths


def _items(count: int, rng: np.random.Generator) -> pa.Table:
    def by_series(values: list[str] | list[int]) -> pa.Array:
        return pa.array(values).take(np.repeat(rng.integers(len(values), size=count // SERIES), SERIES))

    return pa.table(
        {
            "item_id": np.arange(count),
            "genres": by_series([f"genre-{main}|genre-{other}" for main in range(20) for other in range(main)]),
            "brand": by_series([f"brand-{number}" for number in range(50)]),
            "year": by_series(list(range(1980, 2024))),
        }
    )


@kernel
def _follow(users: Array, items: Array, steps: Array) -> None:
    for event in range(1, len(items)):
        if steps[event] and users[event] == users[event - 1]:
            last = items[event - 1]
            items[event] = last - last % SERIES + (last + steps[event]) % SERIES
