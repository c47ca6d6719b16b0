package load

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/remote"
	"tierlog/tests/internal/servers"
)

// producer is the part of kgo.Client that a remote producer has too.
type producer interface {
	Produce(context.Context, *kgo.Record, func(*kgo.Record, error))
	BufferedProduceRecords() int64
	Flush(context.Context) error
	Close()
}

func (l *Load) newProducer(library *remote.Library) producer {
	if library == nil {
		limit := kgo.MaxBufferedRecords(l.config.MaxUnacknowledged)
		return l.NewClient(append([]kgo.Opt{limit}, l.config.ProducerOptions...)...)
	}
	client, err := library.NewProducer(l.seeds(), l.login())
	l.run.Must(err)
	return client
}

// produce writes at a steady rate until the context ends, and then waits for every acknowledgement.
func (l *Load) produce(ctx context.Context, topic string, producer int, library *remote.Library) {
	limit := l.config.MaxUnacknowledged
	client := l.newProducer(library)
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

func (l *Load) send(client producer, record *kgo.Record) {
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
