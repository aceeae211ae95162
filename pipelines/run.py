"""What the stages of one training run share."""

import shutil
from dataclasses import dataclass

import pyarrow as pa

from shortlist import similar
from shortlist.attributes import Schema
from shortlist.config import Config
from shortlist.config.model import RecallConfig
from shortlist.model import Model
from shortlist.pipelines.compute.memory import Need
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.fit.routes import RouteFits
from shortlist.pipelines.prepare.feature_rows import FeatureRows
from shortlist.pipelines.prepare.prepare import Prepared
from shortlist.pipelines.replay.shards import Shard, shards_of
from shortlist.pipelines.split.folds import Split
from shortlist.pipelines.split.requests import Requests
from shortlist.recall.registry import route_class
from shortlist.release import Release


@dataclass(frozen=True)
class Run:
    release: Release
    config: Config  # as the user set it; what is tuned travels in a `Model`
    schema: Schema
    split: Split
    rows: FeatureRows
    fits: RouteFits
    workers: Workers

    @classmethod
    def start(cls, prepared: Prepared) -> "Run":
        """Writes the feature rows of valid and test, which `prepare` leaves out."""
        release, config, schema, split, rows = prepared
        shutil.rmtree(release.work, ignore_errors=True)  # of a run that was cut short
        rows.write("held_out")
        pa.default_memory_pool().release_unused()  # this process is done with large tables
        need = Need.of_training(len(split.timeline.log), len(split.timeline.log.item_ids))
        workers = Workers(config.compute, sum(len(fold.requests) for fold in split.folds), need)
        fits = RouteFits(release.work / "routes", split.timeline, schema, rows.item_terms, config.seed)
        return cls(release, config, schema, split, rows, fits, workers)

    def model(self, config: Config, period: int) -> Model:
        """Without a ranker yet: the routes of `config`, fitted on the periods up to this one."""
        return Model(config, self.schema, self.fits.assemble(config.recall, period))

    def with_similar_routes(self, recall: RecallConfig) -> RecallConfig:
        """`similar` needs some routes that recall may have dropped."""
        fitted = self.fits.sequences(self.split.timeline.train)
        needed = [
            name
            for name in similar.ROUTES
            if name in self.config.recall.routes and route_class(name).applies_to(fitted)
        ]
        return recall.model_copy(update={"routes": tuple(dict.fromkeys([*recall.routes, *needed]))})

    def shards(self, config: Config, requests: Requests) -> list[Shard]:
        return shards_of(self.release, config, self.split.timeline.log, requests, self.workers.count)
