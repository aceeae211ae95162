"""Binds a ranker to the matrix by the names of its features, so that features can be added or moved."""

import re
from collections import Counter
from collections.abc import Sequence

from shortlist.files import load_arrays
from shortlist.ranking.trees import Trees
from shortlist.release import Release


def lightgbm_names(names: Sequence[str]) -> list[str]:
    """LightGBM refuses punctuation and duplicates, and a genre can be any text."""
    plain = list(map(_plain, names))
    return [f"{name}_{at}" if plain.count(name) > 1 else name for at, name in enumerate(plain)]


def load_trees(release: Release, names: Sequence[str]) -> Trees:
    """The release's trees, reading each of their features from the row of the matrix that has its name."""
    with release.model_file.open() as model:
        trained = next(line for line in model if line.startswith("feature_names=")).partition("=")[2].split()
    unnumbered = [name.removesuffix(f"_{at}") for at, name in enumerate(trained)]
    trained = [short if unnumbered.count(short) > 1 else name for name, short in zip(trained, unnumbered, strict=True)]
    rows = {key: row for row, key in enumerate(_numbered(list(map(_plain, names))))}
    if lacking := [key for key in _numbered(trained) if key not in rows]:
        raise release.outdated(f"its ranker reads the feature {lacking[0][0]}, which is no longer computed")
    return Trees(load_arrays(release.trees), [rows[key] for key in _numbered(trained)])


def _plain(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name, flags=re.ASCII)


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Names that LightGBM spells alike are told apart by their order."""
    seen, keys = Counter[str](), []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
