from types import SimpleNamespace

import numpy as np

from shortlist.arrays import HOUR
from shortlist.attributes import Attributes, Schema
from shortlist.catalogue import Catalogue
from shortlist.query import History, Query, recent_positives
from shortlist.ranking.features.contrast import ContrastFeatures

ARRIVALS = ("arrival_after_last_item", "hours_from_nearest_arrival", "age_of_last_item")


def arrivals_after(own):
    """Items 1 to 4 arrived at these hours, item 5 has no events, and it is hour 100."""
    catalogue, group = Catalogue(Attributes(), ["", *"abcde"]), ContrastFeatures(Schema(), [])
    catalogue.first_seen[1:5] = np.array([10, 50, 47, 12]) * HOUR
    ones = np.ones(len(own), np.float32)
    recent = recent_positives(History(np.array(own, np.int32), np.arange(len(own)), ones, ones), True)
    out = np.zeros((len(group.names()), 3), np.float32)
    candidates = SimpleNamespace(items=np.array([3, 4, 5], np.int32))
    group.fill(Query(None, recent, catalogue, 100 * HOUR, catalogue.available), candidates, out)
    return [out[group.names().index(f"contrast.{name}")] for name in ARRIVALS]


def test_arrivals_are_compared_for_items_that_no_fit_has_seen():
    np.testing.assert_equal(arrivals_after([1, 2]), [[-3, -38, np.nan], [3, 2, np.nan], [50, 50, 50]])
    assert np.isnan(arrivals_after([])).all()
