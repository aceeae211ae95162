import numpy as np
import pytest

from shortlist.files import load_arrays, save_arrays
from shortlist.recall.towers.nearest import Nearest, fit_index

RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(30, 96))
ITEMS, USERS = ((CENTRES[np.arange(n) % 30] + RANDOM.normal(size=(n, 96))).astype(np.float32) for n in (8000, 270))
SCAN = Nearest({"item_vectors": ITEMS})


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    save_arrays(folder, {"item_vectors": ITEMS, **fit_index(ITEMS, USERS[:200], seed=0)})
    return load_arrays(folder)


def test_the_index_finds_most_of_the_scans_best_for_other_users(arrays):
    nearest, allowed = Nearest(arrays), np.ones(len(ITEMS), bool)
    assert np.mean([np.isin(SCAN(user, allowed, 200), nearest(user, allowed, 200)) for user in USERS[200:]]) >= 0.95


def test_a_narrow_filter_still_gives_the_full_exact_list(arrays):
    allowed = np.arange(len(ITEMS)) % 31 == 0
    found = Nearest(arrays)(USERS[0], allowed, 200)
    assert len(found) == 200 and np.array_equal(found, SCAN(USERS[0], allowed, 200))


def test_the_same_vectors_give_the_same_index(arrays):
    assert np.array_equal(fit_index(ITEMS, USERS[:200], seed=0)["index"], arrays["index"])
