import pytest

from shortlist.config.operations import ComputeConfig
from shortlist.errors import InputError
from shortlist.pipelines.compute.memory import Need
from shortlist.pipelines.compute.workers import Workers
from tests.logs import make_workspace
from tests.runs import prepared_in


def test_memory_caps_the_workers():
    assert Workers(ComputeConfig(workers=16, memory="12GB"), 0, Need.of_training(25_000_000, 500_000)).count == 2


def test_a_job_that_cannot_fit_says_so_before_any_features_are_written(tmp_path):
    with pytest.raises(InputError, match=r"needs an estimated 1\.3 GB of memory, and has 0\.5 GB"):
        prepared_in(make_workspace(tmp_path), {"compute.memory": "500MB"})
