package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
)

// committedReader reads the transactions' topics from their start, with read_committed.
type committedReader struct {
	transactions *transactions
	client       *kgo.Client

	mutex   sync.Mutex
	reading []history.Write
	next    offsets
	// It says why a reader has not reached the end.
	lastError error
}

func (t *transactions) startReader(seeds []string) *committedReader {
	client := t.load.NewClient(
		kgo.SeedBrokers(seeds...),
		kgo.ConsumeTopics(t.config.Topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A partition ends with a marker, so only these show that its end is reached.
		kgo.KeepControlRecords(),
		// Many fetches then begin or end inside a transaction.
		kgo.FetchMaxPartitionBytes(8<<10),
	)
	r := &committedReader{transactions: t, client: client, next: offsets{}}
	go func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			r.note(fetches)
		}
	}()
	return r
}

func (r *committedReader) note(fetches kgo.Fetches) {
	load := r.transactions.load
	r.mutex.Lock()
	defer r.mutex.Unlock()
	fetches.EachError(func(_ string, _ int32, err error) {
		if _, isDataLoss := errors.AsType[*kgo.ErrDataLoss](err); isDataLoss {
			load.run.Fail("%v", err)
		}
		r.lastError = err
	})
	fetches.EachRecord(func(record *kgo.Record) {
		r.next[partitionOf(record)] = record.Offset + 1
		if !record.Attrs.IsControl() {
			write := load.describeWrite(record)
			load.run.Must(r.transactions.history.Read(write))
			r.reading = append(r.reading, write)
		}
	})
}

// finishAt waits until the reader has reached these offsets, and checks all that it has read.
func (r *committedReader) finishAt(ends offsets) {
	run := r.transactions.load.run
	run.Await(func() error { return r.checkReached(ends) })
	r.client.Close()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	run.Must(r.transactions.history.CheckReading(r.reading))
}

func (r *committedReader) checkReached(ends offsets) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for partition, end := range ends {
		isRead := slices.Contains(r.transactions.config.Topics, partition.Topic)
		if next := r.next[partition]; isRead && next < end {
			return fmt.Errorf("a read_committed reader is at offset %d of %d in %v; its last error: %v",
				next, end, partition, r.lastError)
		}
	}
	return nil
}
