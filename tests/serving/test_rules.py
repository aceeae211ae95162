import numpy as np
import pytest

import shortlist
from shortlist.attributes import Attributes
from shortlist.catalogue import Catalogue
from shortlist.errors import InputError
from shortlist.rules.filters import Condition, passing
from shortlist.rules.variety import Variety, intra_list_diversity
from tests.logs import GENRES, SMALL, make_events, make_items
from tests.runs import prepared_in
from tests.serving.support import POPULARITY_ONLY, configure, event, ids


def every_list(recommender, candidates):
    """Everything that any kind of request gives."""
    answers = [
        recommender.recommend("u1", 1000),
        recommender.recommend("stranger", 1000),
        recommender.recommend(history=["i1"], k=1000),
        recommender.recommend("u1", 1000, filters={"studio": {"none_of": ["none"]}}),
        recommender.score("u1", candidates),
        recommender.similar("i1", 1000),
        recommender.recommend("u1", 1000, cart=["i1"], new_items=3, max_per={"studio": 20}),
        recommender.search_items(limit=200),
        *(recommender.search_items(item) for item in candidates),
    ]
    return {item for answer in answers for item in ids(answer)} | set(
        shortlist.batch(recommender.workspace.root, ["u1"], k=1000).item_id
    )


def test_a_hidden_item_stays_away_until_it_is_restored(recommender, home):
    best = recommender.recommend("u1")[0].item_id
    assert recommender.hide(best, "not here yet") == 2
    recommender.record([event(f"fan{n}", item) for n in range(30) for item in (best, "not here yet")])
    recommender.update_items([{"item_id": best, "title": "Renamed"}])
    for one in (recommender, shortlist.Recommender.open(home)):
        assert not {best, "not here yet"} & every_list(one, [best, "not here yet"])
    assert recommender.restore(best) == 1
    assert best in ids(recommender.recommend("u1", 1000))


def test_an_edited_blocklist_needs_no_restart(recommender, home):
    best = recommender.recommend("u1")[0].item_id
    configure(home, rules={"blocklist": [best, 7]})
    recommender.refresh()
    assert not {best, "7"} & every_list(recommender, [best, "7"])
    configure(home, rules={"variety": 2})
    with pytest.raises(InputError, match=r"rules\.variety"):
        recommender.refresh()
    assert best not in ids(recommender.recommend("u1"))


def test_variety_settings_reach_the_list(workspace):
    def diversity(**rules):
        recommender = shortlist.Recommender.open(configure(workspace, rules=rules))
        catalogue = recommender.manager.current.catalogue
        lists = (catalogue.codes_of(ids(recommender.recommend(f"u{n}"))) for n in range(12))
        return np.mean([intra_list_diversity(items, catalogue.genres) for items in lists])

    plain = diversity(variety=0, max_genre_run=0)
    assert diversity(variety=0.95, max_genre_run=0) > plain < diversity(variety=0, max_genre_run=1)


@pytest.mark.parametrize("seed", range(20))
def test_variety_matches_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    scores, genres = np.sort(rng.random(30))[::-1].copy(), rng.integers(0, 8, 30).astype(np.uint64)
    variety, sets = (
        Variety(rng.random(), int(rng.integers(4))),
        [{b for b in range(3) if g >> b & 1} for g in genres.tolist()],
    )
    chosen = []

    def worth(place):
        run = chosen[-variety.max_run :] if 0 < variety.max_run <= len(chosen) else []
        cosines = [len(sets[place] & sets[one]) / max(len(sets[place]) * len(sets[one]), 1) ** 0.5 for one in chosen]
        extends_run = bool(run and sets[place].intersection(*(sets[one] for one in run)))
        return not extends_run, scores[place] * (1 - variety.strength * max(cosines, default=0))

    for _ in range(20):
        chosen.append(max(set(range(30)) - set(chosen), key=worth))
    catalogue = Catalogue(Attributes(), list(map(str, range(30))))
    catalogue.genres[:] = genres
    assert variety.arrange(catalogue, np.arange(30, dtype=np.int32), scores, 20).tolist() == chosen


