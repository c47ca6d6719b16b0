import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** One client of Apache Kafka's Java library. tests/internal/remote has the contract. */
final class Remote implements ConsumerRebalanceListener {
  private final ExecutorService thread = Executors.newSingleThreadExecutor();
  private final Properties settings = new Properties();
  private final Map<TopicPartition, OffsetAndMetadata> uncommitted = new HashMap<>();
  private KafkaProducer<byte[], byte[]> producer;
  private KafkaConsumer<byte[], byte[]> consumer;
  private ConsumerGroupMetadata group;

  public static void main(String[] args) throws IOException {
    var clients = new HashMap<String, Remote>();
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      var words = List.of(line.split(" "));
      var verb = words.get(2);
      var client = clients.computeIfAbsent(words.get(1), name -> new Remote());
      client.thread.execute(() -> client.serve(words.get(0), verb, words.subList(3, words.size())));
      if (verb.equals("close")) {
        clients.remove(words.get(1)).thread.shutdown();
      }
    }
    Runtime.getRuntime().halt(0);
  }

  private void serve(String id, String verb, List<String> arguments) {
    try {
      if (verb.equals("send")) {
        send(id, arguments);
      } else {
        System.out.println(id + " ok " + String.join(" ", call(verb, arguments)));
      }
    } catch (RuntimeException error) {
      fail(id, error);
    }
  }

  private static void fail(String id, Exception error) {
    var message = error + (error.getCause() == null ? "" : ": " + error.getCause());
    System.out.println(id + " failed " + message.replace('\n', ' '));
  }

  private List<String> call(String verb, List<String> arguments) {
    var reply = new ArrayList<String>();
    switch (verb) {
      case "producer" -> {
        configure(arguments);
        var bytes = new ByteArraySerializer();
        producer = new KafkaProducer<>(settings, bytes, bytes);
      }
      case "consumer" -> {
        configure(arguments.subList(1, arguments.size()));
        consumer = newConsumer(settings);
        consumer.subscribe(List.of(arguments.get(0)), this);
      }
      case "init" -> producer.initTransactions();
      case "begin" -> producer.beginTransaction();
      case "offsets" -> sendOffsets(arguments.get(0), arguments.subList(1, arguments.size()));
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "poll" -> poll(reply);
      case "store" -> store(reply);
      case "close" -> close();
      default -> throw new IllegalArgumentException(verb);
    }
    return reply;
  }

  private void configure(List<String> pairs) {
    for (var pair : pairs) {
      var parts = pair.split("=", 2);
      settings.put(parts[0], parts[1]);
    }
    var module = "org.apache.kafka.common.security.plain.PlainLoginModule";
    var user = settings.remove("sasl.username");
    var password = settings.remove("sasl.password");
    var login = "%s required username=\"%s\" password=\"%s\";".formatted(module, user, password);
    settings.put("sasl.jaas.config", login);
  }

  private static KafkaConsumer<byte[], byte[]> newConsumer(Properties settings) {
    var bytes = new ByteArrayDeserializer();
    return new KafkaConsumer<>(settings, bytes, bytes);
  }

  private void send(String id, List<String> arguments) {
    var partition = Integer.valueOf(arguments.get(1));
    var key = decode(arguments.get(2));
    var value = decode(arguments.get(3));
    producer.send(
        new ProducerRecord<>(arguments.get(0), partition, key, value),
        (place, error) -> {
          if (error == null) {
            System.out.println(id + " ok " + place.offset());
          } else {
            fail(id, error);
          }
        });
  }

  private void sendOffsets(String groupId, List<String> commits) {
    if (group == null) {
      // Only a consumer can name a group. This one never connects.
      var ofGroup = new Properties();
      ofGroup.put("bootstrap.servers", settings.get("bootstrap.servers"));
      ofGroup.put("group.id", groupId);
      try (var outsider = newConsumer(ofGroup)) {
        group = outsider.groupMetadata();
      }
    }
    var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
    for (var commit : commits) {
      var parts = commit.split(":");
      var partition = new TopicPartition(parts[0], Integer.parseInt(parts[1]));
      offsets.put(partition, new OffsetAndMetadata(Long.parseLong(parts[2])));
    }
    producer.sendOffsetsToTransaction(offsets, group);
  }

  private void poll(List<String> reply) {
    var records = consumer.poll(Duration.ofSeconds(1));
    for (var r : records) {
      reply.add(r.partition() + ":" + r.offset() + ":" + encode(r.key()) + ":" + encode(r.value()));
    }
    uncommitted.putAll(records.nextOffsets());
  }

  private void store(List<String> reply) {
    var offsets = Map.copyOf(uncommitted);
    if (!offsets.isEmpty()) {
      consumer.commitSync(offsets);
    }
    offsets.forEach((partition, next) -> reply.add(partition.partition() + ":" + next.offset()));
    uncommitted.clear();
  }

  private void close() {
    if (producer != null) {
      // A longer wait would abort its open transaction.
      producer.close(Duration.ZERO);
    }
    if (consumer != null) {
      consumer.close();
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    uncommitted.keySet().removeAll(partitions);
  }

  private static String encode(byte[] data) {
    return data == null ? "-" : HexFormat.of().formatHex(data);
  }

  private static byte[] decode(String word) {
    return word.equals("-") ? null : HexFormat.of().parseHex(word);
  }
}
