"""The installed package: that it is whole, and that it does the main job far from the checkout."""

import importlib.metadata
import json
import os
import shutil
import sys
import sysconfig
import textwrap
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shortlist import Recommender
from shortlist.workspace import Workspace
from tests.commands import BIN, CHECKOUT, as_flags, imports_of, run_program, run_shortlist
from tests.logs import SMALL, make_events, make_items, make_users

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
ALONE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")
# Found by looking, and not by reading pyproject.toml, so that a folder which it forgets is noticed.
FOLDERS = sorted({path.parent.name for path in CHECKOUT.glob("*/__init__.py")} - {"tests", "benchmarks"})


def installed_name(file, root):
    """Where a source file belongs in the wheel."""
    return Path("shortlist", file.relative_to(root).as_posix().removeprefix("shortlist/"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree's sources, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "The sources"]):
        run_program(folder, *git, *command)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run_program(folder, *PIP, "wheel", *ALONE, source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_and_data_file_under_one_name(source, wheel):
    files = [file for name in FOLDERS for file in (source / name).rglob("*") if file.is_file()]
    with ZipFile(wheel) as archive:
        packed = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {installed_name(file, source) for file in files}, "see [tool.setuptools] in pyproject.toml"


@pytest.fixture
def expected(trained):
    return [entry.item_id for entry in Recommender.open(trained).recommend("u1")]


def install(package, folder):
    """Installs into `folder/site`, and puts a log beside it. Returns a function that runs Python on that copy."""
    site = folder / "site"
    run_program(folder, *PIP, "install", *ALONE, "--target", site, package)
    # Numba's cache goes by the source's content, so the checkout's spares this copy a minute of compiling.
    for file in (file for name in FOLDERS for file in (CHECKOUT / name).rglob("*.nb[ic]")):
        if (target := site / installed_name(file, CHECKOUT)).parent.is_dir():
            shutil.copy(file, target)
    for name, table in (("events", make_events()), ("items", make_items()), ("users", make_users())):
        table.to_parquet(folder / f"{name}.parquet")
    # With -S no .pth file is read: the dependencies are there, and the editable checkout is out of reach.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    return lambda where, *words: run_program(
        where, sys.executable, "-S", *words, env=os.environ | {"PYTHONPATH": paths}
    )


def test_the_commands_work_from_the_wheel(wheel, expected, tmp_path):
    python, shortlist = install(wheel, tmp_path), "site/bin/shortlist"
    python(tmp_path, shortlist, "init", "events.parquet", "--items", "items.parquet", "--users", "users.parquet")
    python(tmp_path, shortlist, "train", *as_flags(SMALL))
    python(tmp_path / "feature_repo", BIN / "feast", "apply")
    reply = json.loads(python(tmp_path, shortlist, "recommend", "u1", "--json"))
    assert [item["item_id"] for item in reply["items"]] == expected


def test_the_library_works_from_a_git_url(source, expected, tmp_path):
    job = f"""
        from shortlist import Recommender, init, train
        init("events.parquet", "items.parquet", "users.parquet")
        train(".", {SMALL!r})
        print(*(entry.item_id for entry in Recommender.open(".").recommend("u1")))
    """
    python = install(f"git+{source.as_uri()}", tmp_path)
    assert python(tmp_path, "-c", textwrap.dedent(job)).split() == expected


def test_every_dependency_is_pinned_within_its_range():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = {pin.name: pin for pin in (Requirement(line) for line in lines if not line.startswith("#"))}
    versions = {name: str(pin.specifier).removeprefix("==") for name, pin in pins.items()}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        if wanted.name != project["name"]:
            version = versions.get(canonicalize_name(wanted.name))
            assert version and version in wanted.specifier, f"pin {wanted} in constraints.txt"


def test_what_is_imported_is_declared_and_nothing_else():
    modules = {name for folder in FOLDERS for file in (CHECKOUT / folder).rglob("*.py") for name in imports_of(file)}
    tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"shortlist"}
    providers = importlib.metadata.packages_distributions() | {"google": ["protobuf"]}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = {
        Requirement(line).name for line in project["dependencies"] + extras["encoder"] + extras["ray"] + extras["redis"]
    }
    assert {canonicalize_name(providers[top][0]) for top in tops} == declared


def _with_requirements(wanted, found):
    """The names of these distributions, and of all that they need."""
    for one in wanted:
        if (key := (canonicalize_name(one.name), *one.extras)) not in found:
            found.add(key)
            needs = map(Requirement, importlib.metadata.requires(one.name) or ())
            extras = [{"extra": extra} for extra in ("", *one.extras)]
            _with_requirements(
                [need for need in needs if not need.marker or any(map(need.marker.evaluate, extras))], found
            )
    return {key[0] for key in found}


def test_a_server_needs_only_what_its_requirements_list(trained_as, tmp_path):
    lines = [line for line in (CHECKOUT / "requirements-serving.txt").read_text().splitlines() if line[0] != "#"]
    kept = _with_requirements(map(Requirement, lines), set()) | {"shortlist"}
    providers = importlib.metadata.packages_distributions()
    absent = [top for top, names in providers.items() if not kept & set(map(canonicalize_name, names))]
    assert {"jax", "optax", "sklearn"} <= set(absent)
    job = f"""
        import sys
        sys.modules.update(dict.fromkeys(set({absent}) - sys.stdlib_module_names - {{"_distutils_hack"}}))
        import shortlist, shortlist.serving.http.app, shortlist.serving.http.server
        recommender = shortlist.Recommender.open(".")
        recommender.record([{{"user_id": "u1", "item_id": "i1"}}])
        print(len(recommender.recommend("u1", explain=True)), shortlist.status(".").problems)
        from shortlist.cli.main import main
        sys.argv[1:] = ["train"]
        try:
            main()
        except SystemExit as error:
            print(error)
    """
    folder = shutil.copytree(Workspace.of(trained_as("time-file-order")).root, tmp_path / "copy", symlinks=True)
    printed = run_program(folder, sys.executable, "-c", textwrap.dedent(job))
    assert printed.startswith("10 []\nError: This needs") and "pip install ." in printed


def test_the_version_is_the_packages():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert run_shortlist(CHECKOUT, "--version") == f"shortlist {project['version']}\n"
