// Drives KafkaJS. harness/clients.py has the contract.

import { once } from "node:events";
import { createInterface } from "node:readline";
import * as zstd from "fzstd";
import kafkajs from "kafkajs";
// @ts-expect-error The package has no types.
import snappy from "kafkajs-snappy";
import lz4 from "lz4-napi";

const { CompressionCodecs, CompressionTypes, Kafka, logLevel } = kafkajs;

// KafkaJS itself has only gzip, and takes the rest as plug-ins. The one for zstd only reads.
CompressionCodecs[CompressionTypes.Snappy] = snappy;
CompressionCodecs[CompressionTypes.LZ4] = () => ({
  compress: (/** @type {{buffer: Buffer}} */ encoder) => lz4.compressFrame(encoder.buffer),
  decompress: lz4.decompressFrame,
});
CompressionCodecs[CompressionTypes.ZSTD] = () => ({
  decompress: (/** @type {Buffer} */ bytes) => Buffer.from(zstd.decompress(bytes)),
});
/** @type {Record<string, number>} */
const CODECS = { gzip: CompressionTypes.GZIP, snappy: CompressionTypes.Snappy, lz4: CompressionTypes.LZ4 };

const [action, brokers, topic, ...pairs] = process.argv.slice(2);
/** @type {Record<string, string>} */
const settings = Object.fromEntries(pairs.map((pair) => pair.split("=")));
const kafka = new Kafka({
  brokers: brokers.split(","),
  logLevel: logLevel.INFO,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  const compression = CODECS[settings["compression.type"]];
  for await (const line of createInterface({ input: process.stdin })) {
    const [key, ...words] = line.split(" ");
    const messages = [{ key, value: words.join(" "), headers: { tag: "sample" } }];
    const [place] = await producer.send({ topic, compression, messages });
    console.log(`acked ${place.partition} ${place.baseOffset}`);
  }
  await producer.disconnect();
}

async function transact() {
  const producer = kafka.producer({ transactionalId: settings["transactional.id"], idempotent: true });
  await producer.connect();
  /** @type {import("kafkajs").Transaction | undefined} */
  let transaction;
  for await (const line of createInterface({ input: process.stdin })) {
    transaction ??= await producer.transaction();
    if (line === "commit" || line === "abort") {
      await transaction[line]();
      transaction = undefined;
      console.log("ended");
    } else {
      const [key, ...words] = line.split(" ");
      const [place] = await transaction.send({ topic, messages: [{ key, value: words.join(" ") }] });
      console.log(`acked ${place.partition} ${place.baseOffset}`);
    }
  }
  await producer.disconnect();
}

async function consume() {
  const inputEnded = once(process.stdin.resume(), "end");
  const consumer = kafka.consumer({
    groupId: settings["group.id"],
    readUncommitted: settings["isolation.level"] === "read_uncommitted",
  });
  /** @type {number[]} */
  let owned = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    owned.forEach((partition) => console.log(`revoked ${partition}`));
    owned = payload.memberAssignment[topic] ?? [];
    owned.forEach((partition) => console.log(`assigned ${partition}`));
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || process.exit(1));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      console.log(`record ${partition} ${message.offset} ${message.key} ${message.value}`),
  });
  await inputEnded;
  await consumer.disconnect();
}

/** @type {Record<string, () => Promise<void>>} */
const ACTIONS = { produce, transact, consume };
await ACTIONS[action]();
// After a refused connection, KafkaJS can leave a handle open though it has disconnected.
process.stdout.write("", () => process.exit());
