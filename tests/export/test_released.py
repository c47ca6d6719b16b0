"""A script that was written against a release of the exporter goes on working."""

from export_interface import interface
from harness.released import assert_none_has_gone


def test_no_released_flag_or_metric_has_gone_or_changed(broker, tmp_path):
    assert_none_has_gone("export", interface(broker, tmp_path))
