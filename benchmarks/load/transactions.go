package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	perTransaction = flag.Int("per-transaction", 4, "transact: records in each, over the partitions in turn")
	abortEvery     = flag.Int("abort-every", 0, "transact: abort one of this many; 0 for none")
	isolation      = flag.String("isolation", "", "consume: committed or uncommitted, for a topic that transact wrote")
)

// Only the records of aborted transactions have this key, so that a reader can tell them.
const abortedKey = "aborted"

// transact has each writer run one transaction after another. Its times are from a transaction's start to its end, and
// leave out getting the producer ids.
func transact(ctx context.Context) report {
	var clients []*kgo.Client
	for writer := range *writers {
		client := connect(
			kgo.TransactionalID(fmt.Sprint(*topic, "-", writer)),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			// Each transaction's records go in one request.
			kgo.ManualFlushing(),
		)
		for _, _, err := client.ProducerID(ctx); err != nil; _, _, err = client.ProducerID(ctx) {
			// Kafka creates its coordinators' topic at the first request.
			log.Print(err)
			must(ctx.Err())
			time.Sleep(time.Second)
		}
		clients = append(clients, client)
	}

	waits := make([]float64, *records / *perTransaction)
	var next, committed atomic.Int64
	var group sync.WaitGroup
	start := time.Now()
	for _, client := range clients {
		group.Go(func() {
			for n := int(next.Add(1)); n <= len(waits); n = int(next.Add(1)) {
				commits := *abortEvery == 0 || n%*abortEvery != 0
				began := time.Now()
				transactOnce(ctx, client, (n-1)**perTransaction, commits)
				waits[n-1] = millisecondsSince(began)
				if commits {
					committed.Add(int64(*perTransaction))
				}
			}
		})
	}
	group.Wait()
	rate := float64(len(waits)) / time.Since(start).Seconds()
	out := percentiles(waits)
	out["transactions"] = float64(len(waits))
	out["transactions_per_s"] = rate
	out["committed_records"] = float64(committed.Load())
	return out
}

func transactOnce(ctx context.Context, client *kgo.Client, firstRecord int, commits bool) {
	must(client.BeginTransaction())
	for n := firstRecord; n < firstRecord+*perTransaction; n++ {
		r := record(n)
		r.Partition = int32(n % *partitions)
		if !commits {
			r.Key = []byte(abortedKey)
		}
		client.Produce(ctx, r, func(_ *kgo.Record, err error) { must(err) })
	}
	must(client.Flush(ctx))
	must(client.EndTransaction(ctx, kgo.TransactionEndTry(commits)))
}

func isolationLevel() kgo.IsolationLevel {
	switch *isolation {
	case "committed":
		return kgo.ReadCommitted()
	case "uncommitted", "":
	default:
		log.Fatalf("-isolation takes committed or uncommitted, not %q", *isolation)
	}
	return kgo.ReadUncommitted()
}
