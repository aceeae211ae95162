"""What the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import joblib
import psutil

from benchmarks.speed.bench import Bench

LIBRARIES = ("feast", "lightgbm", "duckdb", "numba", "numpy", "pandas", "fastapi")


def conditions(bench: Bench) -> list[str]:
    report, memory = bench.release.report, psutil.virtual_memory().total / 1e9
    data, versions = report.data, ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    return [
        f"- Hardware: {_processor()}, {joblib.cpu_count()} cores, {memory:.0f} GB; load {os.getloadavg()[0]:.1f}",
        f"- Software: {platform.system()}, Python {platform.python_version()}, {versions}",
        f"- Log: {data.events:,} events, {data.users:,} users, {data.items:,} items; scale {bench.scale:g}",
        f"- Release: recipe {bench.release.config.recipe}, {len(bench.release.config.recall.routes)} routes, "
        f"{report.ranker.trees} trees; lists ordered by {report.decisions.order}",
    ]


def _processor() -> str:
    file = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", file.read_text()) if file.exists() else None
    return found[1] if found else platform.machine()
