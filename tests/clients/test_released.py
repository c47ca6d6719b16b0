"""A script that was written against a release goes on working."""

import pytest

from harness.process import ROOT
from interface import interface


@pytest.mark.own_tierlog
def test_no_released_flag_setting_route_or_metric_has_gone_or_changed(tmp_path):
    present = interface(tmp_path)
    releases = list((ROOT / "tests/released").glob("interface-*.txt"))
    assert releases
    for release in releases:
        assert sorted(set(release.read_text().splitlines()) - present) == [], release.name
