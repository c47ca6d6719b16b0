package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func franzClient(j job, options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(j.brokers...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)))
	if mechanism, ok := j.settings["sasl.mechanism"]; ok {
		pem, err := os.ReadFile(j.settings["ssl.ca.location"])
		check(err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(pem)
		user := j.settings["sasl.username"]
		password := j.settings["sasl.password"]
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
			kgo.SASL(map[string]sasl.Mechanism{
				"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
				"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
				"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
			}[mechanism]))
	}
	client, err := kgo.NewClient(options...)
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
	id, transactional := j.settings["transactional.id"]
	if transactional {
		options = append(options, kgo.TransactionalID(id))
	}
	client := franzClient(j, options...)
	defer client.Close()
	if transactional {
		check(client.BeginTransaction())
	}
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

func franzConsume(j job) {
	reporter := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			report(event, moved[j.topic])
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
			report("revoked", moved[j.topic])
		}),
	}
	if j.settings["isolation.level"] == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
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
