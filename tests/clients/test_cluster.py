"""Every client keeps its place while its partition moves, or loses its leader."""

import pytest

from harness.groups import Groups

pytestmark = pytest.mark.own_broker


@pytest.mark.parametrize("change", ["move", "fail_over"])
def test_running_groups_commit_through_a_change_of_leader(cluster, change):
    topic = cluster.create_topic()
    Groups(cluster, topic).expect_to_commit_through(lambda: getattr(cluster, change)(topic))
