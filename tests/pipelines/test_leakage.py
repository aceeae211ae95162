"""Nothing that is fitted or computed for a request has seen its answer."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.arrays import ranges
from shortlist.catalogue import EVENT_COUNT
from shortlist.files import load_arrays
from shortlist.pipelines.fit.ranker import refit_ranker
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.run import Run
from shortlist.pipelines.train import fit_model
from shortlist.recall.towers import Towers
from tests.logs import (
    FILE_ORDER,
    LEAVE_ONE_OUT,
    SMALL,
    START,
    WITH_SEQUENCE_ROUTES,
    make_events,
    make_noise,
    make_workspace,
)
from tests.runs import prepared_in, replayed_in, rows_in

VALID_FROM, TEST_FROM = START + pd.Timedelta(days=85), START + pd.Timedelta(days=93)
CUTS = {"split.valid_from": VALID_FROM.to_pydatetime(), "split.test_from": TEST_FROM.to_pydatetime()}
RECIPES = {
    "replayed": SMALL | WITH_SEQUENCE_ROUTES | {"replay.requests": 600},
    "classic": {"recipe": "classic", "ranker.rounds": 20},
}


def tampered(events, since):
    """Deletes half of the events from a date on. The rest get other ratings and items, and new users join them."""
    later = events[events.timestamp >= since][::2]
    later = later.assign(rating=6 - later.rating, item_id=np.roll(later.item_id, 7))
    strangers = later[:60].assign(user_id=[f"stranger-{n % 9}" for n in range(60)], item_id=list(map(str, range(60))))
    return pd.concat([events[events.timestamp < since], later, strangers])


def fitted_on(folder, events, settings):
    run, examples = replayed_in(make_workspace(folder, events), settings | CUTS)
    model, fitted = fit_model(run, run.config, *examples)
    booster = refit_ranker(model.config, fitted.booster, examples[1].of_features(fitted.names))
    return [rows_in(part) for part in examples], booster.model_to_string()


@pytest.mark.parametrize("recipe", RECIPES)
def test_changing_and_deleting_test_events_changes_no_row_and_no_ranker(tmp_path, recipe):
    events = make_events()
    rows, trees = fitted_on(tmp_path / "original", events, RECIPES[recipe])
    other_rows, other_trees = fitted_on(tmp_path / "changed", tampered(events, TEST_FROM), RECIPES[recipe])
    np.testing.assert_equal(rows, other_rows)
    assert trees == other_trees and "split_feature" in trees


def test_what_prepare_writes_owes_nothing_to_valid_or_test(tmp_path):
    events, written = make_events(), []
    for name, log in (("original", events), ("changed", tampered(events, VALID_FROM))):
        features = prepared_in(make_workspace(tmp_path / name, log), SMALL | CUTS).release.features
        written.append({view.name: pd.read_parquet(view) for view in features.iterdir()})
    assert len(written[0]) == 7
    for view, rows in written[0].items():
        # Which moments get a row depends on the requests; what a row holds must not.
        key = list(rows.columns[:2])
        one, other = (part[view].set_index(key).map(lambda cell: str(np.asarray(cell).tolist())) for part in written)
        shared = one.index.intersection(other.index)
        assert len(shared) > 0.9 * len(one) and rows.event_timestamp.max() <= VALID_FROM
        pd.testing.assert_frame_equal(one.loc[shared], other.loc[shared])


@pytest.mark.parametrize("ties", [{}, FILE_ORDER], ids=["together", "file"])
@pytest.mark.parametrize("kind", [{}, LEAVE_ONE_OUT], ids=["time", "leave-one-out"])
def test_no_label_is_in_its_own_history_item_features_or_routes(tmp_path, kind, ties):
    """Each event's rating is its serial number, which shows exactly which events a fit was given."""
    events = make_events(users=60)
    events["rating"] = events.index.astype(float)
    run = Run.start(prepared_in(make_workspace(tmp_path, events), SMALL | {"replay.requests": 300} | kind | ties))
    item_ids, items = run.split.timeline.log.item_ids.to_pylist(), events.item_id.to_numpy()
    serials = {pair: serial for serial, pair in enumerate(zip(events.user_id, items, strict=True))}
    times = events.timestamp.dt.as_unit("us").astype("int64").to_numpy()
    order = np.arange(len(events)) if ties else times

    for fold in (*run.split.examples, run.split.valid, run.split.test, *filter(None, [run.split.refit])):
        fitted = np.isin(events.index, run.fits.sequences(fold.fitted).ratings)
        (shard,) = shards_of(run.release, run.config, run.split.timeline.log, fold.requests, workers=1)
        for at, query, wanted, _ in shard.replay():
            labels = [serials[shard.user_ids[at], item_ids[item]] for item in wanted]
            history = query.user.history.ratings.astype(int)
            assert labels and not fitted[labels].any()
            assert (order[history] < order[labels].min()).all() and query.user.event_count == len(history)

            same_item, catalogue = items == items[labels[0]], query.catalogue
            assert catalogue.stats[wanted[0], EVENT_COUNT] == (same_item & fitted).sum()
            visible = fitted if kind else order < order[labels].min()
            assert catalogue.last_seen[wanted[0]] <= times[same_item & visible].max(initial=0)
            assert kind or not fitted[~visible].any()


@pytest.mark.parametrize("kind", [{}, LEAVE_ONE_OUT], ids=["time", "leave-one-out"])
def test_weights_that_are_carried_forward_have_seen_no_label(tmp_path, kind):
    class Remembering(Towers):
        """Keeps the serial number of every event that it, or any fit before it, was given."""

        @classmethod
        def fit(cls, log, options, earlier=None):
            met = np.union1d(log.ratings, earlier["met"] if earlier else [])
            return {"met": met, "fits": earlier["fits"] + 1 if earlier else np.ones(1)}

    events = make_events(users=60)
    events["rating"] = events.index.astype(float)
    run = Run.start(prepared_in(make_workspace(tmp_path, events), SMALL | kind))
    for fold in (run.split.test, run.split.valid, *run.split.examples):  # the latest first, as in training
        arrays = load_arrays(run.fits.fitted(Remembering, {}, fold.fitted))
        labels = run.split.timeline.log.events.ratings[ranges(fold.requests.label_starts, fold.requests.label_ends)]
        assert len(labels) and not np.isin(labels, arrays["met"]).any()
        assert arrays["fits"] == fold.fitted + 1


@pytest.mark.parametrize("kind", [{}, LEAVE_ONE_OUT], ids=["time", "leave-one-out"])
def test_on_pure_noise_the_ranker_is_no_better_than_chance(tmp_path, kind):
    report = shortlist.train(make_workspace(tmp_path, make_noise(), attributes=False), SMALL | kind).report
    metrics = report.headline
    assert metrics.requests > 250  # so that the standard error of an AUC is below 0.02
    assert (metrics.auc, metrics.gauc) == pytest.approx((0.5, 0.5), abs=0.06)
    assert metrics.lists["ranker"].hit_rate < 0.17  # ten of about 105 unseen items make 0.095
