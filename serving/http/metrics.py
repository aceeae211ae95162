"""Prometheus metrics. Counts are summed over all workers; the state is as the worker that is scraped sees it."""

import os
import time
from collections.abc import Iterator
from dataclasses import fields
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from shortlist.errors import ShortlistError
from shortlist.feature_repo.journal import Receipt
from shortlist.funnel import Laps
from shortlist.serving.answers import Source
from shortlist.serving.http.logs import log
from shortlist.serving.manager import ReleaseManager
from shortlist.serving.status import Traffic, measure_traffic, status_of

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
BUSY_SHARE, MOST_STALE_SECONDS = 0.005, 600  # of a worker's time goes into measuring the traffic
OF_STATUS = {
    "release_age_seconds": "Since the served release was made.",
    "newest_event_age_seconds": "Since the newest event, recorded or exported.",
    "click_rate": "Clicks for each item shown in the last day.",
    "coverage": "Share of the items on offer that those lists held.",
    "unseen_item_share": "Share of the new positives on items that the models have never seen.",
    "drifted_gain": "Share of the ranker's gain in features that have drifted.",
    "retrain_due": "Whether `shortlist status` finds that it is time to retrain.",
    "events_stopped": "Whether it finds that events have stopped.",
}


class Metrics(Collector):
    def __init__(self, manager: ReleaseManager) -> None:
        self._manager = manager
        self._traffic, self._measured = Traffic(), ("", 0.0)  # of this release, and good until this time
        self._registry = local = CollectorRegistry()
        requests = Counter("shortlist_requests", "Requests answered.", ["route", "status"], registry=local)
        seconds = Histogram("shortlist_request_seconds", "Time to answer.", ["route"], buckets=SECONDS, registry=local)
        stages = Histogram("shortlist_stage_seconds", "Time in each stage.", ["stage"], buckets=SECONDS, registry=local)
        lists = Counter("shortlist_lists", "Lists by source; profile and popular are cold.", ["source"], registry=local)
        events = Counter("shortlist_events", "Events received.", ["outcome"], registry=local)
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._lists, self._events = cache(lists.labels), cache(events.labels)
        self._stages = {stage.name: stages.labels(stage.name) for stage in fields(Laps)}

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def count_list(self, source: Source, laps: Laps) -> None:
        self._lists(source).inc()
        for stage, histogram in self._stages.items():
            if seconds := getattr(laps, stage):
                histogram.observe(seconds)

    def count_events(self, receipt: Receipt) -> None:
        self._events("recorded").inc(receipt.recorded)
        self._events("duplicate").inc(receipt.duplicates)

    def collect(self) -> Iterator[Metric]:
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        counts = list((MultiProcessCollector(None) if shared else self._registry).collect())  # type: ignore[no-untyped-call]
        yield from counts
        samples = (sample for metric in counts for sample in metric.samples if sample.name == "shortlist_lists_total")
        lists = {sample.labels["source"]: sample.value for sample in samples}
        cold = lists.get("profile", 0) + lists.get("popular", 0)
        rate = cold / max(cold + lists.get("history", 0), 1)
        yield GaugeMetricFamily("shortlist_cold_user_rate", "Share of lists for users with no positive event.", rate)
        loaded = self._manager.current
        yield InfoMetricFamily("shortlist_release", "The served release.", {"id": loaded.release.id})
        yield GaugeMetricFamily(
            "shortlist_store_up", "Whether the online store answers.", loaded.health.state != "down"
        )
        yield GaugeMetricFamily(
            "shortlist_journal_lag", "Journal entries that the online store lacks.", loaded.reader.lag
        )
        yield from self._of_status()

    def _of_status(self) -> Iterator[Metric]:
        try:
            status = status_of(self._manager, self._recent_traffic())
        except ShortlistError as error:  # the counts are worth a scrape all the same
            log.warning("/metrics lacks the status. %s", error)
            return
        values = dict(status) | {
            "retrain_due": bool(status.reasons_to_retrain),
            "events_stopped": bool(status.events_have_stopped),
        }
        for name, meaning in OF_STATUS.items():
            if values[name] is not None:
                yield GaugeMetricFamily(f"shortlist_{name}", meaning, values[name])
        drift = GaugeMetricFamily("shortlist_feature_drift", "Of each that has drifted: its PSI.", labels=["feature"])
        for feature, index in (status.drifted_features or {}).items():
            drift.add_metric([feature], index)
        yield drift

    def _recent_traffic(self) -> Traffic:
        start, release = time.monotonic(), self._manager.current.release.id
        if release != self._measured[0] or start > self._measured[1]:
            self._traffic = measure_traffic(self._manager)
            self._measured = release, start + min((time.monotonic() - start) / BUSY_SHARE, MOST_STALE_SECONDS)
        return self._traffic

    def exposition(self) -> bytes:
        return generate_latest(self)
