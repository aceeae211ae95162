"""A release: one folder that binds a ranker to the recall and the features that it was trained on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from shortlist.attributes import Schema
from shortlist.clock import Clock
from shortlist.config import Config
from shortlist.errors import OutdatedError, ReleaseError
from shortlist.files import checksum, flush, replacing
from shortlist.metrics import Interval, bootstrap
from shortlist.plugins import read_copies, source_of
from shortlist.report import Report

FORMAT = 2
UNSEALED = ("features", "log", "work", "manifest.json")  # erasures and fresh events change the first two

Document = TypeVar("Document", bound=BaseModel)


class Basis(BaseModel):
    """What a release was prepared from."""

    digest: str  # of the input files, the journal position and the settings
    settings: str = ""  # a digest of those that shape a release, before any was adapted
    journal_position: int
    journal_epoch: str = ""
    events: int
    last_stamp: int  # no feature row in Parquet is later
    clock: Clock
    resolution: int = 1  # of the exported times, in microseconds
    counts_every_event: bool = True  # as format 1 did: impressions, one user's repeats, and copies of exported events


class Backtest(BaseModel):
    """NDCG@10 beside the release that was served, on events later than either was fitted on."""

    against: str | None = None
    requests: int = 0
    served_ndcg: float = 0
    difference: Interval | None = None


class Manifest(BaseModel):
    format: int
    created: datetime
    fingerprint: str
    checksums: dict[str, str]
    seconds: dict[str, float]


@dataclass(frozen=True)
class Release:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def features(self) -> Path:
        return self.folder / "features"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def routes(self) -> Path:
        return self.folder / "routes"

    @property
    def trees(self) -> Path:
        return self.folder / "trees"

    @property
    def reranker(self) -> Path:
        return self.folder / "reranker"

    @property
    def encoder(self) -> Path:
        """A copy of the sentence encoder, if the settings name one."""
        return self.folder / "encoder"

    @property
    def carts(self) -> "Release":
        """The model for carts has a folder of its own, laid out like the release."""
        return Release(self.folder / "carts")

    @property
    def plugins(self) -> Path:
        """Copies of the workspace's modules that hold routes and features."""
        return self.folder / "plugins"

    @property
    def custom_views_file(self) -> Path:
        """The declarations of the user's custom views, as a Feast registry."""
        return self.folder / "custom_views.pb"

    @property
    def model_file(self) -> Path:
        return self.folder / "ranker.txt"

    @property
    def reranker_file(self) -> Path:
        return self.folder / "reranker.txt"

    @property
    def index_file(self) -> Path:
        return self.folder / "item_index.parquet"

    @property
    def report_page(self) -> Path:
        return self.folder / "report.html"

    @property
    def gains_file(self) -> Path:
        """The NDCG@10 of each test request, for paired comparisons."""
        return self.folder / "test_gains.npy"

    @property
    def test_requests_file(self) -> Path:
        """It names users, so it lies with the log, where erasures reach it. The same goes for the next."""
        return self.log / "test_requests.parquet"

    @property
    def latest_users_file(self) -> Path:
        return self.log / "latest_users.parquet"

    @property
    def drift_baseline_file(self) -> Path:
        return self.features / "drift_baseline.json"

    @property
    def report(self) -> Report:
        return self.read(Report).with_page(self.report_page)

    @property
    def manifest_file(self) -> Path:
        return self._file_of(Manifest)

    @property
    def is_sealed(self) -> bool:
        return self.manifest_file.exists()

    @property
    def config(self) -> Config:
        read_copies(self.plugins)  # the config may name them
        return self.read(Config)

    @property
    def schema(self) -> Schema:
        return self.read(Schema)

    @property
    def basis(self) -> Basis:
        return self.read(Basis)

    def read(self, kind: type[Document]) -> Document:
        path = self._file_of(kind)
        try:
            return kind.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError) as error:
            raise self.damaged(f"{path.name} is {'missing' if isinstance(error, OSError) else 'unreadable'}") from None

    def write(self, document: BaseModel) -> None:
        with replacing(self._file_of(type(document))) as draft:
            draft.write_text(document.model_dump_json(indent=2, by_alias=True) + "\n", "utf-8")

    def gain_over(self, other: "Release") -> Interval | None:
        """The paired difference in NDCG@10, if both were tested on the same requests."""
        if self.report.test_set != other.report.test_set:
            return None
        return bootstrap(np.load(self.gains_file) - np.load(other.gains_file))

    def seal(self, definitions: Mapping[str, Any], seconds: Mapping[str, float]) -> None:
        """The manifest comes last, so a folder without one is unfinished, whatever else it holds."""
        for path in sorted(self.folder.rglob("*"), reverse=True):
            if path.suffix not in (".db", ".db-wal", ".db-shm"):  # closing one of SQLite's files drops its locks
                flush(path)
        parts = [path for path in self.folder.iterdir() if path.name not in UNSEALED]
        files = sorted(file for part in parts for file in (part, *part.rglob("*")) if file.is_file())
        files = [file for file in files if file.parent.name != "__pycache__"]  # Numba's, beside a copied module
        manifest = Manifest(
            format=FORMAT,
            created=datetime.now(UTC),
            fingerprint=self.fingerprint(definitions),
            checksums={file.relative_to(self.folder).as_posix(): checksum(file) for file in files},
            seconds=dict(seconds),
        )
        self.write(manifest)

    def fingerprint(self, definitions: Mapping[str, Any]) -> str:
        """Of all that shapes the ranker's input: change any of it, and the ranker would be scoring something else."""
        config = self.config
        # Only what the files hold: a field that a later version adds leaves the fingerprint as it was.
        parts = {
            "recall": config.recall.model_dump(exclude_unset=True),
            "features": config.ranker.features,
            "meaning": [config.events.repeats, config.split.kind, config.split.ties],
            "schema": self.schema.model_dump(exclude_unset=True),
            "definitions": definitions,
            "plugins": [source_of(name) for name in (*config.recall.routes, *config.ranker.features)],
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def check_fingerprint(self, definitions: Mapping[str, Any]) -> None:
        manifest = self.read(Manifest)
        if manifest.format > FORMAT:
            raise ReleaseError(f"Release {self.id} has format {manifest.format}, from a newer Shortlist. Upgrade it.")
        if manifest.fingerprint == self.fingerprint(definitions):
            return
        if any(
            checksum(file) != manifest.checksums[file.name] for file in (self._file_of(Config), self._file_of(Schema))
        ):
            raise ReleaseError(
                f"Release {self.id} does not match its fingerprint: its ranker was trained with other recall settings "
                "or attributes than its files now name. Retrain with `shortlist train`."
            )
        raise self.outdated("it does not match its fingerprint, since the code behind its features has changed")

    def check_files(self) -> None:
        for name, expected in self.read(Manifest).checksums.items():
            if not (self.folder / name).is_file():
                raise self.damaged(f"{name} is missing")
            if checksum(self.folder / name) != expected:
                raise self.damaged(f"{name} does not match its checksum")

    def damaged(self, fault: str) -> ReleaseError:
        return ReleaseError(
            f"Release {self.id} is damaged: {fault}. Restore {self.folder} from a backup, go back with "
            "`shortlist rollback`, or retrain with `shortlist train`."
        )

    def outdated(self, fault: str) -> OutdatedError:
        return OutdatedError(
            f"Release {self.id} is outdated: {fault}. Run `shortlist upgrade`, which rebuilds it from its own log and "
            "settings."
        )

    def _file_of(self, kind: type[BaseModel]) -> Path:
        return self.folder / ("trial.json" if kind is Backtest else f"{kind.__name__.lower()}.json")
