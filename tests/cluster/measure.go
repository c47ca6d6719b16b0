package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func show(what string, times []time.Duration) {
	slices.Sort(times)
	fmt.Printf("%s: median %.2f s, worst %.2f s of %d\n", what, times[len(times)/2].Seconds(), slices.Max(times).Seconds(), len(times))
}

// writeEverywhere gives the time that a new client takes to write to each partition of the topic "probe".
func writeEverywhere(c *cluster, seeds []string) time.Duration {
	began, client := time.Now(), connect(c, kgo.SeedBrokers(seeds...))
	defer client.Close()
	var records []*kgo.Record
	for number := range int32(3) {
		records = append(records, &kgo.Record{Topic: "probe", Partition: number})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c.must(client.ProduceSync(ctx, records...).FirstErr())
	return time.Since(began)
}

func timeFailovers(c *cluster, l *load) {
	c.must(c.run(c.brokers[0], "topic", "create", "probe", "--partitions", "3"))
	calm := func() {
		c.settle()
		time.Sleep(2 * requestTimeout)
	}
	calm()
	// Strikes each broker in turn, and shows the waits of a new client and of those that were running.
	each := func(what string, rounds int, strike, mend func(*broker)) {
		var fresh, running []time.Duration
		l.errors.Store(0)
		for round := range rounds {
			b := c.brokers[round%3]
			l.longestWait.Store(0)
			strike(b)
			fresh = append(fresh, writeEverywhere(c, slices.Delete(c.seeds(), round%3, round%3+1)))
			time.Sleep(requestTimeout)
			running = append(running, time.Duration(l.longestWait.Load()))
			mend(b)
			calm()
		}
		show(what+", a new client", fresh)
		show(what+", running clients", running)
		fmt.Printf("%s: %d errors reached the consumers, and none the producers\n", what, l.errors.Load())
	}
	each("Killed and wiped", 6, func(b *broker) { b.signal(syscall.SIGKILL) }, func(b *broker) {
		b.end(syscall.SIGKILL)
		c.must(os.RemoveAll(b.disk))
		b.start()
	})
	each("Frozen", 3, func(b *broker) { b.signal(syscall.SIGSTOP) }, func(b *broker) { b.signal(syscall.SIGCONT) })
	each("Restarted", 3, func(b *broker) { b.end(syscall.SIGTERM) }, (*broker).start)
}

func timeMoves(c *cluster) {
	first, ctx := c.brokers[0], context.Background()
	c.must(c.run(first, "topic", "create", "moved"))
	client := connect(c, kgo.DefaultProduceTopic("moved"), kgo.MaxBufferedRecords(64), kgo.ProduceRequestTimeout(20*time.Second))
	value := make([]byte, 100_000)
	write := func(megabytes int) {
		for range 10 * megabytes {
			_, _ = rand.NewChaCha8([32]byte{byte(rand.Int()), byte(rand.Int()), byte(rand.Int())}).Read(value)
			client.Produce(ctx, &kgo.Record{Value: slices.Clone(value)}, func(_ *kgo.Record, err error) { c.must(err) })
		}
		c.must(client.Flush(ctx))
	}
	traffic := func() (bytes int64) {
		for _, b := range c.brokers {
			bytes += b.bucket.bytes.Load()
		}
		return bytes
	}
	// Moves the partition to the next broker, while a client writes to it.
	move := func(what string) {
		var topic struct{ Partitions []struct{ Broker int } }
		c.must(first.get("/v1/topics/moved", &topic))
		moved, pause, began, before := make(chan time.Duration), time.Duration(0), time.Now(), traffic()
		go func() {
			c.must(c.run(first, "cluster", "move", "moved", "--partition", "0", "--to", strconv.Itoa(topic.Partitions[0].Broker%3+1)))
			moved <- time.Since(began)
		}()
		for took := time.Duration(0); ; {
			sent := time.Now()
			c.must(client.ProduceSync(ctx, &kgo.Record{}).FirstErr())
			if pause = max(pause, time.Since(sent)); took > 0 {
				fmt.Printf("%s: moved in %.2f s and %.1f MB of bucket traffic; writes paused for %.2f s\n",
					what, took.Seconds(), float64(traffic()-before)/1e6, pause.Seconds())
				return
			}
			select {
			case took = <-moved:
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	archive := func() {
		c.must(c.run(first, "offload"))
		syscall.Sync()
	}
	write(300)
	archive()
	move("300 MB archived")
	write(1050)
	move("A full active segment")
	write(1650)
	archive()
	move("3 GB archived")
}
