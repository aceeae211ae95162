import gc
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

import shortlist
from shortlist.errors import InputError, StoreError
from shortlist.feature_repo.erasure import discard
from shortlist.feature_repo.journal import Change, Journal
from shortlist.pipelines import backup
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.serving import processes
from tests.serving.support import POPULARITY_ONLY, copy, event, eventually, files_that_name, history, ids


def act(folder, method, *arguments):
    """With a `Recommender` that is closed again, as a stopped server's is."""
    result = getattr(shortlist.Recommender.open(folder), method)(*arguments)
    gc.collect()
    return result


def test_a_backup_under_traffic_holds_every_event_from_before_it(workspace, tmp_path):
    journal, stop = Journal(Workspace(workspace)), tmp_path / "stop"
    with ProcessPoolExecutor(1, processes.FORKS) as pool:
        writer = pool.submit(processes.record_until, workspace, stop)
        try:
            before = eventually(journal.position)
            for _ in range(2):
                shortlist.backup(workspace, tmp_path / "backup")
        finally:
            stop.touch()
    shortlist.restore(tmp_path / "new", tmp_path / "backup")
    found = history(shortlist.Recommender.open(tmp_path / "new"), "steady")
    assert before <= len(found) <= writer.result() and found == [f"i{at % 200}" for at in range(len(found))]
    assert shortlist.train(tmp_path / "new", POPULARITY_ONLY, force=True).release.basis.journal_position == len(found)


def test_a_backup_during_a_promotion_and_a_prune_serves_a_whole_release(a_day_later, tmp_path, monkeypatch):
    home, copy_file = Workspace(copy(a_day_later, tmp_path / "live")), backup._copy_file
    old, new = home.releases()
    home.set_promotions([old.id])

    def promote_meanwhile(*arguments, **options):
        copy_file(*arguments, **options)
        if old.is_sealed:
            home.set_promotions([new.id])
            discard(old, new.config.store)

    monkeypatch.setattr(backup, "_copy_file", promote_meanwhile)
    shortlist.backup(home.root, tmp_path / "backup")
    assert shortlist.restore(tmp_path / "new", tmp_path / "backup").release == new.id
    assert act(tmp_path / "new", "recommend", "u1") == act(home.root, "recommend", "u1")
    assert [release.id for release in Workspace(tmp_path / "backup").releases()] == [new.id]


def test_a_restore_over_the_old_folder_undoes_later_writes_but_no_erasure(home, tmp_path):
    act(home, "hide", "i6")
    act(home, "record", [event("a-private-person", "i1")])
    expected = act(home, "recommend", "u1", 1000)
    run_shortlist(home, "backup", tmp_path / "backup")
    assert "Restored 1 items" in run_shortlist(home, "restore", "i6")
    act(home, "record", [event("u1", f"i{number}", number) for number in range(50)])
    act(home, "erase", "a-private-person")
    shortlist.train(home, POPULARITY_ONLY, force=True)
    running = shortlist.Recommender.open(home)
    with pytest.raises(StoreError, match="Stop its server"):
        shortlist.restore(home, tmp_path / "backup")
    del running
    gc.collect()

    printed = run_shortlist(home, "restore", tmp_path / "backup")
    assert "Erased again the 1 users" in printed and "replaced-journal" in printed
    answer = act(home, "recommend", "u1", 1000)
    assert (answer.release, set(ids(answer))) == (expected.release, set(ids(expected))) and "i6" not in ids(answer)
    assert files_that_name("a-private-person", home) == []
    assert all(check.passed for check in shortlist.verify(home, sample=10))


@pytest.mark.parametrize("later_entries", [0, 2, 9])
def test_a_store_from_another_history_of_the_journal_is_rebuilt(home, tmp_path, later_entries):
    """The journal alone is put back by hand, and ends before, at or after the store's position."""
    act(home, "hide", "i6")
    shortlist.backup(home, tmp_path / "backup")
    act(home, "restore", "i6")
    act(home, "record", [event("undone", "i1")])
    other = Workspace(tmp_path / "backup")
    Journal(other).add_changes("user", [(Change(f"p{number}", {"age": 1.0})) for number in range(later_entries)])
    gc.collect()
    shutil.copy(other.journal_file, home / "data")
    recommender = shortlist.Recommender.open(home)
    assert recommender.score("u1", ["i6"]) == [] and history(recommender, "undone") == []


def test_a_journal_that_was_put_under_anothers_log_takes_no_write_until_it_is_restored(workspace, tmp_path):
    shortlist.backup(workspace, tmp_path / "backup")
    act(workspace, "record", [event("u1", "i1", at, event_id=at) for at in range(2000)])
    in_the_log = [event("u2", "i1", at, event_id=f"later-{at}") for at in range(300)]
    assert processes.run(processes.die_after_the_journal, workspace, in_the_log) == -9
    shutil.copy(tmp_path / "backup" / "data" / "journal.db", workspace / "data")
    for _ in range(2):
        with pytest.raises(StoreError, match="shortlist restore BACKUP"):
            shortlist.Recommender.open(workspace)
        gc.collect()
    shortlist.restore(workspace, tmp_path / "backup")
    assert act(workspace, "record", [event("u1", "i1")]).recorded == 1


def test_a_backup_overwrites_nothing_but_its_own(workspace, tmp_path):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis.txt").touch()
    for folder, message in ((tmp_path / "papers", "neither empty nor a backup"), (workspace / "copy", "inside")):
        with pytest.raises(InputError, match=message):
            shortlist.backup(workspace, folder)
    with pytest.raises(InputError, match="is no backup"):
        shortlist.restore(workspace, tmp_path / "papers")
