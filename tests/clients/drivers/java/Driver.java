import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Apache Kafka's Java client, 2.8 or 4.x. harness/clients.py has the contract. */
final class Driver implements ConsumerRebalanceListener {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  public static void main(String[] args) throws IOException {
    var settings = new Properties();
    settings.put("bootstrap.servers", args[1]);
    for (var setting : List.of(args).subList(3, args.length)) {
      var pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    Logins.translate(settings);
    switch (args[0]) {
      case "produce" -> produce(settings, args[2]);
      case "transact" -> transact(settings, args[2]);
      case "copy" -> copy(settings, args[2]);
      default -> consume(settings, args[2]);
    }
  }

  private static void produce(Properties settings, String topic) throws IOException {
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      for (String line; (line = INPUT.readLine()) != null; ) {
        var pair = line.split(" ", 2);
        var record = new ProducerRecord<>(topic, pair[0], pair[1]);
        record.headers().add("tag", "sample".getBytes(UTF_8));
        producer.send(record, Driver::acknowledged);
      }
    }
  }

  private static void transact(Properties settings, String topic) throws IOException {
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      producer.initTransactions();
      var isOpen = false;
      for (String line; (line = INPUT.readLine()) != null; ) {
        if (!isOpen) {
          producer.beginTransaction();
        }
        var pair = line.split(" ", 2);
        isOpen = pair.length == 2;
        if (isOpen) {
          producer.send(new ProducerRecord<>(topic, pair[0], pair[1]), Driver::acknowledged);
        } else {
          end(producer, line);
        }
      }
    }
  }

  private static void copy(Properties settings, String topic) throws IOException {
    var target = (String) settings.remove("to");
    settings.put("auto.offset.reset", "earliest");
    settings.put("enable.auto.commit", false);
    settings.put("max.poll.records", 1);
    var in = new StringDeserializer();
    var out = new StringSerializer();
    try (var consumer = new KafkaConsumer<>(settings, in, in);
        var producer = new KafkaProducer<>(settings, out, out)) {
      consumer.subscribe(List.of(topic));
      producer.initTransactions();
      for (String ending; (ending = INPUT.readLine()) != null; ) {
        var read = consumer.poll(Duration.ofMinutes(2)).iterator().next();
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(target, read.key(), read.value()));
        producer.flush();
        var partition = new TopicPartition(topic, read.partition());
        var next = new OffsetAndMetadata(read.offset() + 1);
        producer.sendOffsetsToTransaction(Map.of(partition, next), consumer.groupMetadata());
        end(producer, ending);
      }
    }
  }

  private static void end(KafkaProducer<?, ?> producer, String ending) {
    if (ending.equals("commit")) {
      producer.commitTransaction();
    } else {
      producer.abortTransaction();
    }
    System.out.println("ended");
  }

  private static void acknowledged(RecordMetadata place, Exception error) {
    if (error != null) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    System.out.println("acked " + place.partition() + " " + place.offset());
  }

  private static void consume(Properties settings, String topic) {
    settings.put("auto.offset.reset", "earliest");
    var reader = new Thread(() -> INPUT.lines().count());
    reader.setDaemon(true);
    reader.start();
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      if (topic.startsWith("^")) {
        Patterns.subscribe(consumer, topic, new Driver());
      } else {
        consumer.subscribe(List.of(topic), new Driver());
      }
      while (reader.isAlive()) {
        for (var r : consumer.poll(Duration.ofMillis(100))) {
          System.out.println(
              "record " + r.partition() + " " + r.offset() + " " + r.key() + " " + r.value());
        }
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    partitions.forEach(p -> System.out.println("assigned " + p.partition()));
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    partitions.forEach(p -> System.out.println("revoked " + p.partition()));
  }
}
