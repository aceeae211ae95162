"""Each folder imports only from those below it, and the funnel knows neither Feast nor HTTP."""

import pytest

from tests.commands import CHECKOUT, imports_of

LAYERS = ["shortlist", "feature_repo", "serving", "pipelines", "cli"]
FIRST_USED_IN = {"feast": "feature_repo", "fastapi": "serving", "starlette": "serving", "typer": "cli"}


def layer_of(module):
    package, inner, *_ = [*module.split("."), ""]
    return LAYERS.index(inner if package == "shortlist" and inner in LAYERS else FIRST_USED_IN.get(package, LAYERS[0]))


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_run_one_way(layer):
    files = set((CHECKOUT / layer).rglob("*.py")) - {CHECKOUT / "shortlist" / "__init__.py"}  # the public names
    upward = [(file, name) for file in files for name in imports_of(file) if layer_of(name) > LAYERS.index(layer)]
    assert files and not upward
