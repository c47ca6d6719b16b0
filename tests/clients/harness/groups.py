"""Every client at once on one topic, each as a group of its own, so that their timers run together."""

import contextlib
import signal
from collections.abc import Iterable, Iterator

from .broker import Broker, unique
from .clients import CLIENTS, Consumer, as_lines
from .process import until


class Groups:
    def __init__(self, broker: Broker, topic: str, clients: Iterable[str] = CLIENTS) -> None:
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
        assert self.keys_read() == dict.fromkeys(self.names, keys(lines))

    def committed(self) -> dict[str, int]:
        """Each client's commit in partition 0."""
        return {client: self.broker.committed(group, self.topic)[0] for client, group in self.names.items()}


def keys(lines: list[str]) -> list[str]:
    return [line.split(" ", 1)[0] for line in lines]
