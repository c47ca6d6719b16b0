"""Drives kafka-python."""

import logging
from collections.abc import Iterable

from contract import (
    ACTION,
    BROKER,
    HEADERS,
    SETTINGS,
    TOPIC,
    Partition,
    codec,
    fail,
    input_reader,
    records,
    report,
    say,
)
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer

LOGIN = {
    "security.protocol": "security_protocol",
    "ssl.ca.location": "ssl_cafile",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}
CONNECTION = {"bootstrap_servers": BROKER} | {LOGIN[k]: v for k, v in SETTINGS.items() if k in LOGIN}


class Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[Partition]) -> None:
        report("assigned", assigned)

    def on_partitions_revoked(self, revoked: Iterable[Partition]) -> None:
        report("revoked", revoked)


def produce() -> None:
    producer = KafkaProducer(compression_type=codec(), **CONNECTION)
    for key, value in records():
        sent = producer.send(TOPIC, value, key, HEADERS)
        sent.add_callback(lambda place: say("acked", place.partition, place.offset))
        sent.add_errback(fail)
    producer.flush()
    producer.close()


def consume() -> None:
    consumer = KafkaConsumer(
        group_id=SETTINGS["group.id"],
        auto_offset_reset="earliest",
        isolation_level=SETTINGS.get("isolation.level", "read_uncommitted"),
        **CONNECTION,
    )
    consumer.subscribe([TOPIC], listener=Listener())
    reader = input_reader()
    while reader.is_alive():
        for batch in consumer.poll(100).values():
            for record in batch:
                say("record", record.partition, record.offset, record.key, record.value)
    consumer.close()


logging.basicConfig(level=logging.INFO)
produce() if ACTION == "produce" else consume()
