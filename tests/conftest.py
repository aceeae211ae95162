import gc
import os
import shutil
from functools import cache

import pytest

import shortlist
from shortlist.files import take_lock
from shortlist.workspace import Workspace
from tests.logs import SMALL, VARIANTS, make_workspace


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives this worker a copy of a folder that whichever worker asks first has had a function make."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def folder_of(name, make):
        original = common / f"{name}.original"
        with (common / f"{name}.lock").open("wb") as lock:
            take_lock(lock, None)
            if not original.exists():
                make(folder := tmp_path_factory.mktemp(name) / "workspace")
                gc.collect()  # closes its databases
                shutil.copytree(folder, original, symlinks=True)
        return shutil.copytree(original, tmp_path_factory.mktemp(name) / "workspace", symlinks=True)

    return folder_of


@pytest.fixture(scope="session")
def trained(made_once):
    """A workspace with one served release. Tests share it, so they only read it."""
    return made_once("trained", lambda folder: shortlist.train(make_workspace(folder), SMALL))


@pytest.fixture
def workspace(trained, tmp_path):
    """A copy of `trained` that a test may change."""
    return shutil.copytree(trained, tmp_path / "workspace", symlinks=True)


@pytest.fixture(scope="session")
def trained_as(made_once):
    """Gives the release for a name in `VARIANTS`, training it on first use. Tests only read it."""

    @cache
    def release_of(variant):
        folder = made_once(variant, lambda folder: shortlist.train(make_workspace(folder), VARIANTS[variant]))
        return Workspace(folder).served()

    return release_of


def _without_skips(report):
    if report.skipped and os.environ.get("SHORTLIST_REQUIRE_ALL") == "1":
        report.outcome, report.longrepr = "failed", f"SHORTLIST_REQUIRE_ALL=1 allows no skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)  # or pytest would not count the failure
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _without_skips((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _without_skips((yield))
