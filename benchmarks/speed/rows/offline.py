"""Training and batch lists, beside RecTools."""

import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.speed.bench import Bench, init_command
from benchmarks.speed.children import SHORTLIST, run
from benchmarks.speed.rival.contest import contest_of, rectools_result
from benchmarks.speed.table import Row, duration, longer, number, times
from shortlist.columns import KNOWN_FROM, USER
from shortlist.pipelines.batch import LISTS_PER_SHARD
from shortlist.release import Manifest, Release
from shortlist.request import Request
from shortlist.workspace import Workspace

RIVAL = "RecTools"


def batch(bench: Bench) -> Iterator[Row]:
    """RecTools' figure is with its model loaded, so the whole command is at a disadvantage."""
    theirs, users = rectools_result(bench).users_a_cpu_second, list(contest_of(bench).known[USER].unique())
    recommender, start = bench.recommender, time.process_time()
    for first in range(0, len(users), LISTS_PER_SHARD):
        recommender.manager.current.answer_all(
            [Request(user_id=user) for user in users[first : first + LISTS_PER_SHARD]]
        )
    loaded = time.process_time() - start
    command = _batch_command(bench, bench.workspace, users)[1]
    for case, seconds in (("release loaded", loaded), ("whole command with its start", command)):
        work, ours = f"`batch` of {len(users):,} users, users a CPU second, {case}", len(users) / seconds
        yield Row(work, number(ours), f"{RIVAL}: {number(theirs)}", times(ours / theirs, "as many"), "3 times")


def quick(bench: Bench) -> Iterator[Row]:
    contest, theirs, workspace = contest_of(bench), rectools_result(bench), bench.folder()
    run(init_command(**_write_inputs(bench, contest.known, workspace)), workspace)
    # Like RecTools' splitter, this learns from each user's last events.
    settings = ["recipe=quick", "split.kind=leave-one-out", "split.ties=file"]
    settings += [f"events.repeats={str(bench.release.config.events.repeats).lower()}"]
    usage = run([SHORTLIST, "train", *(f"--set={setting}" for setting in settings)], workspace)
    ours = contest.ndcg(_batch_command(bench, workspace, list(contest.hidden[USER]))[0])
    work = f"`train`, quick: NDCG@10 on {len(contest.hidden):,} hidden last events"
    ratio = times(ours / theirs.ndcg, "as high") if theirs.ndcg else ""
    yield Row(work, f"{ours:.4f}", f"{RIVAL}: {theirs.ndcg:.4f}", ratio, "3 times")
    yield longer("`train`, quick: CPU time", usage.cpu_seconds, RIVAL, theirs.train_cpu_seconds, "the least")
    yield from _stages(Workspace(workspace).require_served())


def train_stages(bench: Bench) -> Iterator[Row]:
    """From the manifest, and so measured when and where the release was trained."""
    yield from _stages(bench.release)


def _stages(release: Release) -> Iterator[Row]:
    stages = release.read(Manifest).seconds
    for stage, seconds in stages.items():
        work = f"`train`, {release.config.recipe}, wall time: {stage.lower()}"
        yield Row(work, duration(seconds), ratio=f"{seconds / sum(stages.values()):.0%} of it")


def _write_inputs(bench: Bench, events: pd.DataFrame, workspace: Path) -> dict[str, Path]:
    tables = {name: bench.table(name) for name, attributes in bench.release.schema if attributes.columns}
    files = {}
    for name, table in (tables | {"events": events}).items():
        files[name] = workspace / f"{name}.parquet"
        table.drop(columns=KNOWN_FROM, errors="ignore").to_parquet(files[name], index=False)
    return files


def _batch_command(bench: Bench, workspace: Path, users: list[str]) -> tuple[pd.DataFrame, float]:
    """The lists, and the CPU seconds that they took."""
    asked, lists = (bench.folder() / name for name in ("users.parquet", "lists.parquet"))
    pd.DataFrame({USER: users}).to_parquet(asked)
    usage = run([SHORTLIST, "batch", "--users", asked, "-o", lists], workspace)
    return pd.read_parquet(lists), usage.cpu_seconds
