from copy import deepcopy

import pytest

from benchmarks.closed_loop import Shop, open_shop
from tests.logs import SMALL
from tests.serving.support import copy


@pytest.fixture(scope="session")
def opened(tmp_path_factory):
    """A simulated shop, and its workspace trained on its old lists. Tests only read the workspace."""
    shop, folder = Shop(), tmp_path_factory.mktemp("shop")
    open_shop(shop, folder, 1500, SMALL)
    return shop, folder


@pytest.fixture
def shop(opened):
    return deepcopy(opened[0])


@pytest.fixture
def folder(opened, tmp_path):
    return copy(opened[1], tmp_path / "shop")
