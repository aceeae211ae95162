import csv
import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.errors import InputError
from shortlist.io import file_batches
from shortlist.io.tables import read_batches, read_file_batches

CLEAN = "user,item,note\n007,NA,Zoë\n2,null,x\n"
ROWS = [{"user": "007", "item": "NA", "note": "Zoë"}, {"user": "2", "item": "null", "note": "x"}]


def read(path, encoding=None):
    return [row for table in read_batches(path, encoding) for row in table.to_pylist()]


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAVED_AS = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows.csv": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title.csv": "Orders, all shops\nExported,2024-01-31,\n\n" + CLEAN,
    "wide title.csv": "Orders, all shops, all years, by date\n" + CLEAN,
    "header spaces.csv": CLEAN.replace("user,item", " user , item"),
    "trailing commas.csv": CLEAN.replace("note\n", "note,\n"),
    "header again.csv": CLEAN.replace("2,", "user,item,note\n2,"),
    "it's [1]*.csv": CLEAN.strip(),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": '{"user":"007","item":"NA","note":"Zo\\u00eb"}\n\n{"note":"x","user":2,"item":"null"}',
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, name):
    assert read(save(SAVED_AS[name], name)) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_asked_for_and_then_read(save, encoding):
    path = save(CLEAN.encode(encoding))
    with pytest.raises(InputError, match="`encoding`"):
        read(path)
    assert read(path, encoding) == ROWS


@pytest.mark.parametrize("ids", [["1", "2"], ["auth0|a", "auth0|b"], ["user_id", "x y"]])
def test_one_column(save, ids):
    assert read(save("\n".join(["user_id", *ids]))) == [{"user_id": value} for value in ids]


def test_without_a_header_the_first_row_is_data(save):
    assert [row["column_1"] for row in read(save("a,b,1700000000\nc,d,1700000001\n"))] == ["a", "c"]


def test_malformed_lines_do_not_outvote_the_header(save):
    [batch] = read_file_batches(save("user;item;rating\n" + "a;b;4,5\n" * 5 + "a;4,5\n" * 3))
    assert (batch.table.column_names, list(batch.malformed)) == (["user", "item", "rating"], [7, 8, 9])


def test_every_line_is_accounted_for(save):
    [batch] = read_file_batches(save('a,b,c\n1,2,3\n\n4,"two\nlines",6\n7,8\n9,"unclosed,1\n2,3,4\n5,12" pan,7\n'))
    assert batch.table["b"].to_pylist() == ["2", "two\nlines", "3", '12" pan']
    assert (batch.lines.to_pylist(), list(batch.malformed)) == ([2, 4, 8, 9], [6, 7])


@pytest.mark.parametrize("seed", range(3))
def test_quoted_cells_survive_block_boundaries(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(file_batches, "BLOCK_SIZE", 200)
    pick = random.Random(seed).choice
    rows = [
        {"id": str(n), "text": "x" + "".join(pick(['"', ",", "\n1,", "é", ";", "\\"]) for _ in range(4))}
        for n in range(60)
    ]
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "text"], *(row.values() for row in rows)])
    assert read(tmp_path / "log.csv") == rows


def test_json_keeps_long_ids_and_opens_nested_fields(save):
    path = save('{"user":123456789012345678901234,"product":{"id":"a"}}\n{"user":\n', "log.jsonl")
    [batch] = read_file_batches(path)
    assert batch.table.to_pylist() == [{"user": "123456789012345678901234", "product.id": "a"}]
    with pytest.raises(InputError, match="line 2: not a JSON object"):
        read(path)


def test_a_json_part_may_lack_a_field(save, tmp_path):
    save('{"id":1,"rating":5}', "log/1.jsonl")
    save('{"id":2}', "log/2.jsonl")
    assert read(tmp_path / "log") == [{"id": "1", "rating": "5"}, {"id": "2", "rating": None}]


def test_parts_come_in_natural_order_with_their_partition(save, tmp_path):
    save("", "log/_SUCCESS")
    save("id\n10\n", "log/type=view/part-10.csv")
    pq.write_table(pa.table({"id": ["2"]}), tmp_path / "log/type=view/part-2.parquet")
    assert read(tmp_path / "log") == read(tmp_path / "log/*/part-*") == [{"id": n, "type": "view"} for n in ("2", "10")]


REFUSED = {
    "book.xlsx": (b"PK\x03\x04", "Save the sheet as CSV"),
    "renamed.csv": (b"PK\x03\x04", "workbook"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-15], "cannot be read"),
    "cut.parquet": (b"PAR1 and no more", "cannot be read"),
    "array.json": ('[{"a": 1}]', "one JSON object a line"),
    "long.csv": ("a,b\n1," + "x" * 1_000_001, "line 2: the limit"),
    "wide.csv": (",".join(f"c{n}" for n in range(1001)), "the limit is 1,000"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_file_and_the_cause(save, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(content, name))
