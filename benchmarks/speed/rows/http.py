"""Requests a second over HTTP, with one worker."""

from collections.abc import Iterator
from itertools import cycle, islice
from statistics import mean

from benchmarks.speed.baseline import service
from benchmarks.speed.baseline.build import baseline_folder
from benchmarks.speed.bench import Bench
from benchmarks.speed.children import SHORTLIST, module, server
from benchmarks.speed.load import CONNECTIONS, Request, requests_a_second
from benchmarks.speed.table import Row, number, times
from shortlist.columns import USER

TURNS, TURN_SECONDS, TURN_REQUESTS = 4, 2, 10_000
WARM_UP_REQUESTS, WARM_UP_SECONDS = 20, 30
WRITE_EVERY = 10


def throughput(bench: Bench) -> Iterator[Row]:
    users = islice(cycle(bench.users), bench.scaled(TURN_REQUESTS))
    reads = [Request("/recommend", {USER: user, "k": 10}) for user in users]
    mixed = reads.copy()
    for at, event in zip(range(0, len(reads), WRITE_EVERY), bench.fresh_rows(len(reads) // WRITE_EVERY), strict=False):
        mixed[at] = Request("/events", {"events": [event | {USER: reads[at].body[USER]}]})
    with (
        server([SHORTLIST, "serve"], bench.copy()) as our_port,
        server(module(service.__name__, baseline_folder(bench))) as their_port,
    ):
        ports, seconds = (our_port, their_port), max(TURN_SECONDS * bench.scale, 1)
        for port in ports:
            requests_a_second(port, mixed[:WARM_UP_REQUESTS], WARM_UP_SECONDS)
        for mix, requests in (("reads only", reads), (f"{1 / WRITE_EVERY:.0%} event writes", mixed)):
            turns = [[requests_a_second(port, requests, seconds) for port in ports] for _ in range(TURNS)]
            ours, theirs = map(mean, zip(*turns, strict=True))
            work = f"HTTP requests a second, {CONNECTIONS} connections, {mix}"
            yield Row(work, number(ours), f"baseline: {number(theirs)}", times(ours / theirs, "as many"), "30 times")
