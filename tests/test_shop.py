"""A shop's lists: carts, substitutes, new items, and a merchandiser's controls. One release serves them all."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import shortlist
from shortlist.errors import InputError
from shortlist.serving.http.app import create_app
from shortlist.text import words_in
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import SMALL, START
from tests.serving.support import configure, copy, ids

# A product comes in ten colours. Product 2n goes with product 2n + 1, and milk goes into most baskets.
PRODUCTS = [
    f"{a}{b} {b}{a}" for a in ("ka", "lo", "mi", "nu", "pe") for b in ("bar", "cor", "dil", "fen", "gum", "hat")
]
COLOURS = ["red", "blue", "green", "pink", "grey", "gold", "teal", "plum", "rust", "sand"]
ITEMS = pd.DataFrame(
    [
        {
            "item_id": f"{n}-{colour}",
            "title": f"{colour} {product}",
            "brand": f"brand {n % 7}",
            "margin": (n * 7 + at) % 30,
        }
        for n, product in enumerate(PRODUCTS)
        for at, colour in enumerate(COLOURS)
    ]
    + [{"item_id": "milk", "title": "milk", "brand": "dairy", "margin": 0}]
)
BRANDS = dict(zip(ITEMS.item_id, ITEMS.brand, strict=True))
PLACEMENTS = {"email": {"k": 6, "seen": "exclude", "max_per": {"brand": 1}, "filters": {"margin": {"at_least": 5}}}}


def orders():
    """Each line has a second of its own, so only the order number tells the baskets. Nobody has bought sand yet."""
    rng, rows = np.random.default_rng(0), []
    for order in range(1500):
        user = rng.integers(120)
        pairs = {(user + rng.integers(2)) % 15 if rng.random() < 0.6 else rng.integers(15)}
        items = [f"{2 * pair + half}-{COLOURS[rng.integers(9)]}" for pair in pairs for half in (0, 1)]
        for at, item in enumerate(items + ["milk"] * (rng.random() < 0.7)):
            rows.append((f"u{user}", item, START + pd.Timedelta(hours=order, seconds=at), order))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "order_id"])


def products(answer):
    return [int(item.partition("-")[0]) for item in ids(answer) if item != "milk"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    assert shortlist.init(orders(), ITEMS, workspace=folder).config.events.basket == "order_id"
    shortlist.train(folder, SMALL | {"replay.carts": 900, "recall.candidates": 100})
    return configure(folder, placements=PLACEMENTS)


@pytest.fixture(scope="module")
def recommender(shop):
    return shortlist.Recommender.open(shop)


@pytest.fixture
def changing(shop, tmp_path):
    return shortlist.Recommender.open(copy(shop, tmp_path / "shop"))


@pytest.mark.parametrize("user", [None, "u3"])
def test_a_cart_gets_what_goes_with_it_and_none_of_itself(recommender, user):
    found = []
    for product in range(0, 30, 2):
        answer = recommender.recommend(user, 5, cart=[f"{product}-red", "unheard of"])
        assert answer.source == "cart" and f"{product}-red" not in ids(answer)
        found += [other == product + 1 for other in products(answer)]
    assert np.mean(found) > 0.8


def test_the_report_measures_every_list_and_verify_holds(shop):
    report = Workspace(shop).served().report
    assert {"next_click", "return_visit", "new_to_you", "cart", "anonymous_cart"} <= report.test.keys()
    assert report.test["cart"].served_over["popularity"].finding == "better" and report.similar
    assert "A stranger&#39;s cart" in Workspace(shop).served().report_page.read_text()
    assert all(check.passed for check in shortlist.verify(shop, sample=30))


def test_without_baskets_a_cart_counts_as_the_latest_items(trained):
    answer = shortlist.Recommender.open(trained).recommend(cart=["i8", "i14"])
    assert sum(int(item[1:]) % 6 == 2 for item in ids(answer)) >= 7 and not {"i8", "i14"} & set(ids(answer))


@pytest.mark.parametrize("item", ["4-red", "4-sand"])
def test_similar_gives_substitutes_and_not_complements_also_without_events(recommender, item):
    answer = recommender.similar(item, 6)
    assert products(answer) == [4] * 6 and item not in ids(answer)
    assert ids(recommender.similar(item, 3)) + ids(recommender.similar(item, 3, offset=3, explain=True)) == ids(answer)


def test_a_copy_with_only_a_title_reaches_those_who_bought_the_original(changing):
    buyers = orders().query("item_id == '6-blue'").user_id.unique()
    changing.update_items([{"item_id": "copy", "title": "Blue " + PRODUCTS[6].upper()}])
    assert np.mean(["copy" in ids(changing.recommend(user, 50)) for user in buyers]) > 0.8
    others = [f"u{n}" for n in range(120) if 6 not in products(changing.recommend(f"u{n}", 300, seen="only"))]
    assert np.mean(["copy" in ids(changing.recommend(user, 50)) for user in others]) < 0.3


def test_slots_for_new_items_go_to_those_that_suit_the_user(recommender):
    suits = []
    for user in range(15):
        answer = recommender.recommend(f"u{user}", new_items=2, explain=True)
        new = [entry for entry in answer if "new item" in entry.explanation.rules]
        assert len(new) == 2 and len(set(ids(answer))) == 10
        suits += [product in products(recommender.recommend(f"u{user}", 300, seen="only")) for product in products(new)]
    assert np.mean(suits) > 0.8


def test_seen_parts_the_catalogue_in_two(recommender):
    had = set(orders().query("user_id == 'u1'").item_id)
    assert set(ids(recommender.recommend("u1", 400, seen="only"))) == had
    assert set(ids(recommender.recommend("u1", 400, seen="exclude"))) == set(BRANDS) - had


def test_near_copies_do_not_fill_a_list(changing):
    def most_of_one_product(limit):
        configure(changing.workspace.root, rules={"near_copies": limit})
        changing.refresh()
        return max(Counter(products(changing.recommend(cart=["2-red"]))).values())

    assert most_of_one_product(3) == 3 and most_of_one_product(0) > 5


def test_a_boost_moves_items_and_leaves_their_scores(recommender):
    plain = {entry.item_id: entry.score for entry in recommender.recommend("u2", 100)}
    boost = {"by": 1000, "filters": {"brand": {"any_of": ["brand 3"]}}}
    boosted = recommender.recommend("u2", 5, boost=boost, explain=True)
    assert {BRANDS[item] for item in ids(boosted)} == {"brand 3"} and boosted[0].explanation.rules == [
        "boosted by 1e+03"
    ]
    assert [entry.score for entry in boosted] == [plain[item] for item in ids(boosted)]
    margins = ITEMS.set_index("item_id").margin
    by_margin = [ids(recommender.recommend("u2", boost={"by": by, "number": "margin"})) for by in (0.02, 1, 50)]
    assert margins[by_margin[0]].sum() < margins[by_margin[1]].sum() < margins[by_margin[2]].sum()


@pytest.mark.parametrize("seed", range(25))
def test_under_any_controls_lists_are_full_pages_join_up_and_scores_are_the_models(recommender, seed):
    rng = np.random.default_rng(seed)
    pins = dict(zip(rng.choice(ITEMS.item_id, 2, replace=False).tolist(), [2, 13], strict=True))
    choices = {
        "max_per": {"brand": int(rng.integers(1, 4))},
        "pin": pins,
        "new_items": 2,
        "boost": {"by": 5, "number": "margin"},
        "cart": ["9-red"],
    }
    controls, user = {name: value for name, value in choices.items() if rng.random() < 0.6}, f"u{seed}"
    whole = recommender.recommend(user, 30, **controls)
    assert [entry for at in (0, 10, 20) for entry in recommender.recommend(user, 10, offset=at, **controls)] == whole
    assert len(set(ids(whole))) == 30
    for item, position in controls.get("pin", {}).items():
        assert ids(whole)[position - 1] == item or item in controls.get("cart", ())
    if "max_per" in controls and "pin" not in controls:  # the cap holds for as long as any brand has room
        most = controls["max_per"]["brand"]
        assert max(Counter(map(BRANDS.get, ids(whole)[: 7 * most])).values()) <= most
    scores = {entry.item_id: entry.score for entry in recommender.score(user, ids(whole), cart=controls.get("cart"))}
    assert [entry.score for entry in whole] == pytest.approx([scores[item] for item in ids(whole)])


def test_a_pinned_item_stays_out_while_it_is_hidden_or_excluded(changing):
    changing.hide("5-red")
    answer = changing.recommend("u1", pin=["5-red", "5-blue", "5-gold"], exclude=["5-gold"], explain=True)
    assert answer[1].explanation.rules == ["pinned"] and ids(answer)[1] == "5-blue" and len(answer) == 10
    assert not {"5-red", "5-gold"} & set(ids(answer))


def test_a_placement_needs_no_training_is_logged_and_is_the_same_everywhere(changing):
    folder = configure(changing.workspace.root, serving={"log_lists": True}, placements={"tiny": {"k": 2}})
    changing.refresh()
    assert (
        len(changing.recommend("u1", placement="tiny")) == 2 and len(changing.recommend("u1", 4, placement="tiny")) == 4
    )
    answer = changing.recommend("u1", placement="email", explain=True)
    assert ids(answer) == ids(changing.recommend("u1", **PLACEMENTS["email"]))
    assert {"seen", "max_per"} <= {removal.rule for removal in answer.trace.removed}
    with TestClient(create_app(folder), "http://localhost") as client:
        reply = client.post("/recommend", json={"user_id": "u1", "placement": "email"}).json()
    printed = json.loads(run_shortlist(folder, "recommend", "u1", "--placement", "email", "--json"))
    in_batch = shortlist.batch(folder, ["u1"], placement="email").item_id.tolist()
    assert (
        [one["item_id"] for one in reply["items"]]
        == [one["item_id"] for one in printed["items"]]
        == in_batch
        == ids(answer)
    )
    with closing(sqlite3.connect(folder / "data/served.db")) as database:
        assert database.execute("SELECT placement FROM served LIMIT 3").fetchall() == [("tiny",), ("tiny",), ("email",)]


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"placement": "emial"}, "no placement 'emial'. Did you mean `email`"),
        ({"max_per": {"brnad": 1}}, "no such attribute. Did you mean `brand`"),
        ({"max_per": {"brand": 0}}, "max_per.brand"),
        ({"boost": {"by": 2}}, "give `filters`, `number` or both"),
        ({"boost": {"by": 2, "number": "brand"}}, "'brand' is not a number"),
        ({"pin": ["nothing"]}, "there is no item 'nothing'"),
        ({"pin": {"milk": 1, "1-red": 1}}, "two items one position"),
        ({"pin": list(range(21))}, "at most 20"),
        ({"cart": list(range(101))}, "at most 100"),
        ({"seen": "never"}, "'exclude', 'only' or 'allow'"),
    ],
)
def test_a_control_that_cannot_act_is_refused(recommender, fields, message):
    with pytest.raises(InputError, match=message):
        recommender.recommend("u1", **fields)


def test_a_mistake_in_a_placement_names_it_and_leaves_the_old_ones(changing):
    configure(changing.workspace.root, placements={"cart": {"max_pre": 1}})
    with pytest.raises(InputError, match=r"\[placements.cart\]: `max_pre`"):
        changing.refresh()
    assert len(changing.recommend("u1", placement="email")) == 6


def test_batch_takes_each_users_exclusions_and_writes_sources_and_titles(shop, recommender, tmp_path):
    best = ids(recommender.recommend("u1", 3))
    (tmp_path / "users.csv").write_text(
        f"User ID;Exclude;cart\nu1;{best[0]}|{best[1]};\nu1;{best[2]};\nnobody;;2-red\n"
    )
    flags = "--source", "--titles", "--filters", '{"margin": {"at_most": 25}}', "--set", "max_per.brand=2"
    run_shortlist(shop, "batch", "--users", tmp_path / "users.csv", "-o", tmp_path / "lists.csv", *flags)
    lists, rules = (
        pd.read_csv(tmp_path / "lists.csv"),
        {"filters": {"margin": {"at_most": 25}}, "max_per": {"brand": 2}},
    )
    expected = recommender.recommend("u1", exclude=best, **rules) + recommender.recommend(
        "nobody", cart=["2-red"], **rules
    )
    assert lists.item_id.tolist() == ids(expected) and lists.title.tolist() == [entry.title for entry in expected]
    assert lists.source.tolist() == ["history"] * 10 + ["cart"] * 10


def test_batch_gives_item_to_item_lists(shop, recommender):
    lists = shortlist.batch(shop, similar=True, k=3)
    assert len(lists) == 3 * len(ITEMS)
    assert lists[lists.similar_to == "4-red"].item_id.tolist() == ids(recommender.similar("4-red", 3))


@pytest.mark.parametrize(
    "text, words",
    [
        ("Crème BRÛLÉE, 2 x 50ml!", ["crème", "brûlée", "50ml"]),
        ("Чай зелёный — листовой", ["чай", "зелёный", "листовой"]),
        ("हिंदी किताब", ["हिंदी", "किताब"]),
        ("緑茶ペットUSB", ["緑茶", "茶ペ", "ペッ", "ット", "usb"]),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_in([text, None]) == words
