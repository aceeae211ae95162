"""The worked examples of docs/extending.md, from a workspace's own folder to `verify`."""

import re
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Recommender, ShortlistError, plugins
from shortlist.config import load_config
from shortlist.pipelines.verify.skew import MATRIX
from shortlist.workspace import Workspace
from tests.commands import CHECKOUT, as_flags, run_shortlist
from tests.logs import SMALL, make_events, make_workspace

MANUAL = (CHECKOUT / "docs" / "extending.md").read_text()
FEW_ROUTES = SMALL | {"recall.routes": ["popularity", "transitions"], "replay.requests": 400}
UNSTEADY = """
from itertools import count
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.popularity import Popularity

calls = count()

class Counter(FeatureGroup):
    name = "counter"
    def names(self): return ["counter.calls"]
    def fill(self, query, candidates, out): out[0] = next(calls)

class Echo(Popularity):
    name, essential = "echo", False

class Careless(Popularity):
    name = "careless"
    def nominate(self, query, count):
        if "fresh" in query.catalogue.codes:
            return query.recent.items
        return super().nominate(query, count)
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Set up as the manual says, and trained on two worker processes."""
    folder = make_workspace(tmp_path_factory.mktemp("extended"))
    shutil.copytree(CHECKOUT / "examples", folder, dirs_exist_ok=True)
    with (folder / "shortlist.toml").open("a") as settings:
        settings.writelines(f"\n{block}" for block in re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
    run_shortlist(folder, "train", *as_flags(FEW_ROUTES | {"compute.workers": 2}))
    return folder


@pytest.fixture
def extended_copy(extended, tmp_path):
    return shutil.copytree(extended, tmp_path / "extended", symlinks=True)


def test_the_manual_shows_the_examples_as_they_are():
    for example in (CHECKOUT / "examples").glob("*.py"):
        assert example.read_text().partition("\n\n\nclass ")[2] in MANUAL
    assert tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))).keys() == {"recall", "ranker"}


def test_extras_join_the_recipes_lists(extended):
    plain, config = (
        load_config(extended, {"recall.extra_routes": [], "ranker.extra_features": []}),
        load_config(extended),
    )
    assert config.recall.routes == (*plain.recall.routes, "bestsellers:Bestsellers")
    assert config.ranker.features == (*plain.ranker.features, "novelty:Novelty")


def test_a_route_and_a_feature_reach_training_serving_and_verify(extended):
    gains = Workspace(extended).served().report.ranker.gain
    assert gains["novelty.new_genres"] > 0
    assert {"bestsellers.log_count", "bestsellers.rank"} <= gains.keys()
    assert any(
        "bestsellers" in entry.explanation.routes for entry in Recommender.open(extended).recommend("u1", explain=True)
    )
    assert all(check.passed for check in shortlist.verify(extended, sample=20))


def test_editing_a_module_changes_the_next_release_and_leaves_the_old_one_alone(extended_copy):
    old, module = Workspace(extended_copy).served(), extended_copy / "novelty.py"
    before = Recommender.open(extended_copy).recommend("u1")
    module.write_text(module.read_text().replace("new_genres", "old_genres").replace("~familiar", "familiar"))
    new = shortlist.train(extended_copy, FEW_ROUTES, force=True).release
    assert "novelty.old_genres" in new.report.ranker.gain
    assert new.fingerprint({}) != old.fingerprint({})
    module.unlink()
    assert Recommender.open(extended_copy, old.id).recommend("u1") == before

    (new.plugins / "novelty.py").write_text("raise SystemExit")
    with pytest.raises(ShortlistError, match=r"plugins/novelty\.py does not match its checksum"):
        Recommender.open(extended_copy)


