import gc
import shutil

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.errors import ReleaseError
from shortlist.release import Backtest
from shortlist.serving.promotion import check, promote, prune, rollback
from shortlist.workspace import Workspace
from tests.logs import SMALL, START, make_events, make_workspace
from tests.runs import trees_of
from tests.serving import processes
from tests.serving.support import END, POPULARITY_ONLY, contents, copy, event, files_that_name, history, ids


def test_rollback_and_promotion_carry_every_write_along(two_releases):
    workspace, recommender = Workspace(two_releases), shortlist.Recommender.open(two_releases)
    old, new = workspace.promotions()
    recommender.record([event("traveller", "novel", 1)])
    recommender.hide("i31")
    assert rollback(workspace).id == old and recommender.release == new
    recommender.record([event("traveller", "i2", 2)])  # by a worker that has not switched yet
    assert recommender.refresh() and recommender.recommend("u1").release == old
    assert history(recommender, "traveller") == ["novel", "i2"]
    with pytest.raises(ReleaseError, match="No earlier release"):
        rollback(workspace)

    recommender.hide("i32")
    promote(workspace, workspace.release(new))
    assert recommender.refresh() and not recommender.refresh()
    assert history(recommender, "traveller") == ["novel", "i2"]
    assert ids(recommender.score("u1", ["i30", "i31", "i32", "i33"])) == ["i33"]


@pytest.mark.parametrize("part", ["ranker.txt", "config.json", "features/user_history/train.parquet"])
def test_a_damaged_release_is_not_promoted_even_by_force(a_day_later, tmp_path, part):
    workspace = Workspace(copy(a_day_later, tmp_path / "copy"))
    old, new = map(workspace.release, workspace.promotions())
    (old.folder / part).write_bytes((old.folder / part).read_bytes()[:-20])
    with pytest.raises(ReleaseError, match=f"is damaged: {part}"):
        promote(workspace, old, force=True)
    assert workspace.served() == new


