"""Work for other processes. They fork from one that has imported Feast, and so start at once."""

import gc
import multiprocessing
import os
import resource
import shutil
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import shortlist
from shortlist.config.operations import ComputeConfig
from shortlist.errors import ShortlistError
from shortlist.feature_repo.writer import Writer
from shortlist.files import replacing
from shortlist.pipelines import train as pipeline
from shortlist.pipelines.compute.workers import Workers
from shortlist.workspace import Workspace
from tests.serving.support import event, history, ids

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["shortlist.pipelines.train", "shortlist.serving.recommender", "pytest"])


def at_once(*calls):
    """Each call is a function and its arguments, and gets a process of its own."""
    barrier = FORKS.Barrier(len(calls))
    with ProcessPoolExecutor(len(calls), FORKS, initializer=_meet, initargs=[barrier]) as pool:
        return [future.result() for future in [pool.submit(*call) for call in calls]]


def _meet(barrier):
    global BARRIER
    BARRIER = barrier
    barrier.wait(120)


def record_each(folder, events):
    recommender = shortlist.Recommender.open(folder)
    recommender.warm_up()
    BARRIER.wait(120)
    return sum(recommender.record([one]).recorded for one in events)


def train(folder, settings):
    return shortlist.train(folder, settings, force=True).release.id


def die_after_the_journal(folder, events):
    recommender = shortlist.Recommender.open(folder)
    Writer.apply_journal = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    recommender.record(events)


def fill_the_disk(folder):
    """No file may grow past a limit, which the kernel enforces as it does a full disk."""
    recommender = shortlist.Recommender.open(folder)
    recommender.warm_up()
    unlimited, acknowledged, message = resource.getrlimit(resource.RLIMIT_FSIZE), [], None
    resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, unlimited[1]))
    for number in range(200):
        try:
            recommender.record([event("filler", f"i{number}", number)])
            acknowledged.append(f"i{number}")
        except ShortlistError as error:
            message = str(error)
            break
    answer = recommender.recommend("u1")
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    recommender.record([event("filler", "afterwards", 1000)])
    return acknowledged, message, (answer.source, len(ids(answer))), history(recommender, "filler")


def train_until_killed(folder, settings):
    """It dies with its log, features and examples on disk, and a draft half written."""

    def die(run, *_):
        with replacing(Workspace(folder).served().log / "events.parquet") as draft:
            shutil.copyfile(run.release.log / "recorded.parquet", draft)
            os.kill(os.getpid(), signal.SIGKILL)

    pipeline.fit_model = die
    shortlist.train(folder, settings)


def train_on_a_full_disk(folder, settings, limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        shortlist.train(folder, settings)
    except ShortlistError as error:
        return str(error)


def keep_workers_busy(pids):
    pids.put(set(Workers(ComputeConfig(workers=2), 0).map(_own_pid, range(2), "")))
    Workers(ComputeConfig(workers=2), 0).map(time.sleep, [600] * 2, "")


def _own_pid(_):
    return os.getpid()


def record_in_a_fork_that_outlives_its_parent(folder):
    """As under a server that preloads its app. The child is killed after its writes are acknowledged."""
    recommender = shortlist.Recommender.open(folder)
    recommender.record([event("forked", "i0", 0)])
    readable, writable = os.pipe()
    if os.fork():
        del recommender
        gc.collect()  # closes the databases
        os.write(writable, b".")
        return os.wait()
    os.read(readable, 1)
    for number in range(1, 4):
        recommender.record([event("forked", f"i{number}", number)])
    return os._exit(0)


def record_until(folder, stop):
    """Returns how many events were acknowledged."""
    recommender, count = shortlist.Recommender.open(folder), 0
    while not stop.exists():
        count += recommender.record([event("steady", f"i{count % 200}", count)]).recorded
    return count


def run(function, *arguments):
    """Returns the exit code."""
    process = FORKS.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode
