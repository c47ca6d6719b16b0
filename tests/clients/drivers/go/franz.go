package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// noFallback fails the driver if franz-go goes back to the classic protocol, which it does in silence.
type noFallback struct{}

var _ kgo.HookBrokerWrite = noFallback{}

func (noFallback) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	const joinGroup = 11
	if key == joinGroup {
		log.Fatal("fell back to the classic protocol")
	}
}

// franzOptions adds what the job's settings ask for.
func franzOptions(j job, options ...kgo.Opt) []kgo.Opt {
	options = append(options, kgo.SeedBrokers(j.brokers...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)))
	if id, ok := j.settings["transactional.id"]; ok {
		options = append(options, kgo.TransactionalID(id))
	}
	if id, ok := j.settings["group.instance.id"]; ok {
		options = append(options, kgo.InstanceID(id))
	}
	if interval, ok := j.settings["heartbeat.interval.ms"]; ok {
		duration, err := time.ParseDuration(interval + "ms")
		check(err)
		options = append(options, kgo.HeartbeatInterval(duration))
	}
	if j.settings["isolation.level"] == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if j.settings["group.protocol"] == "consumer" {
		options = append(options, kgo.ServerSideBalancer(), kgo.WithHooks(noFallback{}))
	}
	if j.settings["group.remote.assignor"] == "range" {
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	}
	return append(options, franzLogin(j.settings)...)
}

func franzClient(j job, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(franzOptions(j, options...)...)
	check(err)
	return client
}

func franzProduce(j job) {
	options := []kgo.Opt{kgo.DefaultProduceTopic(j.topic)}
	if codec, ok := j.settings["compression.type"]; ok {
		options = append(options, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none":   kgo.NoCompression(),
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[codec]))
	}
	client := franzClient(j, options...)
	defer client.Close()
	headers := []kgo.RecordHeader{{Key: "tag", Value: []byte("sample")}}
	for key, value := range input() {
		record := &kgo.Record{Key: key, Value: value, Headers: headers}
		client.Produce(context.Background(), record, func(r *kgo.Record, err error) {
			check(err)
			fmt.Println("acked", r.Partition, r.Offset)
		})
	}
	check(client.Flush(context.Background()))
}

func franzReport(event string, moved map[string][]int32) {
	for _, partitions := range moved {
		report(event, partitions)
	}
}

func franzConsume(j job) {
	reporter := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			franzReport(event, moved)
		}
	}
	options := []kgo.Opt{
		kgo.ConsumeTopics(j.topic),
		kgo.ConsumerGroup(j.settings["group.id"]),
		kgo.OnPartitionsAssigned(reporter("assigned")),
		kgo.OnPartitionsLost(reporter("revoked")),
		// This replaces the default callback, whose job is to commit.
		kgo.OnPartitionsRevoked(func(ctx context.Context, c *kgo.Client, moved map[string][]int32) {
			if err := c.CommitUncommittedOffsets(ctx); err != nil {
				log.Print(err)
			}
			franzReport("revoked", moved)
		}),
	}
	if strings.HasPrefix(j.topic, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	client := franzClient(j, options...)
	defer client.Close()
	for ctx := untilInputEnds(); ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) {
			if !errors.Is(err, context.Canceled) {
				log.Print(err)
			}
		})
		fetches.EachRecord(func(r *kgo.Record) {
			fmt.Println("record", r.Partition, r.Offset, string(r.Key), string(r.Value))
		})
	}
}
