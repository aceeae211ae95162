"""The two-tower route: a user's latest events and an item each become a vector, and their dot product is a score."""

from shortlist.recall.towers.serving import SecondTowers, Towers

__all__ = ["SecondTowers", "Towers"]
