"""Where the items have nothing but titles, their words stand in for attributes."""

import shortlist
from shortlist.request import Request
from tests.logs import GENRES, SMALL, make_events, make_items
from tests.runs import prepared_in

TITLES = make_items().assign(title=[f"The {GENRES[n % 6].upper()} film, no. {n}" for n in range(240)])


def workspace_with(items, folder):
    shortlist.init(make_events(), items, workspace=folder)
    return folder


def test_a_new_item_is_placed_by_the_telling_words_of_its_title(tmp_path):
    folder = workspace_with(TITLES[["item_id", "title"]], tmp_path)
    release = shortlist.train(folder, SMALL | {"recall.weights.attributes": 1}).release
    assert sorted(release.schema.items.title_words) == GENRES  # no number, and no word that all titles have
    assert all(check.passed for check in shortlist.verify(folder, sample=50) if check.ran)

    recommender = shortlist.Recommender.open(folder)
    recommender.update_items([{"item_id": genre, "title": f"Another {genre}!"} for genre in GENRES])
    recommender.update_items([{"item_id": "untitled", "hidden": False}])
    loaded = recommender.manager.current
    (route,) = (route for route in loaded.funnel.recall.routes if route.name == "attributes")
    for number, genre in enumerate(GENRES):
        found = route.nominate(loaded.query(Request(history=[f"i{number}"])), 200)
        assert {loaded.catalogue.ids[item] for item in found} & {*GENRES, "untitled"} == {genre}


def test_beside_categories_titles_are_read_as_text_and_not_as_attributes(tmp_path):
    items = prepared_in(workspace_with(TITLES, tmp_path), SMALL).schema.items
    assert items.title_words == [] and sorted(items.words) == GENRES
