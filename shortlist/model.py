"""All that a training run has learnt, as one object that saves itself to a release and loads from one."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from shortlist.arrays import Array
from shortlist.attributes import Schema
from shortlist.config import Config
from shortlist.config.model import Decisions
from shortlist.config.operations import RulesConfig
from shortlist.errors import OutdatedError
from shortlist.files import link_folder, load_arrays, save_arrays
from shortlist.ranking.trees import Trees, compile_trees
from shortlist.release import Release
from shortlist.rules.variety import Variety

if TYPE_CHECKING:
    from lightgbm import Booster


@dataclass(frozen=True)
class Ranker:
    text: str  # LightGBM's own format
    arrays: Mapping[str, Array]  # the same trees, as the fast scorer reads them

    @classmethod
    def of(cls, booster: "Booster") -> "Ranker":
        return cls(booster.model_to_string(), compile_trees(booster.dump_model()))

    @classmethod
    def load(cls, text_file: Path, folder: Path) -> "Ranker":
        return cls(text_file.read_text(), load_arrays(folder))

    def save(self, text_file: Path, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # of a run that was cut short
        save_arrays(folder, self.arrays)
        text_file.write_text(self.text)

    def bind(self, names: Sequence[str]) -> Trees:
        """To a matrix with these rows. It goes by name, so that features can be added or moved."""
        trained = self.text.partition("\nfeature_names=")[2].partition("\n")[0].split()
        bare = [name.removesuffix(f"_{at}") for at, name in enumerate(trained)]
        keys = _numbered([short if bare.count(short) > 1 else name for name, short in zip(trained, bare, strict=True)])
        rows = {key: row for row, key in enumerate(_numbered(list(map(_plain, names))))}
        if lacking := [name for name, nth in keys if (name, nth) not in rows]:
            raise OutdatedError(f"its ranker reads the feature {lacking[0]}, which is no longer computed")
        return Trees(self.arrays, [rows[key] for key in keys])


@dataclass(frozen=True)
class Model:
    config: Config  # with the routes, options and weights that were chosen on valid
    schema: Schema
    routes: Path  # a folder with the fitted arrays of each route
    ranker: Ranker | None = None  # without one, the funnel ends with the matrix
    decisions: Decisions = field(default_factory=Decisions)
    reranker: Ranker | None = None  # for candidates that recall did not choose. It learns from impressions, if any
    for_carts: "Model | None" = None  # where the log has baskets. It shares the schema and the folder of routes

    @classmethod
    def load(cls, release: Release) -> "Model":
        ranker, decisions = Ranker.load(release.model_file, release.trees), release.read(Decisions)
        reranker = Ranker.load(release.reranker_file, release.reranker) if release.reranker_file.exists() else None
        model = cls(release.config, release.schema, release.routes, ranker, decisions, reranker)
        if not (carts := release.carts).folder.exists():
            return model
        for_carts = cls(
            carts.read(Config),
            model.schema,
            model.routes,
            Ranker.load(carts.model_file, carts.trees),
            carts.read(Decisions),
        )
        return replace(model, for_carts=for_carts)

    def variety(self, rules: RulesConfig) -> Variety:
        """What the rules ask for, with "auto" standing for what was chosen on valid."""
        chosen = Variety(self.decisions.variety, self.decisions.max_genre_run)
        return Variety.of(rules, chosen, has_genres=bool(self.schema.items.genres))

    def save(self, release: Release) -> None:
        for folder in (release.routes, release.carts.folder):  # of a run that was cut short
            shutil.rmtree(folder, ignore_errors=True)
        release.write(self.schema)
        link_folder(self.routes, release.routes)
        self._save_rankers(release)
        if self.for_carts:
            release.carts.folder.mkdir()
            self.for_carts._save_rankers(release.carts)

    def _save_rankers(self, release: Release) -> None:
        assert self.ranker is not None
        for document in (self.config.for_release(), self.decisions):
            release.write(document)
        self.ranker.save(release.model_file, release.trees)
        if self.reranker:
            self.reranker.save(release.reranker_file, release.reranker)


def lightgbm_names(names: Sequence[str]) -> list[str]:
    """LightGBM refuses punctuation and duplicates, and a genre can be any text."""
    plain = list(map(_plain, names))
    return [f"{name}_{at}" if plain.count(name) > 1 else name for at, name in enumerate(plain)]


def _plain(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name, flags=re.ASCII)


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Names that LightGBM spells alike are told apart by their order."""
    seen, keys = Counter[str](), []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
