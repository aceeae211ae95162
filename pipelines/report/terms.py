"""What the report calls things, and what each name means, for the page and the terminal alike."""

from typing import NamedTuple

from shortlist.report import ListName, Orderer, RequestKind


class Term(NamedTuple):
    name: str
    meaning: str


# A kind's name also stands in warnings, far from its meaning, so it has to make sense alone.
KINDS: dict[RequestKind, Term] = {
    "next_click": Term("A user's next choice", "The headline's requests. Each list is made just before the choice."),
    "return_visit": Term(
        "A list made ahead of time",
        "A known user gets one list as the test period begins, and it is judged on all their choices in that period.",
    ),
    "new_user": Term("A new user's first choice", "The list is made before the user has chosen anything."),
    "new_item": Term(
        "A new item's first request",
        "The list is made just before anyone first chooses the item, and only that item counts as a hit.",
    ),
    "new_to_you": Term(
        "A list made ahead of time, without repeats",
        "Items that the user has had before are neither listed nor counted.",
    ),
    "cart": Term(
        "A known user's cart", "Some of the items that a user chose together are given, and the rest are to be found."
    ),
    "anonymous_cart": Term("A stranger's cart", "Part of a cart is given, but none of the user's history."),
}
LISTS: dict[ListName, Term] = {
    "popularity": Term("Popularity", "The most popular items that the user may be shown."),
    "most_bought": Term("Most bought", "The items that the user has chosen most often, and then popular ones."),
    "recall": Term("Recall alone", "The first stage's candidates, in the order of the routes' combined votes."),
    "ranker": Term("Ranked", "The same candidates, in the ranker's order."),
    "served": Term("Served", "What users get from Shortlist, after any rules that add variety."),
}
BASELINES = {"popularity": "popular items", "most_bought": "each user's most bought items", "recall": "recall alone"}
ORDERERS: dict[Orderer, str] = {
    "order_shown": "The order shown",
    "item_rate": "Each item's click rate",
    "popularity": "Popularity",
    "score": "Shortlist",
}
NDCG = Term(
    "NDCG@10",
    "How high the chosen items stand in the top 10. One item scores 1 in first place, 0.29 in tenth and 0 if it is "
    "missing. Several items are scored together, as a share of their best possible score.",
)
HIT_RATE = Term("Hit rate@10", "The share of requests whose top 10 held at least one chosen item, in any place.")
RECALL = Term("Recall@10", "The share of a request's chosen items that its top 10 held, on average.")
