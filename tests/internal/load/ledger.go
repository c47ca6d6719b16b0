package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
)

const (
	// LedgerPrefix opens each value of the ledger. The version's number and a semicolon follow.
	LedgerPrefix = "ledger:"

	keysPerProducer = 30
	tombstoneShare  = 0.2
)

// Ledger is a compacted topic that transactions write, and from which keys are erased. It has as many partitions as their
// other topics. Its methods are for after StartTransactions.
type Ledger struct {
	Topic      string
	Partitions int32
	// The topic's delete.retention.ms.
	TombstoneRetention time.Duration

	load       *Load
	history    *history.Keys
	scanner    Scanner
	lastNumber atomic.Int64

	mutex sync.Mutex
	// How often each of a producer's keys has been replaced by a new one.
	generations [][keysPerProducer]int
}

func (g *Ledger) open(l *Load, transactions *history.Transactions, producers int) {
	g.load = l
	g.history = history.NewKeys(transactions.Outcome)
	g.scanner = Scanner{Run: l.run, Client: l.NewClient()}
	g.generations = make([][keysPerProducer]int, producers)
}

// History is for the checks of other ways to read.
func (g *Ledger) History() *history.Keys {
	return g.history
}

// Written counts the versions that were sent.
func (g *Ledger) Written() int64 {
	return g.lastNumber.Load()
}

// randomSlot prefers low numbers. So some keys are written often, and others rest until their tombstones go.
func randomSlot() int {
	return rand.IntN(1 + rand.IntN(keysPerProducer))
}

func (g *Ledger) key(producer, slot int) string {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return fmt.Sprintf("key-%d-%d-%d", producer, slot, g.generations[producer][slot])
}

// write adds up to two records to an open transaction.
func (g *Ledger) write(ctx context.Context, client transactionalClient, id history.TransactionID) error {
	for range rand.IntN(3) {
		slot := randomSlot()
		version := history.Version{
			Key:         g.key(id.Producer, slot),
			Partition:   history.Partition{Topic: g.Topic, Number: int32(slot) % g.Partitions},
			Transaction: id,
			Number:      g.lastNumber.Add(1),
			IsTombstone: rand.Float64() < tombstoneShare,
		}
		record := &kgo.Record{Topic: g.Topic, Partition: version.Partition.Number, Key: []byte(version.Key)}
		if !version.IsTombstone {
			record.Value = g.load.pad(fmt.Appendf(nil, "%s%d;", LedgerPrefix, version.Number))
		}
		version.Checksum = checksum(record)
		acknowledged := g.history.Send(version)
		if err := client.produce(ctx, []*kgo.Record{record}); err != nil {
			return err
		}
		acknowledged(record.Offset)
	}
	return nil
}

// EraseRandomKey repeats an attempt until it succeeds, and returns the key.
func (g *Ledger) EraseRandomKey(attempt func(key string) error) string {
	producer := rand.IntN(len(g.generations))
	slot := randomSlot()
	key := g.key(producer, slot)
	// A failed attempt may erase any later record of the key, so nothing could be expected of those.
	replaceKey := sync.OnceFunc(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		g.generations[producer][slot]++
	})
	g.load.run.Await(func() error {
		answered := g.history.Erase(key)
		if err := attempt(key); err != nil {
			replaceKey()
			return err
		}
		answered()
		return nil
	})
	return key
}

// Check reads every partition at both isolation levels, and returns the read_committed scans.
func (g *Ledger) Check() []history.Scan {
	var scans []history.Scan
	for number := range g.Partitions {
		partition := history.Partition{Topic: g.Topic, Number: number}
		all := g.scan(partition, ReadUncommitted)
		g.load.run.Must(g.history.CheckNotErased(all.Began, all.Records))
		committed := g.scan(partition, ReadCommitted)
		g.load.run.Must(g.history.CheckScan(committed))
		scans = append(scans, committed)
	}
	return scans
}

func (g *Ledger) scan(partition history.Partition, isolation Isolation) history.Scan {
	began := time.Now()
	scan := history.Scan{Partition: partition, Began: g.history.Now()}
	records, end := g.scanner.Scan(partition, isolation)
	scan.End = end
	scan.IsSlow = time.Since(began) >= g.TombstoneRetention
	for _, record := range WithoutMarkers(records) {
		keyed := history.KeyedRecord{Key: string(record.Key), Offset: record.Offset, Checksum: checksum(record)}
		scan.Records = append(scan.Records, keyed)
	}
	return scan
}
