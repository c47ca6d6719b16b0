package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	// For each of a topic's two producers.
	recordsASecond = 200
	requestTimeout = 2 * time.Second
)

// load has two idempotent producers and a group of two consumers for each topic. The group has the topic's name.
type load struct {
	c       *cluster
	topics  []string
	history *history
	// Ends the producers, and then everything.
	stopProducing, stop context.CancelFunc
	producing           sync.WaitGroup
	// Since it was last reset: the longest wait for an acknowledgement, and the errors that consumers were given.
	longestWait, errors atomic.Int64
}

// connect gives a client with short back-offs.
func connect(c *cluster, extra ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.seeds()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.StopProducerOnDataLossDetected(),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(requestTimeout / 2), kgo.RequestTimeoutOverhead(requestTimeout / 2),
		kgo.RequestRetries(1000), kgo.UnknownTopicRetries(-1), kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		// A broker may be killed just as it has accepted a connection.
		kgo.AlwaysRetryEOF(),
	}, extra...)...)
	c.must(err)
	return client
}

func startLoad(c *cluster, levels []string) *load {
	l := &load{c: c, topics: levels, history: newHistory()}
	all, stop := context.WithCancel(context.Background())
	producing, stopProducing := context.WithCancel(all)
	l.stop, l.stopProducing = stop, stopProducing
	for _, topic := range levels {
		c.must(c.run(c.brokers[0], "topic", "create", topic, "--partitions", strconv.Itoa(partitions), "--set", "durability="+topic))
		for number := range 2 {
			l.producing.Go(func() { l.produce(producing, topic, number) })
			go l.consume(all, topic)
		}
		go l.watchCommits(all, topic)
	}
	return l
}

func markOf(r *kgo.Record) (m mark) {
	_, _ = fmt.Sscan(string(r.Value), &m.producer, &m.sequence)
	return m
}

func (l *load) tell(r *kgo.Record) {
	l.c.must(l.history.tell(partition{r.Topic, r.Partition}, r.Offset, markOf(r)))
}

func (l *load) produce(ctx context.Context, topic string, producer int) {
	client, tick := connect(l.c), time.Tick(time.Second/recordsASecond)
	defer client.Close()
	for n := 0; ctx.Err() == nil; n++ {
		sent := <-tick
		value := fmt.Appendf(nil, "%d %d %*s", producer, n/partitions, n%300, "")
		client.Produce(context.Background(), &kgo.Record{Topic: topic, Partition: int32(n % partitions), Value: value}, func(r *kgo.Record, err error) {
			l.c.must(err)
			l.tell(r)
			if wait := int64(time.Since(sent)); wait > l.longestWait.Load() {
				l.longestWait.Store(wait)
			}
		})
	}
	flushing, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	l.c.must(client.Flush(flushing))
}

func (l *load) consume(ctx context.Context, topic string) {
	client := connect(l.c, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(10*time.Second), kgo.HeartbeatInterval(500*time.Millisecond), kgo.RebalanceTimeout(10*time.Second))
	for ctx.Err() == nil {
		polling, cancel := context.WithTimeout(ctx, time.Second)
		fetches := client.PollFetches(polling)
		cancel()
		fetches.EachError(func(_ string, _ int32, err error) {
			if lost := (*kgo.ErrDataLoss)(nil); errors.As(err, &lost) {
				l.c.fail("%v", err)
			} else if !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
				l.errors.Add(1)
				if *measure != "" {
					log.Printf("a consumer of %s was told: %v", topic, err)
				}
			}
		})
		fetches.EachRecord(l.tell)
		// A commit is refused now and then, when the group has moved on.
		if read := client.UncommittedOffsets()[topic]; len(read) > 0 && commit(ctx, client, topic, read) {
			for number, next := range read {
				l.history.commit(partition{topic, number}, next.Offset)
			}
		}
		client.AllowRebalance()
		time.Sleep(100 * time.Millisecond)
	}
}

func commit(ctx context.Context, client *kgo.Client, topic string, read map[int32]kgo.EpochOffset) bool {
	var last []*kgo.Record
	for number, next := range read {
		last = append(last, &kgo.Record{Topic: topic, Partition: number, Offset: next.Offset - 1, LeaderEpoch: next.Epoch})
	}
	return client.CommitRecords(ctx, last...) == nil
}

// commits asks for a group's commits, and checks that none has gone back.
func (l *load) commits(ctx context.Context, admin *kadm.Client, topic string) (offsets [partitions]int64, err error) {
	var checks [partitions]func(int64) error
	for number := range checks {
		checks[number] = l.history.expectCommit(partition{topic, int32(number)})
	}
	found, err := admin.FetchOffsets(ctx, topic)
	if err = errors.Join(err, found.Error()); err != nil {
		return offsets, err
	}
	for number, check := range checks {
		offsets[number] = found[topic][int32(number)].At
		l.c.must(check(offsets[number]))
	}
	return offsets, nil
}

func (l *load) watchCommits(ctx context.Context, topic string) {
	for admin := kadm.NewClient(connect(l.c)); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		_, _ = l.commits(ctx, admin, topic)
	}
}

// finish waits until every record is acknowledged and each group has committed all, and then reads everything again.
func (l *load) finish() string {
	l.stopProducing()
	l.producing.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	total := int64(0)
	for _, topic := range l.topics {
		client := connect(l.c, kgo.ConsumeTopics(topic))
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
		l.c.must(errors.Join(err, ends.Error()))
		var marks [partitions][]mark
		for number := range int32(partitions) {
			end := ends[topic][number].Offset
			for int64(len(marks[number])) < end {
				fetches := client.PollFetches(ctx)
				l.c.must(fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) { marks[r.Partition] = append(marks[r.Partition], markOf(r)) })
			}
			l.c.must(l.history.check(partition{topic, number}, marks[number]))
			l.c.until(func() error {
				if found, err := l.commits(ctx, kadm.NewClient(client), topic); err != nil || found[number] != end {
					return fmt.Errorf("group %s is at %v, and not at %d in partition %d: %v", topic, found, end, number, err)
				}
				return nil
			})
			total += end
		}
	}
	l.stop()
	return fmt.Sprintf("%d records, each acknowledged, consumed and kept once and in order", total)
}
