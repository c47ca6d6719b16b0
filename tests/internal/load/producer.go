package load

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// produce writes at a steady rate until the context ends, and then waits for every acknowledgement.
func (l *Load) produce(ctx context.Context, topic string, producer int) {
	limit := l.config.MaxUnacknowledged
	client := l.NewClient(append([]kgo.Opt{kgo.MaxBufferedRecords(limit)}, l.config.ProducerOptions...)...)
	defer client.Close()

	interval := time.Second / time.Duration(l.config.RecordsPerSecond)
	partitions := int64(l.config.Partitions)
	var produced int64
	for due := time.Now(); ctx.Err() == nil; due = due.Add(interval) {
		time.Sleep(time.Until(due))
		if client.BufferedProduceRecords() >= int64(limit) {
			continue
		}
		partition := history.Partition{Topic: topic, Number: int32(produced % partitions)}
		id := history.ID{Producer: producer, Sequence: produced / partitions}
		l.send(client, l.newRecord(partition, id))
		produced++
	}

	flushing, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	if err := client.Flush(flushing); err != nil {
		l.run.Fail("%d records are still unacknowledged: %v", l.Unacknowledged(), err)
	}
}

func (l *Load) send(client *kgo.Client, record *kgo.Record) {
	sent := time.Now()
	l.unacknowledged.Add(1)
	client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		described := l.describe(record)
		if err != nil {
			l.run.Fail("%v was refused in %v: %v", described.ID, partitionOf(record), err)
		}
		l.run.Must(l.history.Acknowledged(partitionOf(record), described))
		l.unacknowledged.Add(-1)
		l.acknowledged.Add(1)

		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.stats.LongestWait = max(l.stats.LongestWait, time.Since(sent))
	})
}
