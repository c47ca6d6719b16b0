import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.Optional;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Counts values with Flink, and writes "VALUE COUNT" for each: BROKER IN OUT CHECKPOINTS. */
final class FlinkCount {
  public static void main(String[] args) throws Exception {
    var source =
        KafkaSource.<String>builder()
            .setBootstrapServers(args[0])
            .setTopics(args[1])
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
    var sink =
        KafkaSink.<String>builder()
            .setBootstrapServers(args[0])
            .setRecordSerializer(
                KafkaRecordSerializationSchema.<String>builder()
                    .setTopic(args[2])
                    .setValueSerializationSchema(new SimpleStringSchema())
                    .build())
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(args[2])
            // Flink asks for an hour, which is over a broker's default limit.
            .setProperty("transaction.timeout.ms", "900000")
            .build();
    var job = StreamExecutionEnvironment.createLocalEnvironment(2, settings(Path.of(args[3])));
    job.fromSource(source, WatermarkStrategy.noWatermarks(), "words")
        .map(word -> Tuple2.of(word, 1), Types.TUPLE(Types.STRING, Types.INT))
        .keyBy(count -> count.f0, Types.STRING)
        .sum(1)
        .map(count -> count.f0 + " " + count.f1, Types.STRING)
        .sinkTo(sink);
    job.execute();
  }

  private static Configuration settings(Path checkpoints) throws Exception {
    var settings = new Configuration();
    settings.setString("rest.bind-address", "127.0.0.1");
    settings.setString("rest.address", "127.0.0.1");
    settings.setString("jobmanager.bind-host", "127.0.0.1");
    settings.setString("taskmanager.bind-host", "127.0.0.1");
    settings.setString("execution.checkpointing.interval", "1s");
    settings.setString("execution.checkpointing.dir", checkpoints.toUri().toString());
    newestIn(checkpoints)
        .ifPresent(last -> settings.setString("execution.state-recovery.path", last.toString()));
    return settings;
  }

  private static Optional<Path> newestIn(Path checkpoints) throws Exception {
    try (var files = Files.walk(checkpoints)) {
      return files
          .filter(file -> file.endsWith("_metadata"))
          .max(Comparator.comparing(file -> file.toFile().lastModified()));
    }
  }
}
