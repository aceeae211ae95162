import re
import traceback
from datetime import UTC, datetime

import pytest

from shortlist.config import load_config, parse_config, parse_overrides
from shortlist.config.recipes import RECIPES
from shortlist.errors import InputError
from shortlist.recall.registry import check_recall
from tests.commands import CHECKOUT


@pytest.fixture
def load(tmp_path):
    def load(*assignments, text=""):
        (tmp_path / "shortlist.toml").write_text(f'{text}\n[events]\npath = "log.csv"\n')
        config = load_config(tmp_path, parse_overrides(assignments))
        check_recall(config.recall)
        return config

    return load


def test_the_defaults(load):
    config = load()
    assert (config.recipe, config.split.kind, config.split.ties, config.refit) == ("default", "time", "together", True)
    assert {"itemcf", "popularity", "ridge"} <= set(config.recall.routes)
    assert (config.recall.candidates, config.ranker.sampler) == (200, "replay")


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_file_overrides_the_recipe_and_set_overrides_the_file(load, recipe):
    config = load(f"recipe={recipe}", "ranker.leaves=7", text="[ranker]\nleaves = 5\nrounds = 3")
    assert (config.ranker.leaves, config.ranker.rounds) == (7, 3)
    assert list(config.ranker.features) == RECIPES[recipe]["ranker"]["features"]


@pytest.mark.parametrize("text", ["2024-03-01", '"2024-03-01"', "2024-03-01T00:00:00", "2024-03-01T02:00:00+02:00"])
def test_cut_dates_are_in_utc(load, text):
    assert load(f"split.test_from={text}").split.test_from == datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["split.knid=time"], "Did you mean `split.kind`?"),
        (["min_rating=4"], "Did you mean `events.min_rating`?"),
        (["split.kind=random"], "'time' or 'leave-one-out', not 'random'"),
        (["recipe=fast"], "`recipe`"),
        (["ranker.leaves=65"], "`ranker.leaves`"),
        (["events.min_rating=nan"], "`events.min_rating`"),
        (["split=time"], "`split`"),
        (["split.test_from=soon"], "`split.test_from`"),
        (["split.valid_from=2024-02-01", "split.test_from=2024-01-01"], "valid_from must be earlier"),
        (["refit"], "KEY=VALUE"),
        (['recall.routes=["popularity", "rigde"]'], "Did you mean `ridge`?"),
        (['recall.routes=["ridge"]'], "`popularity`"),
        (['recall.routes=["popularity", "no_such_module:Route"]'], "cannot be imported"),
        (["recall.options.ridge.penality=3"], "Did you mean `penalty`?"),
        (["recall.weights.itemfc=1"], "Did you mean `itemcf`?"),
    ],
)
def test_a_wrong_setting_is_named(load, assignments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(*assignments)


def test_a_missing_or_broken_file_is_named_with_its_cure(load, tmp_path):
    with pytest.raises(InputError, match="shortlist init"):
        load_config(tmp_path)
    with pytest.raises(InputError, match=r"shortlist\.toml is not valid.*line 1"):
        load(text="recipe = quick")


def test_the_demo_counts_ratings_of_four_and_up_and_leaves_one_out():
    config = load_config(CHECKOUT)
    assert (config.events.min_rating, config.split.kind) == (4, "leave-one-out")


@pytest.mark.parametrize(
    "line",
    ['store.redis_url = "redsi://:hunter2@host"', 'store.redis_url = "hunter2"', 'seed = "redis://:hunter2@host"'],
)
def test_no_message_repeats_what_may_be_a_password(tmp_path, line):
    (tmp_path / "shortlist.toml").write_text(f'{line}\nevents.path = "events.csv"')
    with pytest.raises(InputError, match=line.partition(" ")[0]) as caught:
        load_config(tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize("address", ["local", "", "ray://10.0.0.5:10001", "10.0.0.5"])
def test_a_ray_address_must_join_a_cluster(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        parse_config({"events": {"path": "log.csv"}, "compute": {"ray_address": address}})