def test_a_release_from_a_cut_off_export_is_held_back(workspace):
    events, home = make_events(), Workspace(workspace)
    events[: len(events) // 2].to_parquet(workspace / "events.parquet")
    trained = shortlist.train(workspace, POPULARITY_ONLY)
    assert "is the export cut off?" in trained.objections[0] and home.served() != trained.release
    with pytest.raises(ReleaseError, match="--force"):
        promote(home, trained.release)
    promote(home, trained.release, force=True)
    assert home.served() == trained.release


@pytest.mark.parametrize(("new_walkers", "is_tried"), [(0, False), (2, False), (40, True)])
def test_a_clearly_worse_release_is_held_back(workspace, new_walkers, is_tried):
    served = Workspace(workspace).served()
    walks = [event(f"w{n}", f"i{n + 6 * step}", 50 * step + n) for n in range(new_walkers) for step in range(5)]
    shortlist.Recommender.open(workspace).record(pd.DataFrame(walks))
    trained = shortlist.train(workspace, POPULARITY_ONLY)
    assert "NDCG@10" in trained.objections[0] and Workspace(workspace).served() == served
    assert (trained.release.read(Backtest).against == served.id) == is_tried


def test_a_release_that_is_tried_against_itself_ties_on_every_request(tmp_path):
    """With fixed cuts and no refit, later events leave the models as they were. New items change the item index."""
    cuts = {"split.valid_from": START + pd.Timedelta(days=85), "split.test_from": START + pd.Timedelta(days=93)}
    settings = SMALL | cuts | {"refit": False}
    first = shortlist.train(make_workspace(tmp_path), settings).release
    walks = [event(f"w{n}", f"i{n + 6 * step}", 50 * step + n) for n in range(40) for step in range(5)]
    shortlist.Recommender.open(tmp_path).record([*walks, event("w1", "novel", 400)])
    second = shortlist.train(tmp_path, settings)
    assert trees_of(second.release) == trees_of(first)
    backtest = second.release.read(Backtest)
    assert (backtest.against, backtest.requests, backtest.difference) == (first.id, 200, (0, 0, 0))
    assert backtest.served_ndcg > 0.5 and second.objections == []


RUINS = {
    "have its ids or times changed": lambda events: events.assign(item_id=np.roll(events.item_id, 100)),
    "has the export a gap": lambda events: events.drop(index=range(2000, 2700)),
    "does the export lack the newest events": lambda events: events[events.timestamp < END - pd.Timedelta(days=2)],
    "is the export doubled": lambda events: pd.concat([events, events]),
}


@pytest.mark.parametrize("question", RUINS)
def test_a_ruined_export_is_held_back_and_if_forced_does_not_block_its_correction(workspace, question):
    RUINS[question](make_events()).to_parquet(workspace / "events.parquet")
    settings = POPULARITY_ONLY | {"recall.routes": ["popularity", "transitions"], "ranker.features": ["routes"]}
    ruined = shortlist.train(workspace, settings)
    assert question in ruined.objections[0] and Workspace(workspace).served() != ruined.release
    promote(Workspace(workspace), ruined.release, force=True)
    make_events().to_parquet(workspace / "events.parquet")
    assert shortlist.train(workspace, settings).objections == []


def test_new_events_that_nothing_predicts_are_held_back(workspace):
    rng = np.random.default_rng(0)
    mixed_up = [event(f"u{number % 100}", f"i{rng.integers(240)}", number) for number in range(300)]
    shortlist.Recommender.open(workspace).record(mixed_up)
    assert "neither release predicts its new events" in shortlist.train(workspace, SMALL).objections[-1]


def test_an_export_of_a_rolling_window_with_coarser_times_is_promoted(workspace):
    events = make_events()[600:]
    events.assign(timestamp=events.timestamp.dt.floor("min")).to_parquet(workspace / "events.parquet")
    assert shortlist.train(workspace, SMALL).objections == []


def test_two_trainings_at_once_make_two_sound_releases_and_the_oldest_is_pruned(workspace):
    home = Workspace(workspace)
    first = home.served()
    made = processes.at_once(*((processes.train, workspace, POPULARITY_ONLY | {"seed": n}) for n in (1, 2)))
    assert sorted(home.promotions()[1:]) == sorted(made)
    for name in made:
        check(home.release(name))
        assert len(shortlist.Recommender.open(workspace, name).recommend("u1")) == 10
    assert prune(home, keep=0) == [first] and len(home.releases()) == 2


@pytest.mark.parametrize("keeps_links", [True, False])
def test_a_copy_works_and_leaves_the_original_alone(workspace, tmp_path, keeps_links):
    expected = shortlist.Recommender.open(workspace).recommend("u1")
    gc.collect()  # closes the original's databases, which moves their logs into the files
    before = contents(workspace)
    other = shortlist.Recommender.open(shutil.copytree(workspace, tmp_path / "a copy", symlinks=keeps_links))
    assert other.recommend("u1") == expected
    other.hide(expected[0].item_id)
    other.erase("u2")
    assert files_that_name("u2", tmp_path / "a copy", ".parquet") == []
    assert contents(workspace) == before
    assert shortlist.Recommender.open(workspace).recommend("u1") == expected


def test_a_moved_workspace_works(home, tmp_path):
    shortlist.Recommender.open(home).record([event("mover", "i1", 1)])
    moved = shortlist.Recommender.open(home.rename(tmp_path / "elsewhere"))
    moved.record([event("mover", "i2", 2)])
    assert history(moved, "mover") == ["i1", "i2"]


def test_a_backup_without_the_online_store_restores_everything(a_day_later, tmp_path):
    live = shortlist.Recommender.open(copy(a_day_later, tmp_path / "live"))
    live.record([event("u1", "novel", 2000)])
    shutil.copytree(tmp_path / "live", tmp_path / "backup", symlinks=True, ignore=shutil.ignore_patterns("online.db*"))
    assert shortlist.Recommender.open(tmp_path / "backup").recommend("u1", 1000) == live.recommend("u1", 1000)


def test_a_lost_journal_is_noticed(a_day_later, tmp_path):
    folder = shutil.copytree(a_day_later, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("journal.*"))
    with pytest.raises(ReleaseError, match="Restore the journal"):
        shortlist.Recommender.open(folder)
