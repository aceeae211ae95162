"""Commands, from the start of their process to its end."""

import compileall
import os
import shutil
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench, grouplens_files, init_command
from benchmarks.speed.children import SHORTLIST, Command, run
from benchmarks.speed.table import Row, duration, longer

RUNS = 3
PACKAGES = ("shortlist", "shortlist.cli", "shortlist.feature_repo", "shortlist.pipelines", "shortlist.serving")
# Root ignores file modes unless it gives up that power.
OBEYING_MODES = ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def help_text(bench: Bench) -> Iterator[Row]:
    ours, bare = (_median_seconds(bench, command) for command in ([SHORTLIST, "--help"], [sys.executable, "-c", ""]))
    yield longer("`shortlist --help`", ours, "bare Python", bare, "under 1 s")


def init(bench: Bench) -> Iterator[Row]:
    files = grouplens_files(bench.data) if bench.data else [bench.release.log / "events.parquet"]
    seconds = median(run(init_command(*files), bench.folder()).seconds for _ in range(bench.scaled(RUNS, 1)))
    yield Row(f"`shortlist init` on {', '.join(file.name for file in files)}", duration(seconds), goal="under 1 s")


def start(bench: Bench) -> Iterator[Row]:
    bench.recommender.warm_up()  # fills Numba's cache
    ours, feast = _median_seconds(bench, _first_answer(bench)), run([sys.executable, "-c", "import feast"]).seconds
    yield longer("Start to first answer, kernels cached", ours, "`import feast`", feast)


def read_only_start(bench: Bench) -> Iterator[Row]:
    install, cache = _read_only_install(bench.folder()), bench.folder()
    command = [*OBEYING_MODES, *_first_answer(bench)]
    for case, home in (("first start", cache), ("later start", cache), ("no writable home", install)):
        environment = {"PYTHONPATH": install, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
        usage = run(command, bench.workspace, {name: str(value) for name, value in environment.items()})
        if any(install.rglob("*.nbi")):
            raise RuntimeError("Numba wrote into the install, so it was not read-only.")
        yield Row(f"Start to first answer, read-only install, {case}", duration(usage.seconds))


def _first_answer(bench: Bench) -> Command:
    return [SHORTLIST, "recommend", "--json", "--", bench.users[0]]


def _median_seconds(bench: Bench, command: Command) -> float:
    return median(run(command, bench.workspace).seconds for _ in range(bench.scaled(RUNS, 1)))


def _read_only_install(folder: Path) -> Path:
    """Laid out as pip leaves it: with bytecode, and without compiled kernels."""
    for package in PACKAGES:
        source, target = import_module(package).__path__[0], folder.joinpath(*package.split("."))
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    compileall.compile_dir(folder, quiet=1)
    for path in [folder, *folder.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)
    return folder
