package load

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// consume is one member of the topic's group. It commits after each poll, until the context ends.
func (l *Load) consume(ctx context.Context, topic string) {
	client := l.NewClient(
		kgo.ConsumerGroup(topic),
		kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(10*time.Second),
		kgo.HeartbeatInterval(500*time.Millisecond),
		kgo.RebalanceTimeout(10*time.Second),
	)
	defer client.Close()
	for ctx.Err() == nil {
		l.poll(ctx, client)
		l.commit(ctx, client, topic)
		client.AllowRebalance()
		time.Sleep(100 * time.Millisecond)
	}
}

func (l *Load) poll(ctx context.Context, client *kgo.Client) {
	polling, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fetches := client.PollFetches(polling)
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
}

func (l *Load) noteConsumerError(topic string, err error) {
	if l.config.LogConsumerErrors {
		log.Printf("a consumer of %q was told: %v", topic, err)
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.stats.ConsumerErrors++
}

func (l *Load) commit(ctx context.Context, client *kgo.Client, topic string) {
	var lastRead []*kgo.Record
	for partition, next := range client.UncommittedOffsets()[topic] {
		lastRead = append(lastRead, &kgo.Record{
			Topic:       topic,
			Partition:   partition,
			Offset:      next.Offset - 1,
			LeaderEpoch: next.Epoch,
		})
	}
	if len(lastRead) == 0 {
		return
	}
	if err := client.CommitRecords(ctx, lastRead...); err != nil {
		// A commit is refused now and then, when the group has rebalanced.
		return
	}
	for _, record := range lastRead {
		l.history.Committed(partitionOf(record), record.Offset+1)
	}
}

// watchCommits checks the group's committed offsets again and again, until the context ends.
func (l *Load) watchCommits(ctx context.Context, topic string) {
	admin := kadm.NewClient(l.NewClient())
	defer admin.Close()
	for ctx.Err() == nil {
		// During a fault the request may fail, which is no violation.
		_, _ = l.fetchCommits(ctx, admin, topic)
		time.Sleep(200 * time.Millisecond)
	}
}

// fetchCommits returns the group's committed offset in each partition, and fails the run if one has gone back.
func (l *Load) fetchCommits(ctx context.Context, admin *kadm.Client, topic string) ([]int64, error) {
	var checks []func(int64) error
	for number := range l.config.Partitions {
		checks = append(checks, l.history.ExpectCommit(history.Partition{Topic: topic, Number: number}))
	}
	fetched, err := admin.FetchOffsets(ctx, topic)
	if err := errors.Join(err, fetched.Error()); err != nil {
		return nil, err
	}
	var offsets []int64
	for number, check := range checks {
		offset := fetched[topic][int32(number)].At
		l.run.Must(check(offset))
		offsets = append(offsets, offset)
	}
	return offsets, nil
}

// awaitCommitsAtEnd waits until the group has committed the high watermark of every partition.
func (l *Load) awaitCommitsAtEnd(topic string) {
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	admin := kadm.NewClient(l.NewClient())
	defer admin.Close()
	highWatermarks := l.highWatermarks(ctx, admin, topic)
	l.run.Await(func() error {
		committed, err := l.fetchCommits(ctx, admin, topic)
		if err != nil {
			return fmt.Errorf("fetching the offsets of group %s: %w", topic, err)
		}
		if !slices.Equal(committed, highWatermarks) {
			return fmt.Errorf("group %s has committed %v, not %v", topic, committed, highWatermarks)
		}
		return nil
	})
}
