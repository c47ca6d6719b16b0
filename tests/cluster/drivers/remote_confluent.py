"""Clients of confluent-kafka, which wraps librdkafka. tests/internal/remote has the contract."""

import functools
import os
import queue
import sys
import threading
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

MAX_POLL_RECORDS = 500
# Acknowledgements come only from a poll, so a producer that expects some looks this often.
ACKNOWLEDGEMENT_SECONDS = 0.02
# librdkafka tells the application of these, where Java retries in silence. The group must go on all the same.
PASSING_ERRORS = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.REBALANCE_IN_PROGRESS,
)

_printing = threading.Lock()


def say(*words: object) -> None:
    with _printing:
        print(*words, flush=True)


def encode(data: bytes | None) -> str:
    return "-" if data is None else data.hex()


def decode(word: str) -> bytes | None:
    return None if word == "-" else bytes.fromhex(word)


def parse(settings: list[str]) -> dict[str, Any]:
    return dict(setting.split("=", 1) for setting in settings)


@functools.cache
def group_metadata(group: str) -> Any:
    """Only a consumer can name a group. This one never connects."""
    outsider = Consumer({"group.id": group})
    metadata = outsider.consumer_group_metadata()
    outsider.close()
    return metadata


class RemoteProducer:
    def __init__(self, settings: list[str]) -> None:
        self.producer = Producer(parse(settings))
        self.unanswered = 0

    def send(self, request: str, topic: str, partition: str, key: str, value: str) -> None:
        def on_delivery(error: KafkaError | None, message: Message) -> None:
            self.unanswered -= 1
            say(request, *(["failed", error] if error else ["ok", message.offset()]))

        self.producer.produce(topic, decode(value), decode(key), int(partition), on_delivery=on_delivery)
        self.unanswered += 1

    def poll(self, seconds: float) -> None:
        try:
            self.producer.poll(seconds)
        except KafkaException as fatal:
            # Its records fail too, and so does each later call.
            print(fatal, file=sys.stderr, flush=True)

    def call(self, verb: str, arguments: list[str]) -> list[str]:
        match verb:
            case "init":
                self.producer.init_transactions()
            case "begin":
                self.producer.begin_transaction()
            case "offsets":
                commits = (commit.split(":") for commit in arguments[1:])
                offsets = [TopicPartition(topic, int(number), int(at)) for topic, number, at in commits]
                self.producer.send_offsets_to_transaction(offsets, group_metadata(arguments[0]))
            case "commit":
                self.producer.commit_transaction()
            case "abort":
                self.producer.abort_transaction()
            case "close":
                self.producer.purge()
                self.poll(0)
        return []


class RemoteConsumer:
    def __init__(self, topic: str, settings: list[str]) -> None:
        self.topic = topic
        self.uncommitted: dict[int, TopicPartition] = {}
        self.consumer = Consumer(parse(settings))
        self.consumer.subscribe([topic], on_revoke=self.on_revoke)

    def on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for revoked in partitions:
            self.uncommitted.pop(revoked.partition, None)

    def call(self, verb: str, _: list[str]) -> list[str]:
        match verb:
            case "poll":
                return self.poll()
            case "store":
                return self.store()
            case "close":
                self.consumer.close()
        return []

    def poll(self) -> list[str]:
        records: list[str] = []
        while len(records) < MAX_POLL_RECORDS:
            message = self.consumer.poll(0 if records else 1)
            if message is None:
                break
            if error := message.error():
                if error.code() not in PASSING_ERRORS:
                    raise KafkaException(error)
                print(error, file=sys.stderr, flush=True)
                continue
            partition = message.partition() or 0
            offset = message.offset() or 0
            epoch = message.leader_epoch()
            self.uncommitted[partition] = TopicPartition(
                self.topic, partition, offset + 1, leader_epoch=-1 if epoch is None else epoch
            )
            records.append(f"{partition}:{offset}:{encode(message.key())}:{encode(message.value())}")
        return records

    def store(self) -> list[str]:
        if not self.uncommitted:
            return []
        answers = self.consumer.commit(offsets=list(self.uncommitted.values()), asynchronous=False)
        committed = [answer for answer in answers if answer.error is None]
        for answer in committed:
            self.uncommitted.pop(answer.partition, None)
        return [f"{answer.partition}:{answer.offset}" for answer in committed]


def serve(requests: queue.SimpleQueue[list[str]]) -> None:
    """One client's thread. Its first request makes it."""
    request, _, verb, *arguments = requests.get()
    client = RemoteProducer(arguments) if verb == "producer" else RemoteConsumer(arguments[0], arguments[1:])
    say(request, "ok")
    while verb != "close":
        while isinstance(client, RemoteProducer) and client.unanswered:
            client.poll(ACKNOWLEDGEMENT_SECONDS if requests.empty() else 0)
            if not requests.empty():
                break
        request, _, verb, *arguments = requests.get()
        try:
            if isinstance(client, RemoteProducer) and verb == "send":
                client.send(request, *arguments)
            else:
                say(request, "ok", *client.call(verb, arguments))
        except KafkaException as error:
            say(request, "failed", error)


def end_process(failure: threading.ExceptHookArgs) -> None:
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    threading.excepthook = end_process
    clients: dict[str, queue.SimpleQueue[list[str]]] = {}
    for line in sys.stdin:
        words = line.split()
        _, client, verb, *_ = words
        if client not in clients:
            clients[client] = queue.SimpleQueue()
            threading.Thread(target=serve, args=[clients[client]], daemon=True).start()
        clients[client].put(words)
        if verb == "close":
            del clients[client]
    os._exit(0)


main()
