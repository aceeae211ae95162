"""Where the ranker's training rows come from. A new source is a file with an `ExampleSource`, and a line here."""

from shortlist.config import Config
from shortlist.pipelines.examples.classic import Classic
from shortlist.pipelines.examples.next_item import NextItem
from shortlist.pipelines.examples.source import ExampleSource

SOURCES: dict[str, ExampleSource] = {  # by the setting `ranker.sampler`
    "replay": NextItem(),
    "popularity": Classic(),
}


def source_of(config: Config) -> ExampleSource:
    return SOURCES[config.ranker.sampler]
