"""What a release knows of its items' content: the words of their texts, and the shape of their vectors."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.attributes import Vectors
from shortlist.columns import ITEM_CHANGES, ITEM_HISTORY, ITEMS, TITLE
from shortlist.config.inputs import AttributesConfig
from shortlist.encoder import Encoder, text_of, vector_column
from shortlist.errors import InputError
from shortlist.io.attributes import VECTOR
from shortlist.io.names import quoted, slugs
from shortlist.text import words_in

MOST_WORDS, DIRECTIONS, SAMPLED_VECTORS = 30_000, 64, 20_000


def fit_words(texts: pa.Table) -> dict[str, float]:
    """The inverse document frequency of each word that at most half of the items have, commonest first."""
    rows = (row for batch in texts.to_batches(50_000) for row in zip(*batch.to_pydict().values(), strict=True))
    documents = list(filter(None, map(words_in, rows)))
    counts = Counter(word for words in documents for word in words)
    telling = sorted(
        (word for word in counts if counts[word] <= len(documents) / 2), key=lambda word: (-counts[word], word)
    )
    return {word: round(float(np.log(len(documents) / counts[word])), 3) for word in telling[:MOST_WORDS]}


def fit_vectors(name: str, column: pa.ChunkedArray) -> Vectors:
    """Principal components. Without centring, all the texts of one shop would look alike."""
    filled = column.drop_null()
    lengths = pc.unique(pc.list_value_length(filled)).to_pylist()
    if len(lengths) != 1:
        found = (
            f"has vectors of {lengths[0]} and of {lengths[1]} numbers"
            if lengths
            else "has no vector for any item of train"
        )
        raise InputError(f"The column {quoted(name)} {found}. Give every item one of the same length, or none.")
    sample = filled.take(np.arange(0, len(filled), len(filled) // SAMPLED_VECTORS + 1))
    vectors = pc.list_flatten(sample).to_numpy().reshape(len(sample), -1).astype(np.float64)
    centred = vectors - vectors.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:DIRECTIONS]
    return Vectors(column=name, mean=vectors.mean(axis=0).tolist(), directions=directions.round(5).tolist())


def add_encoded_vectors(folder: Path, settings: AttributesConfig, encoder: Encoder) -> None:
    """To the item tables of a release's log, and to those recorded changes of a text that lack one."""
    column, columns = vector_column(settings), [TITLE, *(slugs(settings.columns)[name] for name in settings.text)]
    for path in (folder / ITEMS, folder / ITEM_HISTORY):
        if path.exists() and column not in (table := pq.read_table(path)).column_names:
            vectors = encoder.encode_many([text_of(row, columns) for row in table.select(columns).to_pylist()])
            at = table.column_names.index("listed") if "listed" in table.column_names else table.num_columns
            pq.write_table(table.add_column(at, column, pa.array(vectors, VECTOR)), path)
    changes = pq.read_table(folder / ITEM_CHANGES)
    edits = list(map(json.loads, changes["attributes"].to_pylist()))
    for edit in edits:
        if column not in edit and (text := text_of(edit, columns)):
            edit[column] = encoder.encode(text)
    edited = pa.array(map(json.dumps, edits), pa.string())
    pq.write_table(
        changes.set_column(changes.column_names.index("attributes"), "attributes", edited), folder / ITEM_CHANGES
    )
