"""Drives confluent-kafka, which wraps a current librdkafka."""

import threading

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from contract import (
    ACTION,
    BROKER,
    ENDINGS,
    HEADERS,
    SETTINGS,
    TOPIC,
    fail,
    input_reader,
    records,
    report,
    say,
)


def on_error(error: KafkaError) -> None:
    if error.fatal() or error.code() == KafkaError._AUTHENTICATION:
        fail(error)


def on_delivery(error: KafkaError | None, message: Message) -> None:
    if error:
        fail(error)
    say("acked", message.partition(), message.offset())


def new_producer(settings: dict[str, str]) -> Producer:
    return Producer({"bootstrap.servers": BROKER, "error_cb": on_error, **settings})


def new_consumer(settings: dict[str, str]) -> Consumer:
    return Consumer(
        {"bootstrap.servers": BROKER, "error_cb": on_error, "auto.offset.reset": "earliest", **settings}
    )


def produce() -> None:
    producer = new_producer(SETTINGS)

    def send() -> None:
        for key, value in records():
            producer.produce(TOPIC, value, key, headers=[*HEADERS], on_delivery=on_delivery)

    sender = threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        producer.poll(0.1)
    producer.flush()


def end(producer: Producer, ending: bytes) -> None:
    if ending == b"commit":
        producer.commit_transaction()
    else:
        producer.abort_transaction()
    say("ended")


def transact() -> None:
    producer = new_producer(SETTINGS)
    # Or librdkafka looks the topic up only at its next scan, which is up to a second away.
    producer.list_topics(TOPIC)
    producer.init_transactions()
    is_open = False
    for key, value in records():
        if not is_open:
            producer.begin_transaction()
        is_open = key not in ENDINGS
        if is_open:
            producer.produce(TOPIC, value, key, on_delivery=on_delivery)
            producer.flush()
        else:
            end(producer, key)


def copy() -> None:
    target = SETTINGS.pop("to")
    producer = new_producer({"transactional.id": SETTINGS.pop("transactional.id")})
    consumer = new_consumer(SETTINGS | {"enable.auto.commit": "false"})
    consumer.subscribe([TOPIC])
    producer.init_transactions()
    for ending, _ in records():
        (read,) = consumer.consume()
        if error := read.error():
            fail(error)
        producer.begin_transaction()
        producer.produce(target, read.value(), read.key())
        producer.flush()
        position = consumer.position([TopicPartition(TOPIC, read.partition() or 0)])
        producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata())
        end(producer, ending)
    consumer.close()


def consume() -> None:
    consumer = new_consumer(SETTINGS)
    consumer.subscribe(
        [TOPIC],
        on_assign=lambda _, partitions: report("assigned", partitions),
        on_revoke=lambda _, partitions: report("revoked", partitions),
    )
    reader = input_reader()
    while reader.is_alive():
        if (message := consumer.poll(0.1)) is None:
            continue
        if error := message.error():
            fail(error)
        say("record", message.partition(), message.offset(), message.key(), message.value())
    consumer.close()


{"produce": produce, "transact": transact, "copy": copy, "consume": consume}[ACTION]()
