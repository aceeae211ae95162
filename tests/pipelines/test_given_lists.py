"""Someone else's lists on a release's test, and the report in a notebook."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import shortlist
from shortlist.errors import InputError
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import make_events, make_items, make_workspace
from tests.serving.support import POPULARITY_ONLY


def walk_on(request):
    """The log's own rule."""
    last = int(request.history[-1][1:])
    return [f"i{(last + 6 * step) % 240}" for step in range(1, 11)]


def as_rows(requests):
    lists = [(row.user_id, item, rank) for row in requests.itertuples() for rank, item in enumerate(walk_on(row), 1)]
    return pd.DataFrame(lists, columns=["user_id", "item_id", "rank"])


@pytest.mark.parametrize("variant", ["time", "time-file-order", "leave-one-out"])
def test_the_export_is_the_reports_test_and_gives_no_label_away(trained_as, variant):
    release = trained_as(variant)
    folder, events = Workspace.of(release).root, make_events().groupby("user_id").item_id.agg(list)
    known = shortlist.known_events(folder).groupby("user_id").item_id.agg(set)
    assert 0.85 < known.map(len).sum() / events.map(len).sum() < 0.97
    for kind, metrics in release.report.test.items():
        requests = shortlist.held_out_requests(folder, kind=kind)
        for user, _, history, labels in requests.itertuples(index=False):
            assert set(history) == set(events[user][: len(history)]) and set(labels) <= set(
                events[user][len(history) :]
            )
            assert not set(labels) & known.get(user, set())
        result = shortlist.evaluate(folder, dict(zip(requests.user_id, requests.labels, strict=True)), kind=kind)
        assert result.requests == metrics.requests and result.table.ndcg["yours"] == pytest.approx(1)
        for ours, name in (("release", "served"), ("popularity", "popularity")):
            expected = {key: value for key, value in metrics.lists[name].row().items() if key in result.table}
            assert result.table.loc[ours].to_dict() == pytest.approx(expected)
        assert result.difference.mean == pytest.approx(metrics.lists["served"].ndcg.mean - 1)


def test_every_form_of_the_same_lists_gets_scikit_learns_ndcg(trained, tmp_path):
    run_shortlist(trained, "evaluate", "--export", tmp_path / "test.csv", "--known", tmp_path / "known.csv")
    requests = pd.read_csv(
        tmp_path / "test.csv", converters=dict.fromkeys(["history", "labels"], lambda x: x.split("|"))
    )
    rows, items = as_rows(requests), make_items().item_id
    scores = rows.assign(score=11 - rows["rank"]).pivot(index="user_id", columns="item_id", values="score")
    truth = np.array([items.isin(labels) for labels in requests.labels])
    expected = ndcg_score(truth, scores.reindex(requests.user_id, columns=items).fillna(0), k=10)
    rows.sample(frac=1, random_state=0).rename(columns=str.upper).to_csv(tmp_path / "lists.csv", index=False, sep=";")
    forms = [
        walk_on,
        lambda request: {item: -rank for rank, item in reversed(list(enumerate(walk_on(request))))},
        pd.concat([rows, rows]),
        rows[["user_id", "item_id"]],
        rows.assign(score=-rows["rank"]).drop(columns="rank")[::-1],
        rows.groupby("user_id").item_id.agg(list).rename("items").reset_index(),
    ]
    assert [shortlist.evaluate(trained, form).table.ndcg["yours"] for form in forms] == pytest.approx([expected] * 6)
    printed = json.loads(run_shortlist(trained, "evaluate", "--lists", tmp_path / "lists.csv", "--json"))
    assert printed["table"]["yours"]["ndcg"] == pytest.approx(expected) and expected > 0.3


def test_gaps_doubles_and_strange_ids_are_told_and_earn_nothing(trained):
    first = shortlist.held_out_requests(trained).iloc[0]
    lists = {first.user_id: [first.labels[0], first.labels[0], first.history[0], "sku-1"]}
    result = shortlist.evaluate(trained, lists)
    assert result.table.recall["yours"] == pytest.approx(1 / len(first.labels) / result.requests)
    assert result.difference.finding == "better" and "better than your lists" in repr(result)
    for note, words in zip(result.notes, ["count as misses", "fewer than 10", "'sku-1'", "never a label"], strict=True):
        assert words in note


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"nobody": ["i1"]}, "None of the lists is for a user of the test"),
        (lambda request: "i1", "is a str"),
        (lambda request: {"i1", "i2"}, "is a set"),
        (lambda request: ["i1,i2"], "none of your items"),
        (pd.DataFrame({"who": ["u1"], "item_id": ["i1"]}), "no column 'user_id'"),
        (pd.DataFrame({"user_id": [f"u{n}" for n in range(9)], "item_id": "i1", "rank": "top"}), "no usable 'rank'"),
    ],
)
def test_lists_that_cannot_be_scored_are_refused(trained, lists, message):
    with pytest.raises(InputError, match=message):
        shortlist.evaluate(trained, lists)


def test_a_notebook_gets_the_page_and_the_figures(trained):
    report = shortlist.read_report(trained)
    assert html.escape(Workspace(trained).served().report_page.read_text()) in report._repr_html_()
    frames = report.frames()
    assert frames["lists"].set_index(["kind", "list"]).ndcg["next_click", "served"] == report.ndcg.mean
    assert frames["features"].gain.sum() == pytest.approx(1)


def test_a_first_release_can_be_tried_before_it_is_served(tmp_path):
    folder = make_workspace(tmp_path, make_events(users=60), attributes=False)
    flags = [f"--set={key}={json.dumps(value)}" for key, value in POPULARITY_ONLY.items()]
    assert "is not served" in run_shortlist(folder, "train", "--no-promote", *flags)
    with pytest.raises(shortlist.ShortlistError, match="shortlist promote ID"):
        shortlist.Recommender.open(folder)
    (release,) = Workspace(folder).releases()
    assert shortlist.evaluate(folder, walk_on, release=release.id).difference.finding == "worse"
