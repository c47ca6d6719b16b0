package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// They are not measured: the consumer opens its fetch session meanwhile.
	warmRecords = 20
	// A prime, so that records go all over the partitions.
	partitionStride = 7919
)

// fetchBytes counts Fetch requests and responses. It is a kgo.HookBrokerE2E.
type fetchBytes struct{ atomic.Int64 }

func (f *fetchBytes) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.Fetch.Int16() {
		f.Add(int64(e2e.BytesWritten + e2e.BytesRead))
	}
}

// trickle polls every partition of the topics, which -topic lists with commas, while single records come in. Each is read
// before the next is written, so that no broker gains by falling behind.
func trickle(ctx context.Context) report {
	topics := strings.Split(*topic, ",")
	producer := connect(kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var traffic fetchBytes
	consumer := connect(
		kgo.ConsumePartitions(endsOf(ctx, producer, topics)), kgo.FetchMaxWait(500*time.Millisecond), kgo.WithHooks(&traffic),
	)
	pass := func(count int) {
		pace := time.NewTicker(time.Second / time.Duration(*rate))
		defer pace.Stop()
		for n := range count {
			<-pace.C
			sent := record(n)
			sent.Topic = topics[n%len(topics)]
			sent.Partition = int32(n * partitionStride % *partitions)
			must(producer.ProduceSync(ctx, sent).FirstErr())
			must(awaitOnly(ctx, consumer, sent))
		}
	}

	pass(warmRecords)
	cpu, bytes := cpuSeconds(*pid), traffic.Load()
	pass(*records)
	return report{
		"cpu_ms_per_record":      (cpuSeconds(*pid) - cpu) * 1000 / float64(*records),
		"fetch_bytes_per_record": float64(traffic.Load()-bytes) / float64(*records),
	}
}

func endsOf(ctx context.Context, client *kgo.Client, topics []string) map[string]map[int32]kgo.Offset {
	listed, err := kadm.NewClient(client).ListEndOffsets(ctx, topics...)
	must(errors.Join(err, listed.Error()))
	return listed.KOffsets()
}

func awaitOnly(ctx context.Context, consumer *kgo.Client, sent *kgo.Record) error {
	var read []*kgo.Record
	for len(read) == 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		read = fetches.Records()
	}
	if r := read[0]; len(read) > 1 || r.Topic != sent.Topic || r.Partition != sent.Partition || r.Offset != sent.Offset {
		return fmt.Errorf("wanted offset %d of %s-%d, got %d records from offset %d of %s-%d",
			sent.Offset, sent.Topic, sent.Partition, len(read), r.Offset, r.Topic, r.Partition)
	}
	return nil
}
