"""Drives aiokafka."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener
from aiokafka.structs import RecordMetadata
from contract import (
    ACTION,
    BROKER,
    ENDINGS,
    HEADERS,
    SETTINGS,
    TOPIC,
    Partition,
    codec,
    input_reader,
    records,
    report,
    say,
)


class Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[Partition]) -> None:
        report("assigned", assigned)

    def on_partitions_revoked(self, revoked: Iterable[Partition]) -> None:
        report("revoked", revoked)


async def acknowledge(sent: Awaitable[RecordMetadata]) -> None:
    place = await sent
    say("acked", place.partition, place.offset)


async def produce() -> None:
    lines = records()
    producer = AIOKafkaProducer(bootstrap_servers=BROKER, compression_type=codec())
    async with producer, asyncio.TaskGroup() as pending:
        while record := await asyncio.to_thread(lambda: next(lines, None)):
            key, value = record
            pending.create_task(acknowledge(await producer.send(TOPIC, value, key, headers=HEADERS)))


async def transact() -> None:
    lines = records()
    is_open = False
    producer = AIOKafkaProducer(bootstrap_servers=BROKER, transactional_id=SETTINGS["transactional.id"])
    async with producer:
        while record := await asyncio.to_thread(lambda: next(lines, None)):
            key, value = record
            if not is_open:
                await producer.begin_transaction()
            is_open = key not in ENDINGS
            if is_open:
                await acknowledge(await producer.send(TOPIC, value, key))
            else:
                await (producer.commit_transaction() if key == b"commit" else producer.abort_transaction())
                say("ended")


async def consume() -> None:
    consumer = AIOKafkaConsumer(
        bootstrap_servers=BROKER,
        group_id=SETTINGS["group.id"],
        auto_offset_reset="earliest",
        isolation_level=SETTINGS.get("isolation.level", "read_uncommitted"),
    )
    consumer.subscribe([TOPIC], listener=Listener())
    reader = input_reader()
    async with consumer:
        while reader.is_alive():
            for batch in (await consumer.getmany(timeout_ms=100)).values():
                for record in batch:
                    say("record", record.partition, record.offset, record.key, record.value)


logging.basicConfig(level=logging.INFO)
asyncio.run({"produce": produce, "transact": transact, "consume": consume}[ACTION]())
