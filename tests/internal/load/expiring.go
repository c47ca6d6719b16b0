package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

const (
	// ExpiringPrefix opens each value of the expiring topic. The record's offset and a semicolon follow.
	ExpiringPrefix = "expiring:"

	expiringInterval = 100 * time.Millisecond
)

// Expiring is a lone producer of a topic with retention, and a reader of the oldest records that must still be there.
type Expiring struct {
	load       *Load
	topic      string
	partitions int32
	history    *history.Retention

	stop    context.CancelFunc
	clients sync.WaitGroup
}

// StartExpiring takes a topic that exists, and its retention.ms.
func (l *Load) StartExpiring(topic string, partitions int32, retention time.Duration) *Expiring {
	ctx, stop := context.WithCancel(context.Background())
	e := &Expiring{load: l, topic: topic, partitions: partitions, history: history.NewRetention(retention), stop: stop}
	e.clients.Go(func() { e.produce(ctx) })
	e.clients.Go(func() { e.watch(ctx) })
	return e
}

func expiringID(offset int64) []byte {
	return fmt.Appendf(nil, "%s%d;", ExpiringPrefix, offset)
}

func (e *Expiring) produce(ctx context.Context) {
	run := e.load.run
	client := e.load.NewClient()
	defer client.Close()
	for produced := int64(0); ctx.Err() == nil; produced++ {
		offset := produced / int64(e.partitions)
		number := int32(produced % int64(e.partitions))
		record := &kgo.Record{Topic: e.topic, Partition: number, Value: e.load.pad(expiringID(offset))}
		sent := time.Now()
		client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
			run.Must(err)
			if record.Offset != offset {
				run.Fail("%v: %d in place of %d, in %v", history.ErrWrongOffset, record.Offset, offset, partitionOf(record))
			}
			e.history.Acknowledged(partitionOf(record), offset, sent)
		})
		time.Sleep(expiringInterval)
	}
	flushing, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	run.Must(client.Flush(flushing))
}

func (e *Expiring) watch(ctx context.Context) {
	scanner := Scanner{Run: e.load.run, Client: e.load.NewClient()}
	defer scanner.Client.Close()
	for turn := int32(0); ctx.Err() == nil; turn++ {
		e.load.run.Must(e.checkKept(scanner, history.Partition{Topic: e.topic, Number: turn % e.partitions}))
		time.Sleep(time.Second)
	}
}

func (e *Expiring) checkKept(scanner Scanner, p history.Partition) error {
	offset, exists := e.history.FirstKept(p, time.Now())
	if !exists {
		return nil
	}
	fetched, _, err := scanner.Fetch(p, offset, ReadUncommitted)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return e.history.GoneBefore(p, offset+1, time.Now())
	}
	if err != nil || len(fetched.Records) == 0 {
		// During a fault the request may fail, which is no violation.
		return nil
	}
	for _, record := range fetched.Records {
		if !bytes.HasPrefix(record.Value, expiringID(record.Offset)) {
			return fmt.Errorf("%w: %q is at offset %d of %v", history.ErrWrongOffset, record.Value, record.Offset, p)
		}
	}
	return e.history.GoneBefore(p, max(fetched.LogStartOffset, fetched.Records[0].Offset), time.Now())
}

// Finish stops the producer, and waits until all has expired. It returns how many records that is.
func (e *Expiring) Finish() (expired int64) {
	e.stop()
	e.clients.Wait()
	admin := kadm.NewClient(e.load.NewClient())
	defer admin.Close()
	e.load.run.Await(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		defer cancel()
		starts, startError := admin.ListStartOffsets(ctx, e.topic)
		ends, endError := admin.ListEndOffsets(ctx, e.topic)
		if err := errors.Join(startError, endError, starts.Error(), ends.Error()); err != nil {
			return err
		}
		var left []int64
		expired = 0
		for number := range e.partitions {
			first := starts[e.topic][number].Offset
			e.load.run.Must(e.history.GoneBefore(history.Partition{Topic: e.topic, Number: number}, first, time.Now()))
			left = append(left, ends[e.topic][number].Offset-first)
			expired += first
		}
		if slices.Max(left) > 0 {
			return fmt.Errorf("the partitions of %s still have %v records", e.topic, left)
		}
		return nil
	})
	return expired
}
