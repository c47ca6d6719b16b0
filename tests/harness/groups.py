"""What consumers in groups must do."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Iterator

from .broker import Broker, unique
from .clients import CLIENTS, Consumer, as_lines, samples
from .delivery import assert_exactly_once, without_repeats
from .process import until
from .server import Server


def share(broker: Broker, topic: str, members: list[Consumer], lines: list[str]) -> None:
    """Waits for equal shares, then writes the lines: each member reads its share, and no more."""
    partitions = set(broker.partitions(topic))
    each = len(partitions) // len(members)
    members[-1].until(lambda: all(len(m.owned()) == each for m in members), "the shares are equal")
    assert set().union(*(member.owned() for member in members)) == partitions
    broker.write(topic, lines)
    written = [record for record in broker.records(topic) if as_lines([record])[0] in lines]
    for member in members:
        its_share = [record for record in written if record.partition in member.owned()]
        member.read(as_lines(its_share))
        assert sorted(record for record in member.records() if record in written) == its_share


def assert_protocol(broker: Broker, group: str, protocol: str) -> None:
    """A group is "consumer" while any member is. A driver fails rather than fall back to "classic"."""
    assert broker.describe_group(group).type.name.lower() == protocol


class Groups:
    """Every client at once on one topic, each as a group of its own, so that their timers run together."""

    def __init__(self, broker: Server, topic: str, clients: Iterable[str] = CLIENTS) -> None:
        self.broker = broker
        self.topic = topic
        self.names = {client: unique(client) for client in clients}
        self.consumers: dict[str, Consumer] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """One run of each client's consumer, which must end well."""
        with contextlib.ExitStack() as stack:
            self.consumers = {
                client: stack.enter_context(Consumer(client, self.broker, self.topic, group))
                for client, group in self.names.items()
            }
            yield
            for consumer in self.consumers.values():
                consumer.end_input()
            for consumer in self.consumers.values():
                consumer.finish()

    def signal(self, number: signal.Signals) -> None:
        for consumer in self.consumers.values():
            consumer.signal(number)

    def read(self, lines: list[str]) -> None:
        """Waits until each has read these."""
        for consumer in self.consumers.values():
            consumer.read(lines)

    def commit(self) -> None:
        """Waits until each has committed the end of the topic."""
        for client, group in self.names.items():
            self._catch_up(client, group)

    def _catch_up(self, client: str, group: str) -> None:
        until(lambda: self.broker.caught_up(group, self.topic), f"{client} has committed all that it read")

    def keys_read(self) -> dict[str, list[str]]:
        """The keys that each client has read in its last run, in order."""
        return {client: keys(as_lines(consumer.records())) for client, consumer in self.consumers.items()}

    def expect_run(self, lines: list[str]) -> None:
        """A new run of each reads just these lines, and commits."""
        with self.running():
            self.read(lines[-1:])
            self.commit()
        for client, read in self.keys_read().items():
            assert_exactly_once(read, keys(lines), by=client)

    def expect_to_commit_through(self, change: Callable[[], object]) -> None:
        """Each reads and commits before the change and after it, in one run. The topic must be new."""
        self.broker.write(self.topic, samples("skipped", 10))
        # So that sarama has an epoch to go on sending.
        self.broker.reset(self.names.values(), self.topic, "latest")
        before = samples("before", 20)
        after = samples("after", 20)
        with self.running():
            self._pass_through(before)
            change()
            self._pass_through(after)
        for client, read in self.keys_read().items():
            assert_exactly_once(read[:20], keys(before), by=client)
            # What a client had read and not committed when it rejoined its group may come twice.
            assert_exactly_once(without_repeats(read[20:]), keys(after), by=client)
        assert self.committed() == dict.fromkeys(self.names, 50)

    def _pass_through(self, lines: list[str]) -> None:
        self.broker.write(self.topic, lines)
        self.read(lines)
        self.commit()

    def committed(self) -> dict[str, int]:
        """Each client's commit in partition 0."""
        return {client: self.broker.committed(group, self.topic)[0] for client, group in self.names.items()}


def keys(lines: list[str]) -> list[str]:
    return [line.split(" ", 1)[0] for line in lines]
