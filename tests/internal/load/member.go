package load

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// localMember is a consumer of franz-go.
type localMember struct {
	*group
	client *kgo.Client
}

func (g *group) newLocalMember(usesConsumerProtocol bool) member {
	options := []kgo.Opt{
		kgo.ConsumerGroup(g.topic),
		kgo.ConsumeTopics(g.topic),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(10 * time.Second),
		kgo.HeartbeatInterval(500 * time.Millisecond),
		kgo.RebalanceTimeout(10 * time.Second),
		// This is the default, and outlasts any fault. A commit has no sequence number, so one that the client had
		// given up on could be stored after its retry and the next one, and take the offset back.
		kgo.RequestTimeoutOverhead(10 * time.Second),
	}
	if usesConsumerProtocol {
		options = append(options, kgo.ServerSideBalancer())
	} else if len(g.load.config.Libraries) > 0 {
		// It is the one assignor that both Java and librdkafka have by default.
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	}
	return localMember{group: g, client: g.load.NewClient(options...)}
}

func (m localMember) consume(ctx context.Context) int {
	defer m.client.AllowRebalance()
	count := m.poll(ctx)
	m.commit(ctx)
	return count
}

func (m localMember) Close() {
	m.client.Close()
}

func (m localMember) poll(ctx context.Context) int {
	l := m.load
	polling, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fetches := m.client.PollFetches(polling)
	fetches.EachError(func(topic string, _ int32, err error) {
		if _, isDataLoss := errors.AsType[*kgo.ErrDataLoss](err); isDataLoss {
			l.run.Fail("%v", err)
		}
		if !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			l.noteConsumerError(topic, err)
		}
	})
	fetches.EachRecord(func(record *kgo.Record) {
		l.run.Must(l.history.Read(partitionOf(record), l.describe(record)))
	})
	return fetches.NumRecords()
}

func (l *Load) noteConsumerError(topic string, err error) {
	l.failIfForbidden(err)
	if l.config.LogConsumerErrors {
		log.Printf("a consumer of %q was told: %v", topic, err)
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.stats.ConsumerErrors++
}

func (m localMember) commit(ctx context.Context) {
	var lastRead []*kgo.Record
	for partition, next := range m.client.UncommittedOffsets()[m.topic] {
		lastRead = append(lastRead, &kgo.Record{
			Topic:       m.topic,
			Partition:   partition,
			Offset:      next.Offset - 1,
			LeaderEpoch: next.Epoch,
		})
	}
	if len(lastRead) == 0 {
		return
	}
	if err := m.client.CommitRecords(ctx, lastRead...); err != nil {
		// A commit is refused now and then, when the group has rebalanced.
		m.load.failIfForbidden(err)
		return
	}
	for _, record := range lastRead {
		m.load.history.Committed(partitionOf(record), record.Offset+1)
	}
}
