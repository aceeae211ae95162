"""Lists, rules and filters. Nothing here writes, so each store has one recommender for all."""

import json

import numpy as np
import pytest

import shortlist
from shortlist.errors import InputError, UnknownItemError
from tests.logs import GENRES, make_events, make_items
from tests.serving.support import configure, copy, ids

ITEMS = make_items().set_index("item_id")
ITEMS["genres"] = ITEMS.genres.str.split("|")
SEEN = make_events().groupby("user_id").item_id.agg(set)


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def recommender(request, trained, tmp_path_factory):
    store = {"redis_url": request.getfixturevalue("redis_server").url} if request.param == "redis" else {}
    folder = copy(trained, tmp_path_factory.mktemp("answers") / "workspace")
    return shortlist.Recommender.open(configure(folder, store=store))


def share_of(genre, answer):
    return np.mean([genre in ITEMS.genres[item] for item in ids(answer)])


def test_a_list_fits_its_user_and_holds_nothing_seen(recommender):
    answers = {number: recommender.recommend(f"u{number}") for number in range(24)}
    assert np.mean([share_of(GENRES[number % 6], answer) for number, answer in answers.items()]) > 0.5
    for number, answer in answers.items():
        assert (answer.source, len(set(ids(answer)))) == ("history", 10)
        assert not SEEN[f"u{number}"] & set(ids(answer))


def test_a_long_list_is_everything_unseen_once_with_the_models_scores(recommender):
    answer = recommender.recommend("u1", 1000)
    assert sorted(ids(answer)) == sorted(set(ITEMS.index) - SEEN["u1"])
    scores = {entry.item_id: entry.score for entry in recommender.score("u1", ids(answer))}
    assert {entry.item_id: entry.score for entry in answer} == pytest.approx(scores)


@pytest.mark.parametrize("offset", [7, 195, 205, 400])
def test_pages_join_up(recommender, offset):
    assert recommender.recommend("u1", 10, offset=offset) == recommender.recommend("u1", 1000)[offset : offset + 10]


def test_a_visitor_is_known_by_their_history(recommender):
    answer = recommender.recommend(history=["i2", "no such item", "i8", "i14"])
    assert answer.source == "history"
    assert "i20" in ids(answer) and not {"i2", "i8", "i14"} & set(ids(answer))


def test_a_stranger_gets_popular_items(recommender):
    answer = recommender.recommend("stranger")
    assert (answer.source, len(answer)) == ("popular", 10)


def test_random_filters_give_exactly_the_items_that_pass(recommender):
    rng = np.random.default_rng(0)
    for _ in range(30):
        any_of, all_of, none_of = (
            rng.choice(GENRES, rng.integers(low, high)).tolist() for low, high in [(1, 4), (0, 3), (0, 2)]
        )
        year, exclude = int(rng.integers(1975, 2015)), rng.choice(ITEMS.index, 20).tolist()
        filters = {
            "genres": {"any_of": any_of, "all_of": all_of, "none_of": none_of},
            "studio": {"none_of": ["studio-1"]},
            "year": {"at_least": year},
        }
        passing = {
            item
            for item, row in ITEMS.iterrows()
            if set(any_of) & (genres := set(row.genres)) and set(all_of) <= genres and not set(none_of) & genres
            if row.studio != "studio-1" and row.year >= year
        }
        passing -= SEEN["u1"] | set(exclude)
        assert set(ids(recommender.recommend("u1", 300, filters=filters, exclude=exclude))) == passing
        assert len(recommender.recommend("u1", 10, filters=filters, exclude=exclude)) == min(10, len(passing))


def test_score_ranks_seen_and_unknown_items_whatever_else_is_asked(recommender):
    best, seen = recommender.recommend("u1")[0].item_id, min(SEEN["u1"])
    answer = recommender.score("u1", ["unknown", seen, best, best, "also unknown"])
    assert sorted(ids(answer)) == sorted(["unknown", seen, best, "also unknown"])
    assert ids(answer).index(best) < ids(answer).index("unknown")
    assert recommender.score("u1", [best])[0] in answer
    assert recommender.score("u1", []) == []


