"""What the measurements share: copies of one trained workspace, and samples of its log."""

import shutil
import sys
import tomllib
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pandas as pd
import tomli_w

from benchmarks.speed.children import SHORTLIST, Command, run
from shortlist.columns import ITEM, TIME, USER
from shortlist.config import CONFIG_FILE
from shortlist.funnel import Ranked
from shortlist.request import Request
from shortlist.serving.recommender import Recommender
from shortlist.workspace import Workspace

GROUPLENS_FILES = (("ratings.dat", "movies.dat", "users.dat"), ("u.data", "u.item", "u.user"))
USERS = 2000
FEWEST_CALLS = 20
SEED = 0


class Bench:
    def __init__(self, workspace: Path, data: Path | None, scratch: Path, scale: float) -> None:
        self.data, self.scale = data, scale
        self._original, self._scratch = Workspace(workspace), scratch
        self.workspace = self.copy()  # for the measurements that only read
        self.release = Workspace(self.workspace).require_served()

    def scaled(self, count: int, least: int = FEWEST_CALLS) -> int:
        return max(round(count * self.scale), least)

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self._scratch))

    def copy(self, redis_url: str | None = None) -> Path:
        """The served release and the journal. The copy never shares the original's Redis."""
        original, copy = self._original, Workspace(self.folder())
        served = original.require_served()
        shutil.copytree(served.folder, copy.root / served.folder.relative_to(original.root))
        copy.set_promotions([served.id])
        for file in [*original.data.glob(f"{original.journal_file.name}*"), *original.root.glob("*.py")]:
            shutil.copyfile(file, copy.root / file.relative_to(original.root))
        settings = tomllib.loads((original.root / CONFIG_FILE).read_text("utf-8-sig"))
        settings["store"] = {"redis_url": redis_url} if redis_url else {}
        (copy.root / CONFIG_FILE).write_text(tomli_w.dumps(settings), "utf-8")
        return copy.root

    @cached_property
    def recommender(self) -> Recommender:
        """Not for writes: they would change what later measurements see."""
        return warm_recommender(self.workspace)

    def table(self, name: str) -> pd.DataFrame:
        """The log's `events`, `items` or `users`, without the columns that it does not use."""
        return pd.read_parquet(self.release.log / f"{name}.parquet").dropna(axis="columns", how="all")

    @cached_property
    def events(self) -> pd.DataFrame:
        return self.table("events")

    @cached_property
    def users(self) -> list[str]:
        """All different, in random order."""
        everyone = self.events[USER].drop_duplicates()
        return list(everyone.sample(frac=1, random_state=SEED)[: self.scaled(USERS)])

    def ranked(self, user: str) -> Ranked:
        """The work behind a user's list."""
        loaded = self.recommender.manager.current
        with loaded.reader.lock:
            (found,) = loaded.reader.users([user])
            return loaded.funnel.rank([loaded.query(Request(), found)])[0]

    @cached_property
    def candidates(self) -> dict[str, list[str]]:
        ids = self.recommender.manager.current.catalogue.ids
        return {user: [ids[item] for item in self.ranked(user).candidates.items] for user in self.users}

    def fresh_events(self, count: int) -> pd.DataFrame:
        """Events like the log's, with users and items paired anew. Having no time, they happen now."""
        events = self.events.drop(columns=TIME).sample(count, replace=True, random_state=SEED, ignore_index=True)
        return events.assign(**{ITEM: events[ITEM].sample(frac=1, random_state=SEED + 1).to_numpy()})

    def fresh_rows(self, count: int) -> list[dict[str, Any]]:
        return [row.dropna().to_dict() for _, row in self.fresh_events(count).iterrows()]


def warm_recommender(workspace: Path) -> Recommender:
    recommender = Recommender.open(workspace)
    recommender.warm_up()
    return recommender


def init_command(events: Path, items: Path | None = None, users: Path | None = None) -> Command:
    return [SHORTLIST, "init", events, *(["--items", items] if items else []), *(["--users", users] if users else [])]


def grouplens_files(data: Path) -> list[Path]:
    for names in GROUPLENS_FILES:
        if all((data / name).is_file() for name in names):
            return [data / name for name in names]
    sys.exit(f"Error: {data} lacks {', '.join(GROUPLENS_FILES[0])}. Unpack GroupLens' ml-1m.zip there.")


def train_default(data: Path, workspace: Path) -> Path:
    workspace.mkdir()
    run(init_command(*grouplens_files(data)), workspace)
    print("Training the default recipe, which takes minutes. --workspace would skip this.", file=sys.stderr)
    run([SHORTLIST, "train"], workspace)
    return workspace
