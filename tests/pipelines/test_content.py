"""Descriptions, the user's own vectors, and a sentence encoder."""

import numpy as np
import pytest

import shortlist
from shortlist.errors import InputError
from tests.logs import make_events, make_items
from tests.runs import prepared_in
from tests.serving.support import POPULARITY_ONLY, configure, ids

CONTENT = POPULARITY_ONLY | {"recall.routes": ["popularity", "text", "vectors"], "ranker.features": ["routes"]}
TOPICS = [
    ["a car chase", "racing drivers", "fast motorcycles"],
    ["a stand-up comedian", "funny jokes", "hilarious pranks"],
    ["baking bread", "a pasta recipe", "cooking soup"],
    ["a haunted house", "ghosts and demons", "scary zombies"],
    ["a jazz concert", "playing the violin", "an opera singer"],
    ["a football match", "tennis players", "the basketball final"],
]


def topics_of(answer):
    return [int(item[1:]) % 6 for item in ids(answer)]


def test_descriptions_and_vectors_are_found_read_and_kept_fresh(tmp_path):
    vectors = np.eye(8)[np.arange(240) % 6] + np.random.default_rng(0).normal(5, 0.1, (240, 8))
    items = make_items()[["item_id"]].assign(
        about=[f"Part{n} of the long story about {TOPICS[n % 6][0]}, told once more" for n in range(240)],
        embedding=[str(vector.round(3).tolist()) for vector in vectors],
    )
    settings = shortlist.init(make_events(users=60), items, workspace=tmp_path).config.items
    assert (settings.text, settings.vectors) == (("about",), "embedding")
    shortlist.train(tmp_path, CONTENT)
    recommender = shortlist.Recommender.open(tmp_path)
    recommender.update_items(
        [{"item_id": "n1000", "about": "All on baking"}, {"item_id": "n1001", "embedding": list(vectors[3])}]
    )
    assert topics_of(recommender.similar("n1000")) == [2] * 10 and topics_of(recommender.similar("n1001")) == [3] * 10
    with pytest.raises(InputError, match="needs 8 numbers in 'embedding'"):
        recommender.update_items([{"item_id": "i1", "embedding": [1.0, 2.0]}])
    assert all(check.passed for check in shortlist.verify(tmp_path, sample=10))


def test_an_encoder_places_a_title_that_shares_no_word(tmp_path):
    pytest.importorskip("onnxruntime")
    items = make_items()[["item_id"]].assign(title=[TOPICS[n % 6][n // 6 % 3] for n in range(240)])
    shortlist.init(make_events(users=60), items, workspace=tmp_path)
    with pytest.raises(InputError, match=r"has no model\.onnx"):
        prepared_in(tmp_path, CONTENT | {"items.encoder": "data"})
    first = shortlist.train(configure(tmp_path, items={"encoder": "Xenova/all-MiniLM-L6-v2"}), CONTENT).release
    recommender = shortlist.Recommender.open(tmp_path)
    recommender.update_items(
        [{"item_id": "n1000", "title": "Pizza dough"}, {"item_id": "n1001", "title": "Piano music"}]
    )
    assert topics_of(recommender.similar("n1000")) == [2] * 10 and topics_of(recommender.similar("n1001")) == [4] * 10

    shortlist.train(tmp_path, CONTENT | {"items.encoder": str(first.encoder)}, force=True)  # the same, from a folder
    assert recommender.refresh() and topics_of(recommender.similar("n1000")) == [2] * 10
    assert all(check.passed for check in shortlist.verify(tmp_path, sample=10))
