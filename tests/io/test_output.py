import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.errors import InputError
from shortlist.io.output import write_table


def test_csv_keeps_ids_and_numbers_and_disarms_text(tmp_path):
    table = pa.table({"item_id": ["-8845298781299428018", "007"], "score": [-0.5, None], "title": ["=1+1", "a;@b"]})
    write_table([table], table.schema, tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["item_id", "score", "title"],
        ["-8845298781299428018", "-0.5", "'=1+1"],
        ["007", "", "a;'@b"],
    ]


@pytest.mark.parametrize("formula", ["=A1", "+a", "-1+1", "@SUM(A1)"])
def test_an_id_that_would_run_goes_only_to_parquet(tmp_path, formula):
    table = pa.table({"user_id": ["fine", formula]})
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match="parquet"):
        write_table(table.to_batches(1), table.schema, tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    write_table([table], table.schema, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(table)


@pytest.mark.parametrize(("name", "cure"), [("out.xlsx", "End its name"), ("missing/out.csv", "folder that exists")])
def test_a_bad_destination_is_refused(tmp_path, name, cure):
    with pytest.raises(InputError, match=cure):
        write_table([], pa.schema({"a": pa.string()}), tmp_path / name)
