"""Wrote format-2.tar.xz: the older workspace's story, with placements and a running experiment."""

import gc
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import shortlist
from shortlist.request import Request
from shortlist.workspace import Workspace
from tests.released import write_7c4741a as older
from tests.serving.support import configure

REQUESTS = [
    *older.REQUESTS,
    ("recommend", {"user_id": "u1", "cart": ["i2", "i8"], "max_per": {"studio": 2}}),
    ("recommend", {"user_id": "u2", "placement": "email"}),
]


def write_workspace(folder):
    older.write_workspace(folder)
    configure(folder, placements={"email": {"seen": "exclude", "k": 4}})
    shortlist.start_experiment(folder, *Workspace(folder).promotions(), placements=["email"])
    recommender = shortlist.Recommender.open(folder)
    for number in range(60):
        recommender.recommend(f"u{number}", placement="email")


def write_answers(workspace, folder):
    lists, matrices = {}, {}
    for release in Workspace(workspace).promotions():
        recommender = shortlist.Recommender.open(workspace, release)
        lists[release] = [
            [name, given, [one[:3] for one in getattr(recommender, name)(**given)]] for name, given in REQUESTS
        ]
        loaded = recommender.manager.current
        candidates, matrix, _ = loaded.funnel.describe(loaded.query(Request(), *loaded.reader.users(["u2"])))
        rows = matrix[:, np.argsort(candidates.items)].tolist()
        matrices[release] = dict(zip(loaded.funnel.assemble.names, rows, strict=True))
    report = shortlist.experiment_report(workspace).model_dump()
    for name, content in (("lists", lists), ("matrices", matrices), ("experiment", report)):
        (folder / f"{name}.json").write_text(json.dumps(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (workspace := Path(scratch, "workspace")).mkdir()
        write_workspace(workspace)
        write_answers(workspace, Path(scratch))
        gc.collect()  # closes the databases
        with tarfile.open(Path(__file__).with_name("format-2.tar.xz"), "w:xz") as archive:
            archive.add(scratch, ".")
