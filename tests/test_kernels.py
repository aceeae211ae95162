import sys

from tests.commands import run_program

KERNELS = """
from shortlist.kernels import kernel
from constants import FACTORS
from helpers import shifted

@kernel
def outer(value):
    return shifted(value) * FACTORS[0]

print(outer(1), sum(outer.stats.cache_hits.values()))
"""
HELPERS = """
from shortlist.kernels import kernel
from constants import SHIFT

@kernel
def shifted(value):
    return value {} SHIFT
"""


def test_a_cached_kernel_is_compiled_again_when_what_it_takes_from_other_files_changes(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def result_and_cache_hits(factor, shift, operator):
        (tmp_path / "constants.py").write_text(f"import numpy\nFACTORS, SHIFT = numpy.array([{factor}]), {shift}")
        (tmp_path / "helpers.py").write_text(HELPERS.format(operator))
        return run_program(tmp_path, sys.executable, "-B", "kernels.py").strip()

    edits = [(2, 3, "+"), (2, 3, "+"), (5, 3, "+"), (5, 4, "+"), (5, 4, "-")]
    assert [result_and_cache_hits(*edit) for edit in edits] == ["8 0", "8 1", "20 0", "25 0", "-15 0"]
