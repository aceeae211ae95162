import gc
import shutil

import pandas as pd
import pytest

import shortlist
from shortlist.errors import ReleaseError
from shortlist.release import Trial
from shortlist.serving.releases import check, promote, prune, rollback
from shortlist.workspace import Workspace
from tests.logs import make_events
from tests.serving import processes
from tests.serving.support import POPULARITY_ONLY, contents, copy, event, files_that_name, history, ids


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
    assert (trained.release.read(Trial).against == served.id) == is_tried


def test_a_release_as_good_passes_its_trial(a_day_later):
    workspace = Workspace(a_day_later)
    trial = workspace.served().read(Trial)
    assert trial.against == workspace.promotions()[0] and trial.requests >= 30
    # Both know the walk. How well differs by seed, from 0.6 to 0.8, since so few requests train their rankers.
    assert min(trial.served_ndcg, trial.served_ndcg + trial.difference.mean) > 0.5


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
