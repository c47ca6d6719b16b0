import java.io.IOException;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** Counts words with Kafka Streams until its input ends: BROKER IN OUT STATE [SETTING=VALUE]... */
final class WordCount {
  public static void main(String[] args) throws IOException {
    var settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", args[1]);
    settings.put("state.dir", args[3]);
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // Counts are emitted at each commit, by default every 30 seconds.
    settings.put("commit.interval.ms", 200);
    // Streams stays in its group when it closes; a static member's successor need not wait.
    settings.put("group.instance.id", "counter");
    for (var setting : List.of(args).subList(4, args.length)) {
      var pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }

    var builder = new StreamsBuilder();
    builder.<String, String>stream(args[1])
        .flatMapValues(line -> List.of(line.split(" ")))
        .groupBy((key, word) -> word)
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to(args[2]);
    try (var streams = new KafkaStreams(builder.build(), settings)) {
      streams.start();
      System.in.readAllBytes();
    }
  }
}
