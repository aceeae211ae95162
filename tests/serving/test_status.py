"""`status`, its metrics, and the example alerts on them."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
import yaml
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import shortlist
from shortlist.cli.main import app
from shortlist.serving.http.app import create_app
from tests.commands import CHECKOUT, run_shortlist
from tests.logs import make_items
from tests.serving.support import configure, ids

ALERTS = CHECKOUT / "examples" / "prometheus" / "alerts.yml"


def test_it_fails_while_events_have_stopped_and_once_the_release_is_old(workspace):
    with contextlib.chdir(workspace):
        result = CliRunner().invoke(app, ["status"])
    assert result.exit_code == 1 and re.search(
        r"Events have stopped: the newest is \d+ (years|days) old", result.stdout
    )
    shortlist.Recommender.open(workspace).record([{"user_id": "u1", "item_id": "i1"}])
    found = json.loads(run_shortlist(workspace, "status", "--json"))
    assert (found["problems"], found["drifted_features"], found["click_rate"]) == ([], {}, None)
    assert 0 <= found["newest_event_age_seconds"] < found["release_age_seconds"] and 0.5 < found["coverage"] <= 1
    (problem,) = shortlist.status(configure(workspace, status={"max_age_days": 1e-6})).problems
    assert problem.startswith("It is time to retrain: the release is")


def test_click_rate_coverage_and_unseen_items_are_those_of_the_traffic(workspace):
    recommender = shortlist.Recommender.open(configure(workspace, serving={"log_lists": True}))
    answers = [recommender.recommend(f"u{number}", 5) for number in range(4)]
    recommender.record(
        [
            {"user_id": "u0", "item_id": answers[0][0].item_id, "request_id": answers[0].request_id},
            {"user_id": "u1", "item_id": answers[1][3].item_id},
            *({"user_id": "u7", "item_id": item, "event_type": "impression"} for item in ids(answers[0])),
            *({"user_id": f"u{100 + number}", "item_id": f"new-{number}"} for number in range(98)),
        ]
    )
    found = shortlist.status(workspace)
    assert (found.lists, found.click_rate, found.unseen_item_share) == (5, 2 / 25, 0.98)
    offered = recommender.manager.current.catalogue.available.sum()
    assert found.coverage == len({item for answer in answers for item in ids(answer)}) / offered
    assert "98% of the new events" in found.reasons_to_retrain[0]


def test_a_changed_attribute_is_named_as_drifted_in_status_and_in_the_metrics(workspace):
    assert shortlist.read_report(workspace).ranker.gain["item.year"] > 0
    shortlist.Recommender.open(workspace).update_items(make_items()[["item_id", "year"]].eval("year = year - 1900"))
    found = shortlist.status(configure(workspace, status={"max_drifted_gain": 1e-9}))
    assert "item.year" in found.drifted_features and not any("trend" in name for name in found.drifted_features)
    assert next(iter(found.drifted_features)) in found.reasons_to_retrain[0]
    with TestClient(create_app(workspace), "http://localhost") as client:
        text = client.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    drift = {sample.labels["feature"]: sample.value for sample in samples if sample.name == "shortlist_feature_drift"}
    assert drift == found.drifted_features and "shortlist_retrain_due 1.0" in text


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed, so the alerts were not checked")
def test_each_example_alert_reads_real_metrics_and_fires_only_on_its_fault(workspace, tmp_path):
    with TestClient(create_app(configure(workspace, serving={"log_lists": True})), "http://localhost") as client:
        client.post("/recommend", json={"user_id": "u1"})
        exported = set(re.findall(r"^shortlist_\w+", client.get("/metrics").text, re.M))
    assert set(re.findall(r"shortlist_\w+", ALERTS.read_text())) <= exported

    week, slow = 7 * 24 * 60, 'shortlist_request_seconds_bucket{route="POST /recommend",le="%s"}'
    sound_then_faulty = {  # each step is a minute
        "shortlist_retrain_due": f"0x{week} 1x300",
        "shortlist_events_stopped": f"0x{week} 1x300",
        "shortlist_click_rate": f"0.1x{week} 0.05x300",
        "shortlist_coverage": f"0.5x{week} 0.1x300",
        'shortlist_lists_total{source="fallback"}': f"0x{week} 0+9x300",
        "shortlist_journal_lag": f"3x{week} 5000x300",
        'shortlist_requests_total{status="200"}': f"0+100x{week + 301}",
        'shortlist_requests_total{status="503"}': f"0x{week} 0+9x300",
        slow % "0.025": f"0+100x{week} {100 * week}+50x300",
        **dict.fromkeys([slow % "1.0", slow % "+Inf"], f"0+100x{week + 301}"),
    }
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    checks = [
        {"alertname": rule["alert"], "eval_time": f"{minute}m", "exp_alerts": [firing] * (minute > week)}
        for rule in group["rules"]
        for firing in [{"exp_labels": rule["labels"], "exp_annotations": rule["annotations"]}]
        for minute in (week, week + 290)
    ]
    series = [{"series": name, "values": values} for name, values in sound_then_faulty.items()]
    case = {"interval": "1m", "input_series": series, "alert_rule_test": checks}
    (file := tmp_path / "alerts.yml").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "10m", "tests": [case]})
    )
    for words in (["check", "rules", ALERTS], ["test", "rules", file]):
        result = subprocess.run(["promtool", *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
