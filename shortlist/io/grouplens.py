"""MovieLens 100K and 1M as GroupLens ships them: files without a header, known by their names."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.columns import ITEM, RATING, TIME, TITLE, USER
from shortlist.io.delimited import FileLayout, read_delimited
from shortlist.io.file_batches import FileBatch

# The flags of u.item, in the order of u.genre.
_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
_LAYOUTS = {
    "u.data": FileLayout("\t", (USER, ITEM, RATING, TIME), quote=""),
    "u.item": FileLayout("|", (ITEM, TITLE, "released", "on_video", "url", *_GENRES), quote=""),
    "u.user": FileLayout("|", (USER, "age", "gender", "occupation", "zip"), quote=""),
    "ratings.dat": FileLayout("::", (USER, ITEM, RATING, TIME), quote=""),
    "movies.dat": FileLayout("::", (ITEM, TITLE, "genres"), quote=""),
    "users.dat": FileLayout("::", (USER, "gender", "age", "occupation", "zip"), quote=""),
}


def is_grouplens(file: Path) -> bool:
    if file.name not in _LAYOUTS or not file.is_file():
        return False
    layout = _LAYOUTS[file.name]
    with file.open("rb") as stream:
        fields = stream.readline(1000).split(layout.delimiter.encode())
    return len(fields) == len(layout.names) and fields[0].isdigit()


def read_grouplens(file: Path, encoding: str | None) -> Iterator[FileBatch]:
    # The 10M set uses the 1M's file names, but it is in UTF-8 and has tags.
    usual_encoding = "utf-8" if file.with_name("tags.dat").exists() else "latin-1"
    for batch in read_delimited(file, encoding or usual_encoding, _LAYOUTS[file.name]):
        table = batch.table
        if TITLE in table.column_names:
            table = _films(table)
        elif "zip" in table.column_names:
            table = table.select([USER, "gender", "age", "occupation"])
        yield replace(batch, table=table)


def _films(table: pa.Table) -> pa.Table:
    if "genres" in table.column_names:
        genres, dated = pc.split_pattern(table["genres"], "|"), table[TITLE]
    else:
        flags = zip(*(pc.equal(table[genre], "1").to_pylist() for genre in _GENRES), strict=True)
        genres = pa.array([list(compress(_GENRES, row)) for row in flags], pa.list_(pa.string()))
        dated = table["released"]
    year = pc.struct_field(pc.extract_regex(dated, r"(?P<year>\d{4})\)?\s*$"), "year")
    return pa.table({ITEM: table[ITEM], TITLE: table[TITLE], "genres": genres, "year": year})