def test_similar_items_share_the_genre(recommender):
    answer = recommender.similar("i8", exclude=["i14"])
    assert share_of("drama", answer) > 0.7 and not {"i8", "i14"} & set(ids(answer))
    assert share_of("horror", recommender.similar("i8", filters={"genres": {"any_of": ["horror"]}})) == 1
    with pytest.raises(UnknownItemError, match="no item 'nope'"):
        recommender.similar("nope")


def test_an_explanation_changes_nothing_and_names_the_users_own_items(recommender):
    best = recommender.recommend("u1")[0].item_id
    answer = recommender.recommend("u1", exclude=[best], explain=True)
    assert ids(answer) == ids(recommender.recommend("u1", exclude=[best]))
    top = answer[0].explanation
    assert top.routes and top.contributions and top.because_of and set(top.because_of) <= SEEN["u1"]
    assert (best, "excluded") in [(removal.item_id, removal.rule) for removal in answer.trace.removed]
    assert json.loads(json.dumps(answer.as_dict(), allow_nan=False))["trace"]["candidates"] > 10
    assert all(entry.explanation for entry in recommender.recommend("u1", offset=195, explain=True))
    assert all(entry.explanation for entry in recommender.score("u1", [best, "unknown"], explain=True))


def test_a_request_time_moves_no_clock(recommender):
    before = recommender.recommend("u1")
    for timestamp in ("2090-01-01", "1999-01-01T10:00:00Z", 1_712_000_000):
        assert not SEEN["u1"] & set(ids(recommender.recommend("u1", timestamp=timestamp)))
    assert recommender.recommend("u1") == before


def test_search_finds_by_words_and_puts_an_exact_id_first(recommender):
    assert {found.item_id for found in recommender.search_items("23 ITEM")} == {i for i in ITEMS.index if "23" in i}
    (found,) = recommender.search_items("i10", limit=1)
    assert (found.title, found.attributes) == ("Title of item 10", ITEMS.loc["i10"].drop("title").to_dict())
    counts = make_events().item_id.value_counts()
    assert counts[[found.item_id for found in recommender.search_items()]].mean() > 1.2 * counts.mean()
    assert recommender.search_items("%") == []


def test_search_overlooks_accents_and_the_marks_within_words(workspace):
    recommender = shortlist.Recommender.open(workspace)
    titles = {"miserables": "Misérables, Les", "schindlers list": "Schindler's List", "spiderman": "Spider-Man"}
    recommender.update_items([{"item_id": f"film{at}", "title": title} for at, title in enumerate(titles.values())])
    for typed, title in [*titles.items(), *((title, title) for title in titles.values())]:
        assert [found.title for found in recommender.search_items(typed)] == [title]


def test_sampled_users_are_real(recommender):
    users = recommender.sample_users(5)
    assert [user.events for user in users] == [len(SEEN[user.user_id]) for user in users] and len(users) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "`k`: .* greater than or equal to 1"),
        ({"k": 2.5}, "`k`: .* integer"),
        ({"k": 101, "explain": True}, "at most 100"),
        ({"history": ["i1"]}, "not both"),
        ({"exclude": "i1"}, "must be a list"),
        ({"timestamp": 10**40}, "`timestamp` must be"),
        ({"timestamp": "soon"}, "`timestamp` must be"),
        ({"filters": {"genre": {"any_of": ["drama"]}}}, "Did you mean `genres`"),
        ({"filters": {"genres": ["drama"]}}, "Write each as"),
        ({"filters": {"genres": {"at_least": 1}}}, "not a number"),
        ({"filters": {"year": {"any_of": [1]}}}, "is a number"),
    ],
)
def test_a_wrong_request_is_told_why(recommender, arguments, message):
    with pytest.raises(InputError, match=message):
        recommender.recommend("u1", **arguments)
