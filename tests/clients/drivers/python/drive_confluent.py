"""Drives confluent-kafka, which wraps a current librdkafka."""

import threading

from confluent_kafka import Consumer, KafkaError, Message, Producer
from contract import ACTION, BROKER, HEADERS, SETTINGS, TOPIC, fail, input_reader, records, report, say


def on_error(error: KafkaError) -> None:
    if error.fatal() or error.code() == KafkaError._AUTHENTICATION:
        fail(error)


def on_delivery(error: KafkaError | None, message: Message) -> None:
    if error:
        fail(error)
    say("acked", message.partition(), message.offset())


def produce() -> None:
    producer = Producer({"bootstrap.servers": BROKER, "error_cb": on_error, **SETTINGS})
    if "transactional.id" in SETTINGS:
        producer.init_transactions()

    def send() -> None:
        for key, value in records():
            producer.produce(TOPIC, value, key, headers=[*HEADERS], on_delivery=on_delivery)

    sender = threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        producer.poll(0.1)
    producer.flush()


def consume() -> None:
    consumer = Consumer(
        {"bootstrap.servers": BROKER, "error_cb": on_error, "auto.offset.reset": "earliest", **SETTINGS}
    )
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


produce() if ACTION == "produce" else consume()