def test_a_release_refuses_to_open_once_an_installed_module_has_changed(workspace, tmp_path, monkeypatch):
    module, release = tmp_path / "installed_novelty.py", Workspace(workspace).served()
    shutil.copy(CHECKOUT / "examples" / "novelty.py", module)
    monkeypatch.syspath_prepend(tmp_path)
    release.write(load_config(workspace, {"ranker.extra_features": ["installed_novelty:Novelty"]}))
    release.seal({}, {})
    release.check_fingerprint({})
    module.write_text(module.read_text().replace("[:5]", "[:50]"))
    plugins._installed.cache_clear()  # as in a new process
    with pytest.raises(ShortlistError, match="does not match its fingerprint"):
        release.check_fingerprint({})


def test_verify_names_an_unsteady_feature_and_a_careless_route_and_train_names_a_dropped_route(workspace):
    (workspace / "mine.py").write_text(UNSTEADY)
    extras = {"recall.extra_routes": ["mine:Echo", "mine:Careless"], "ranker.extra_features": ["mine:Counter"]}
    weights = {"recall.weights.echo": 0, "recall.weights.careless": 1, "ranker.feature_fraction": 1}
    printed = run_shortlist(workspace, "train", "--force", *as_flags(FEW_ROUTES | extras | weights))
    assert re.search(r"Left out, .*mine:Echo.*\nTo keep a route of your own", printed)
    assert str(Workspace(workspace).served().report_page) in printed

    def matrix_faults():
        return "\n".join(next(check for check in shortlist.verify(workspace, sample=5) if check.name == MATRIX).faults)

    assert re.fullmatch(r"counter\.calls differs for user .*", matrix_faults())
    Recommender.open(workspace).record([{"user_id": "u1", "item_id": "fresh"}])
    assert matrix_faults().startswith("The route careless nominates")
    assert "fresh" not in [entry.item_id for entry in Recommender.open(workspace).recommend("u1", 1000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"`recall.routes` names `mine:Mine`, which cannot be imported. Put mine.py in the workspace"),
        ("\nclass Mine(", r"mine\.py, line 2: SyntaxError"),
        ("\n\n1 / 0", r"mine\.py, line 3: ZeroDivisionError"),
        ("import its_neighbour", "it can import only what is installed"),
        ("class Mine: ...", "has no such subclass of shortlist.recall.route.Route"),
        (
            "from shortlist.recall.route import Route\nclass Mine(Route): name = 'mine'",
            "must also define `signals`, `describe`, `fit`, `nominate`",
        ),
    ],
)
def test_a_faulty_module_is_refused_with_the_place_and_the_cure(workspace, text, message):
    if text:
        (workspace / "mine.py").write_text(text)
    with pytest.raises(ShortlistError, match=message):
        shortlist.train(workspace, {"recall.extra_routes": ["mine:Mine"]})


def test_the_training_matrix_is_what_the_ranker_was_fitted_on(extended_copy):
    served = Workspace(extended_copy).served()
    rows = shortlist.training_matrix(extended_copy, FEW_ROUTES)
    assert list(rows.columns[:5]) == ["user_id", "item_id", "time", "label", "weight"]
    assert set(rows.columns[5:]) == served.report.ranker.gain.keys()
    assert len(rows) == served.report.ranker.rows

    events = rows.merge(make_events(), how="left", on=["user_id", "item_id"])
    assert np.all((events.timestamp >= events.time)[events.label == 1])
    assert not np.any(events.timestamp < events.time)  # nothing that the user had seen is a candidate
    assert rows.time.max() < pd.Timestamp(served.report.data.parts["valid"].first)
    assert Workspace(extended_copy).served() == served
    served.check_files()


@pytest.mark.parametrize("codes", ["[10**6]", "[-1]", "[1.5]"])
def test_a_route_that_gives_no_item_code_is_named_before_any_kernel_sees_it(workspace, codes):
    route = f"class Wild(Popularity):\n    name = 'wild'\n    def nominate(self, *_): return numpy.array({codes})"
    (workspace / "mine.py").write_text(f"import numpy\n{UNSTEADY}\n{route}")
    with pytest.raises(ShortlistError, match="The route wild gave"):
        shortlist.train(workspace, FEW_ROUTES | {"recall.extra_routes": ["mine:Wild"], "recall.adapt": False})
