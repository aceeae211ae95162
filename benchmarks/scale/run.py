"""Generates a log, trains on it and serves it: python -m benchmarks.scale.run EVENTS [--robot N] [--set KEY=VALUE]."""

import argparse
import contextlib
import http.client
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import shortlist
from benchmarks.scale.generate import BEST_NDCG, generate
from benchmarks.speed.timing import Calls, side_by_side
from shortlist.recall.towers import Towers
from shortlist.release import Manifest
from shortlist.request import Request
from shortlist.serving.browse import sample_users
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.workspace import Workspace

SHORTLIST = str(Path(sys.executable).with_name("shortlist"))
REQUESTS, SEARCHES = 1000, 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=int)
    parser.add_argument("--robot", type=int, default=0, help="events of one further user")
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="KEY=VALUE")
    parser.add_argument("--beside", type=Path, help="another trained workspace, whose requests are timed in turn")
    options = parser.parse_args()
    Path("data").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"scale-{options.events}-", dir="data")).resolve()
    print(f"The workspace is {folder}, and is kept.", flush=True)
    with ProcessPoolExecutor(1) as pool:  # which hands its memory back
        pool.submit(make_workspace, folder, options.events, options.robot).result()

    start = time.perf_counter()
    peaks = train(folder, ["events.repeats=true", "compute.memory=12GB", *options.settings])
    print(f"\n{'Training':<26}{time.perf_counter() - start:>8.0f} s{max(peaks.values()) / 1e9:>7.1f} GB")
    release = Workspace(folder).require_served()
    for stage, seconds in release.read(Manifest).seconds.items():
        print(f"  {stage:<24}{seconds:>8.0f} s{peaks.get(stage, 0) / 1e9:>7.1f} GB")
    ndcg = release.report.headline.lists["served"].ndcg
    print(
        f"NDCG@10 {ndcg.mean:.3f} ({ndcg.low:.3f} to {ndcg.high:.3f}); the best possible is {BEST_NDCG:.3f}",
        flush=True,
    )
    print(f"A server is ready after {seconds_until_ready(folder):.1f} s", flush=True)
    print_requests(folder, options.beside)


def make_workspace(folder: Path, events: int, robot_events: int) -> None:
    shortlist.init(*generate(folder, events, robot_events), workspace=folder)


def train(folder: Path, settings: list[str]) -> dict[str, int]:
    """The peak memory of each stage, which is told from what training prints."""
    command = [SHORTLIST, "train", *(f"--set={setting}" for setting in settings)]
    log, stage, peaks = folder / "train.log", "Starting", dict[str, int]()
    with log.open("w") as output, log.open() as printed:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            for line in printed.readlines():
                if line.endswith(" ...\n"):
                    stage = line.removesuffix(" ...\n")
                    print(time.strftime("%X"), stage, flush=True)
            peaks[stage] = max(peaks.get(stage, 0), tree_memory(process.pid))
            time.sleep(1)
    if process.returncode:
        sys.exit(f"Training ended with {process.returncode}; peak bytes: {peaks}\n{log.read_text()}")
    return peaks


def tree_memory(pid: int) -> int:
    """Of a process and its descendants. Where the system tells, a page that several share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def seconds_until_ready(folder: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = time.perf_counter()
    with subprocess.Popen([SHORTLIST, "serve", "--port", str(port)], cwd=folder) as server:
        try:
            while server.poll() is None:
                with (
                    contextlib.suppress(OSError),
                    contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as ask,
                ):
                    ask.request("GET", "/ready")
                    if ask.getresponse().status == 200:
                        return time.perf_counter() - start
                time.sleep(0.2)
        finally:
            server.terminate()
    sys.exit("The server stopped before it was ready.")


def print_requests(folder: Path, beside: Path | None) -> None:
    """In this process, without HTTP."""
    recommenders = [shortlist.Recommender.open(one) for one in (folder, beside) if one]
    users = [
        [user.user_id for user in sample_users(one.manager.current.reader.retrieval, REQUESTS)] for one in recommenders
    ]
    large, *other = side_by_side(*(Calls(one.recommend, ids) for one, ids in zip(recommenders, users, strict=True)))
    ratio = f", {large.median / other[0].median:.1f} times one in {beside}" if other else ""
    print(f"The median request takes {1000 * large.median:.2f} ms{ratio}")
    loaded = recommenders[0].manager.current
    print(f"Routes: {', '.join(loaded.config.recall.routes)}")
    for route in loaded.funnel.recall.routes:
        if isinstance(route, Towers) and "index" in route.arrays:
            print(f"Faiss finds {overlap(loaded, route, users[0][:SEARCHES]):.1%} of an exact search's top 200")


def overlap(loaded: LoadedRelease, towers: Towers, user_ids: list[str]) -> float:
    shares = []
    for user in loaded.reader.users(user_ids):
        query = loaded.query(Request(), user)
        found = towers.nominate(query, 200)
        scores = towers.arrays["item_vectors"] @ query.memo[towers.name]
        exact = np.argpartition(np.where(query.allowed[: len(scores)], -scores, np.inf), 200)[:200]
        shares.append(np.isin(exact, found).mean())
    return float(np.mean(shares))


if __name__ == "__main__":
    main()
