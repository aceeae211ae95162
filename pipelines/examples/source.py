"""What a source of examples provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from shortlist.arrays import Codes, Floats, Mask
from shortlist.config import Config
from shortlist.funnel import Funnel
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.split.folds import Split
from shortlist.pipelines.split.log import Log


class Example(NamedTuple):
    """One request's training rows, a row for each item."""

    request: int  # its number within the fold
    matrix: Floats
    items: Codes
    labels: Mask
    weights: Floats


class ExampleSource(ABC):
    may_be_overruled = True  # whether a simpler order is served where the ranker does not beat it on valid
    has_reranker = False  # whether one is fitted beside the ranker, on impressions if there are any
    reads_end_of_train = False  # whether the rows' features are those of the end of train, and not of each request

    @abstractmethod
    def split(self, log: Log, config: Config) -> Split:
        """Which past requests are replayed for training, for choices and for the report."""

    @abstractmethod
    def examples(self, shard: Shard, funnel: Funnel, seed: int) -> Iterator[Example]:
        """The rows of some of those requests. They must not depend on how the requests were sharded."""
