import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;

/** The part of the driver that needs a 4.x client: a pattern that the broker matches. */
final class Patterns {
  static void subscribe(
      KafkaConsumer<?, ?> consumer, String pattern, ConsumerRebalanceListener listener) {
    consumer.subscribe(new SubscriptionPattern(pattern), listener);
  }
}
