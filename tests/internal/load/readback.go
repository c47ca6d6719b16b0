package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
)

const readBackTimeout = 5 * time.Minute

// CheckLogs reads every partition from its start with a new client, and compares it with the history.
// It may be called again after Finish, but not before.
func (l *Load) CheckLogs() {
	l.checkLogsAt(l.seeds())
}

// CheckLogsOfReader does the same with a read-only broker, once that has caught up.
func (l *Load) CheckLogsOfReader(address string) {
	ctx, cancel := context.WithTimeout(context.Background(), readBackTimeout)
	defer cancel()
	leader := kadm.NewClient(l.NewClient())
	defer leader.Close()
	reader := kadm.NewClient(l.NewClient(kgo.SeedBrokers(address)))
	defer reader.Close()
	for _, topic := range l.config.Topics {
		l.run.Await(func() error {
			if !slices.Equal(l.highWatermarks(ctx, reader, topic), l.highWatermarks(ctx, leader, topic)) {
				return errors.New("the read-only broker has not caught up")
			}
			return nil
		})
	}
	l.checkLogsAt([]string{address})
}

func (l *Load) checkLogsAt(seeds []string) {
	for _, topic := range l.config.Topics {
		for number, log := range l.readTopic(seeds, topic) {
			partition := history.Partition{Topic: topic, Number: int32(number)}
			l.run.Must(l.history.CheckLog(partition, log))
		}
	}
	if l.transactions != nil {
		l.transactions.checkLogsAt(seeds)
	}
}

// readTopic returns the records of each partition, up to its high watermark.
func (l *Load) readTopic(seeds []string, topic string) [][]history.Record {
	ctx, cancel := context.WithTimeout(context.Background(), readBackTimeout)
	defer cancel()
	client := l.NewClient(kgo.SeedBrokers(seeds...), kgo.ConsumeTopics(topic))
	defer client.Close()

	logs := make([][]history.Record, l.config.Partitions)
	nextOffsets := make([]int64, l.config.Partitions)
	for number, highWatermark := range l.highWatermarks(ctx, kadm.NewClient(client), topic) {
		for nextOffsets[number] < highWatermark {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				l.run.Fail("reading %s back, at offsets %v: %v", topic, nextOffsets, err)
			}
			fetches.EachRecord(func(record *kgo.Record) {
				logs[record.Partition] = append(logs[record.Partition], l.describe(record))
				nextOffsets[record.Partition] = record.Offset + 1
			})
		}
	}
	return logs
}

func (l *Load) highWatermarks(ctx context.Context, admin *kadm.Client, topic string) []int64 {
	listed, err := admin.ListEndOffsets(ctx, topic)
	l.run.Must(errors.Join(err, listed.Error()))
	var offsets []int64
	for number := range l.config.Partitions {
		offsets = append(offsets, listed[topic][number].Offset)
	}
	return offsets
}
