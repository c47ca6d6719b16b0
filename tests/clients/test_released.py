"""A script that was written against a release goes on working."""

import pytest

from harness.released import RELEASED, assert_none_has_gone
from interface import interface

# .ci/run checks the library's lists, tests/export the exporter's, and `cargo test` those of stored types.
CHECKED_LISTS = {"interface", "library", "export", "stored-log", "stored-groups"}


@pytest.mark.own_tierlog
def test_no_released_flag_setting_route_or_metric_has_gone_or_changed(tmp_path):
    assert_none_has_gone("interface", interface(tmp_path))


def test_every_list_is_of_a_kind_that_is_checked():
    assert {path.stem.rpartition("-")[0] for path in RELEASED.glob("*.txt")} == CHECKED_LISTS
