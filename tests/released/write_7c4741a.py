"""Wrote 7c4741a.tar.xz. Run it from the checkout's root, with that commit installed: it uses that commit's names."""

import gc
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import shortlist
from tests.logs import SMALL, START, make_events, make_items, make_users

ROUTES = ["popularity", "ridge", "transitions", "cooccurrence", "itemcf", "ease", "repeats", "attributes", "cohort"]
ROUTES += ["towers", "precedents"]
EVERY_ROUTE = SMALL | {"recall.routes": ROUTES, "recall.options.towers.effort": 0.1, "events.repeats": True}
EVERY_ROUTE |= {f"recall.weights.{route}": 1 for route in ROUTES} | {"ranker.rows_per_leaf": 10}
REQUESTS = [
    *(("recommend", {"user_id": user, "k": 100}) for user in ("u1", "u2", "u3", "leaver", "walker", "stranger")),
    ("recommend", {"history": ["i2", "i8"], "filters": {"genres": {"none_of": ["horror"]}}}),
    ("score", {"user_id": "u4", "items": ["i4", "i10", "i30", "added", "unlisted", "unknown"]}),
    ("similar", {"item_id": "i8"}),
]


def event(user, item, minutes, **more):
    return {"user_id": user, "item_id": item, "timestamp": START + pd.Timedelta(days=100, minutes=minutes), **more}


def write_workspace(folder):
    events = make_events(users=60, items=72, per_user=16)
    events = pd.concat([events, events[::7].assign(timestamp=events.timestamp[::7] - pd.Timedelta(hours=5))])
    for name, table in (("events", events), ("items", make_items(72)), ("users", make_users(60))):
        table.to_parquet(folder / f"{name}.parquet", index=False)
    shortlist.init(*(folder / f"{name}.parquet" for name in ("events", "items", "users")), workspace=folder)
    with (folder / "shortlist.toml").open("a") as settings:
        settings.write("\n[serving]\nlog_lists = true\n")
    shortlist.train(folder, {"recipe": "classic", "ranker.rounds": 20, "events.repeats": False})

    recommender = shortlist.Recommender.open(folder)
    recommender.record([event("walker", f"i{6 * step}", step, event_id=step) for step in range(5)])
    recommender.record([event("leaver", "i1", 6), event("u2", "i3", 7, rating=5)])
    recommender.update_items([{"item_id": "added", "title": "Added later", "genres": ["drama"], "year": 2024}])
    recommender.hide("i30")
    recommender.erase("leaver")
    shortlist.train(folder, EVERY_ROUTE, force=True)

    recommender.refresh()
    recommender.record([event("u1", "unlisted", 20), *[event("u3", "i9", 21)] * 3])
    recommender.record([event("u1", "i20", 22, event_type="impression")])
    recommender.update_items([{"item_id": "i8", "year": 1950}])
    recommender.update_users([{"user_id": "u2", "club": "club-music"}])


def write_answers(workspace, folder):
    lists, matrices = {}, {}
    for release in json.loads((workspace / "data" / "serving.json").read_text())["promoted"]:
        recommender = shortlist.Recommender.open(workspace, release)
        lists[release] = [
            [method, arguments, [entry[:3] for entry in getattr(recommender, method)(**arguments)]]
            for method, arguments in REQUESTS
        ]
        engine = recommender.session.engine
        (user,) = engine.live.users(["u2"])
        candidates, matrix, _ = engine.funnel.describe(engine.query(user, None, None))
        rows = zip(engine.funnel.assemble.names, matrix[:, np.argsort(candidates.items)].tolist(), strict=True)
        matrices[release] = dict(rows)
    (folder / "lists.json").write_text(json.dumps(lists))
    (folder / "matrices.json").write_text(json.dumps(matrices))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "workspace")
        workspace.mkdir()
        write_workspace(workspace)
        write_answers(workspace, Path(scratch))
        gc.collect()  # closes the databases
        with tarfile.open(Path(__file__).with_name("7c4741a.tar.xz"), "w:xz") as archive:
            archive.add(scratch, ".")
