"""The two-tower route: a user's latest events and an item each become a vector, and their dot product is a score.

Two-tower retrieval with the logQ correction follows Yi and others, "Sampling-Bias-Corrected Neural Modeling", 2019.
The user tower has no published source: it is a variant of attention pooling over the history.
"""

from shortlist.recall.towers.serving import SecondTowers, Towers

__all__ = ["SecondTowers", "Towers"]
