"""Small seeded logs with a structure that is plain to see, and workspaces made from them."""

import numpy as np
import pandas as pd

import shortlist

START = pd.Timestamp("2024-01-01", tz="UTC")
GENRES = ["action", "comedy", "drama", "horror", "music", "western"]
# Enough for every stage to do real work in a second or two.
SMALL = {
    "recipe": "quick",
    "replay.requests": 700,
    "replay.held_out_requests": 200,
    "ranker.rounds": 30,
    "ranker.bins": 31,
}
LEAVE_ONE_OUT, FILE_ORDER = {"split.kind": "leave-one-out"}, {"split.ties": "file"}
WITH_SEQUENCE_ROUTES = {
    "recall.extra_routes": ["towers", "precedents"],
    "recall.weights.towers": 1,
    "recall.weights.precedents": 1,
    "recall.options.towers.effort": 0.1,
}
VARIANTS = {
    "time": SMALL | {"refit": False},
    "time-file-order": SMALL | WITH_SEQUENCE_ROUTES | FILE_ORDER | {"refit": False, "events.min_rating": 2},
    "leave-one-out": SMALL | LEAVE_ONE_OUT | {"events.min_rating": 2},
    "classic": {"recipe": "classic"} | LEAVE_ONE_OUT | FILE_ORDER,
}


def make_items(count=240):
    """Item `i7` has the genre 7 % 6; every fifth has a second one. Some attributes are missing."""
    numbers = np.arange(count)
    return pd.DataFrame(
        {
            "item_id": [f"i{n}" for n in numbers],
            "title": [f"Title of item {n}" for n in numbers],
            "genres": [GENRES[n % 6] + ("|" + GENRES[(n + 1) % 6] if n % 5 == 0 else "") for n in numbers],
            "studio": [None if n % 17 == 0 else f"studio-{n % 7}" for n in numbers],
            "year": [np.nan if n % 13 == 0 else 1980.0 + n % 40 for n in numbers],
        }
    )


def make_users(count=200):
    """User `u7` likes the genre 7 % 6, and `club` says so."""
    numbers = np.arange(count)
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" for n in numbers],
            "club": [None if n % 19 == 0 else f"club-{GENRES[n % 6]}" for n in numbers],
            "age": [np.nan if n % 11 == 0 else 18.0 + n % 50 for n in numbers],
        }
    )


def make_events(users=200, items=240, per_user=25, seed=0, noise=0.2):
    """A user mostly walks along their genre, from item n to n + 6. A fifth of the events tie with the one before."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        item, seen = user % 6 + 6 * rng.integers(items // 6), set()
        count = rng.integers(per_user // 2, 3 * per_user // 2)
        seconds = np.sort(rng.integers(rng.integers(80) * 86400, 100 * 86400, count))
        for at in range(count):
            seconds[at] = seconds[at - 1] if at and rng.random() < 0.2 else seconds[at]
            item = (item + 6) % items
            pick = int(rng.integers(items) if rng.random() < noise else item)
            if pick not in seen:
                seen.add(pick)
                rows.append((f"u{user}", f"i{pick}", seconds[at], float(rng.integers(1, 6))))
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "rating"])
    events["timestamp"] = START + pd.to_timedelta(events.timestamp, unit="s")
    return events.sort_values("timestamp", kind="stable", ignore_index=True)


def make_workspace(folder, events=None, attributes=True, **flags):
    """Writes the tables as Parquet into `folder`, and runs `init` on them."""
    folder.mkdir(parents=True, exist_ok=True)
    tables = {"events": make_events() if events is None else events}
    tables |= {"items": make_items(), "users": make_users()} if attributes else {}
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    shortlist.init(*(folder / f"{name}.parquet" for name in tables), workspace=folder, **flags)
    return folder


def make_noise(users=400, items=120, per_user=16, seed=0):
    """Items and times are drawn evenly, so there is nothing to learn, and any skill on it is a leak."""
    rng, size = np.random.default_rng(seed), users * per_user
    return pd.DataFrame(
        {
            "user_id": np.repeat([f"u{user}" for user in range(users)], per_user),
            "item_id": [f"i{item}" for _ in range(users) for item in rng.choice(items, per_user, replace=False)],
            "timestamp": START + pd.to_timedelta(rng.integers(100 * 24, size=size), unit="h"),
            "rating": rng.integers(1, 6, size).astype(float),
        }
    )
