import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** RocketMQ's side of the load: each writer sends a batch at a time, and waits for the answer. */
public class RocketLoad {
  /** Takes the name server's port, a topic, records, their size, a batch's records and writers. */
  public static void main(String[] args) throws Exception {
    var producer = new DefaultMQProducer("load");
    producer.setNamesrvAddr("127.0.0.1:" + args[0]);
    producer.setSendMsgTimeout(30_000);
    producer.start();
    byte[] body = new byte[Integer.parseInt(args[3])];
    new Random(1).nextBytes(body);

    int records = Integer.parseInt(args[2]);
    int batch = Integer.parseInt(args[4]);
    var next = new AtomicInteger();
    Callable<Void> writer =
        () -> {
          for (int first; (first = next.getAndAdd(batch)) < records; ) {
            List<Message> messages = new ArrayList<>();
            for (int n = first; n < Math.min(first + batch, records); n++) {
              messages.add(new Message(args[1], body));
            }
            var result = batch == 1 ? producer.send(messages.get(0)) : producer.send(messages);
            if (result.getSendStatus() != SendStatus.SEND_OK) {
              throw new IllegalStateException(result.toString());
            }
          }
          return null;
        };
    int writers = Integer.parseInt(args[5]);
    var pool = Executors.newFixedThreadPool(writers);
    long start = System.nanoTime();
    try {
      for (var done : pool.invokeAll(Collections.nCopies(writers, writer))) {
        done.get();
      }
      System.out.println(records * 1e9 / (System.nanoTime() - start));
    } finally {
      pool.shutdown();
      producer.shutdown();
    }
  }
}