def test_an_id_that_a_complete_item_table_lacks_is_not_offered_until_it_is_added(workspace, capsys):
    recommender = shortlist.Recommender.open(workspace)
    recommender.record([event(f"u{number}", "undefined", number) for number in range(50)])
    assert "undefined" not in every_list(recommender, [])
    shortlist.train(workspace, POPULARITY_ONLY, force=True)
    assert "The item table lacks 'undefined'" in capsys.readouterr().err
    assert recommender.refresh() and "undefined" not in every_list(recommender, [])
    recommender.update_items([{"item_id": "undefined", "title": "A real item after all"}])
    assert "undefined" in ids(recommender.recommend("stranger", 1000))


@pytest.mark.parametrize(
    ("listed", "setting", "expected"), [(200, "auto", False), (200, True, True), (240, False, False)]
)
def test_a_table_that_lacks_many_ids_is_not_complete_unless_the_settings_say_so(tmp_path, listed, setting, expected):
    shortlist.init(make_events(), make_items(listed), workspace=tmp_path)
    assert prepared_in(tmp_path, SMALL | {"items.complete": setting}).schema.items.listed_only == expected


@pytest.fixture
def catalogue():
    rows = [(["Horror", "Sci-Fi"], "true", "Y", "42"), (["horror"], "false", "N", "43"), (["Drama"], None, "N", "XL")]
    catalogue = Catalogue(
        Attributes(multi_valued={"genres": []}, categories={"stock": [], "sale": [], "size": []}), "abc"
    )
    fields = dict.fromkeys(("listed", "hidden", "title"))
    named = [fields | dict(zip(("genres", "stock", "sale", "size"), row, strict=True)) for row in rows]
    catalogue.set_profiles(np.arange(3), named)
    return catalogue


@pytest.mark.parametrize(
    ("column", "condition", "expected"),
    [
        ("genres", {"none_of": ["HORROR"]}, "c"),
        ("genres", {"all_of": ["horror", "Horror", " sci-fi"]}, "a"),
        ("genres", {"any_of": ["Western"]}, ""),
        ("stock", {"none_of": ["False"]}, "ac"),
        ("stock", {"none_of": [False]}, "ac"),
        ("stock", {"any_of": ["yes"]}, "a"),
        ("sale", {"any_of": [np.False_]}, "bc"),
        ("size", {"any_of": [42.0, 44, "XXL"]}, "a"),
    ],
)
def test_a_filter_matches_in_any_case_and_a_flag_in_any_spelling(catalogue, column, condition, expected):
    assert "".join(np.array(catalogue.ids)[passing(catalogue, {column: Condition(**condition)})]) == expected


@pytest.mark.parametrize(
    ("column", "value", "meant"),
    [
        ("genres", "horor", "'Horror'"),
        ("genres", "sci fi", "'Sci-Fi'"),
        ("genres", "Horror|Drama", "the list"),
        ("stock", "flase", "true or false"),
    ],
)
def test_a_filter_value_that_looks_like_a_slip_is_refused(catalogue, column, value, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        passing(catalogue, {column: Condition(none_of=[value])})


def test_variety_goes_by_the_column_that_init_names_and_is_refused_without_one(tmp_path):
    items = make_items().assign(department=[GENRES[number % 6] for number in range(240)]).drop(columns="genres")
    assert "department  (variety rules" in str(shortlist.init(make_events(), items, workspace=tmp_path / "named"))
    assert sorted(prepared_in(tmp_path / "named", SMALL).schema.items.genres) == GENRES

    understood = shortlist.init(make_events(), items.drop(columns="department"), workspace=tmp_path)
    assert "No column looks like a genre" in str(understood)
    with pytest.raises(InputError, match=r"`rules.variety` cannot act, .* `items.genres`"):
        shortlist.train(tmp_path, SMALL | {"rules.variety": 0.5})
    shortlist.train(tmp_path, POPULARITY_ONLY)
    recommender = shortlist.Recommender.open(tmp_path)
    configure(tmp_path, rules={"max_genre_run": 2})
    with pytest.raises(InputError, match=r"`rules.max_genre_run` cannot act"):
        recommender.refresh()


def test_an_item_is_never_pinned_on_its_own_page_and_a_batch_takes_exclusions_with_commas(trained):
    recommender = shortlist.Recommender.open(trained)
    assert ids(recommender.similar("i1", pin=["i1"])) == ids(recommender.similar("i1"))
    best = ids(recommender.recommend("u1", 2))
    assert not set(best) & set(shortlist.batch(trained, [{"user_id": "u1", "exclude": ", ".join(best)}]).item_id)
