import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from shortlist.cli.init import init_command
from shortlist.config import load_config


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(init_command)
    return lambda *words: CliRunner().invoke(app, words)


def test_init_prints_what_it_understood_and_keeps_existing_settings(run, tmp_path):
    (tmp_path / "log.csv").write_text("userId,movieId,rating,timestamp\n1,2,4.5,1700000000\n1,3,2,1700086400\n")
    screen = run("log.csv", "--min-rating", "4").output
    assert "movieId" in screen
    assert "2 events (1 only count as seen), 1 users, 2 items, from 2023-11-14 22:13 to 2023-11-15 22:13 UTC" in screen
    assert "--force" in str(run("log.csv").exception)
    assert load_config(tmp_path).events.min_rating == 4
    assert run("log.csv", "--rating", "none", "--force").exit_code == 0
    assert load_config(tmp_path).events.rating is None


def test_users_text_stays_text_on_screen_and_in_the_settings(run, tmp_path):
    column, kind = "[/bold]\x1b[2J'; --\\", 'x"\n[split]\x1b'
    quoted_kind = kind.replace('"', '""')
    (tmp_path / "log.csv").write_text(f'{column},item,time,event\na,b,2024-01-01,"{quoted_kind}"\n')
    screen = run("log.csv", "--user", column).output
    assert "[/bold]\\x1b[2J" in screen
    events = load_config(tmp_path).events
    assert (events.user, events.weights) == (column, {kind: 1})


def test_init_loads_none_of_the_slow_libraries():
    check = "import sys, shortlist.pipelines.init.initialise; print({'feast', 'numba', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
