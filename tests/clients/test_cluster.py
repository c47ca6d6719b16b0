"""Every client keeps its place while its partition moves, or loses its leader."""

import pytest

from harness.clients import samples
from harness.groups import Groups, keys

pytestmark = pytest.mark.own_broker


@pytest.mark.parametrize("change", ["move", "fail_over"])
def test_running_groups_commit_through_a_change_of_leader(cluster, change):
    topic = cluster.create_topic()
    groups = Groups(cluster, topic)
    cluster.write(topic, samples("skipped", 10))
    # So that sarama has an epoch to go on sending.
    cluster.reset(groups.names.values(), topic, "latest")
    before = samples("before", 20)
    after = samples("after", 20)
    with groups.running():
        cluster.write(topic, before)
        groups.read(before)
        groups.commit()
        getattr(cluster, change)(topic)
        cluster.write(topic, after)
        groups.read(after)
        groups.commit()
    # What a client had read and not committed when its coordinator changed may come twice.
    for client, read in groups.keys_read().items():
        assert read[:20] == keys(before), client
        assert list(dict.fromkeys(read[20:])) == keys(after), client
    assert groups.committed() == dict.fromkeys(groups.names, 50)
