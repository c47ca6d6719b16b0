package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/load"
)

// This topic has one partition.
const movedTopic = "moved"

func timeMoves(c *cluster, clients *load.Load) {
	c.mustCommand("topic", "create", movedTopic)
	client := clients.NewClient(
		kgo.DefaultProduceTopic(movedTopic),
		kgo.MaxBufferedRecords(64),
		kgo.ProduceRequestTimeout(20*time.Second),
	)
	defer client.Close()

	writeMegabytes(c, client, 300)
	archive(c)
	timeMove(c, client, "300 MB archived")

	writeMegabytes(c, client, 1050)
	timeMove(c, client, "A full active segment")

	writeMegabytes(c, client, 1650)
	archive(c)
	timeMove(c, client, "3 GB archived")
}

func writeMegabytes(c *cluster, client *kgo.Client, megabytes int) {
	const valueBytes = 100_000
	ctx := context.Background()
	for range megabytes * (1_000_000 / valueBytes) {
		value := make([]byte, valueBytes)
		rand.Read(value)
		client.Produce(ctx, &kgo.Record{Value: value}, func(_ *kgo.Record, err error) { c.run.Must(err) })
	}
	c.run.Must(client.Flush(ctx))
}

func archive(c *cluster) {
	c.mustCommand("offload")
	// Otherwise the move would be timed while the system writes out the S3 server's files.
	syscall.Sync()
}

// timeMove moves the partition to the next broker, while the client writes to it.
func timeMove(c *cluster, client *kgo.Client, what string) {
	var topic struct {
		Partitions []struct {
			Leader int `json:"broker"`
		}
	}
	c.run.Must(c.brokers[0].Get("/v1/topics/"+movedTopic, &topic))
	destination := topic.Partitions[0].Leader%brokerCount + 1

	bytesBefore := bucketBytes(c)
	began := time.Now()
	var took time.Duration
	moved := make(chan struct{})
	go func() {
		c.mustCommand("cluster", "move", movedTopic, "--partition", "0", "--to", strconv.Itoa(destination))
		took = time.Since(began)
		close(moved)
	}()
	pause := longestWrite(c, client, moved)
	megabytes := float64(bucketBytes(c)-bytesBefore) / 1e6
	fmt.Printf("%s: moved in %.2f s and %.1f MB of bucket traffic; writes paused for %.2f s\n",
		what, took.Seconds(), megabytes, pause.Seconds())
}

// longestWrite writes one record at a time until the move is over, and one more after it. It returns the longest wait.
func longestWrite(c *cluster, client *kgo.Client, moved <-chan struct{}) time.Duration {
	timeWrite := func() time.Duration {
		sent := time.Now()
		c.run.Must(client.ProduceSync(context.Background(), &kgo.Record{}).FirstErr())
		return time.Since(sent)
	}
	var longest time.Duration
	for {
		longest = max(longest, timeWrite())
		select {
		case <-moved:
			return max(longest, timeWrite())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func bucketBytes(c *cluster) int64 {
	var total int64
	for _, b := range c.brokers {
		total += b.toBucket.bytes.Load()
	}
	return total
}
