package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/load"
)

// This topic has a partition on each broker.
const probeTopic = "probe"

// outage is one way for a broker to go away and come back.
type outage struct {
	name   string
	rounds int
	begin  func(*broker)
	end    func(*broker)
}

var outages = []outage{
	{
		name:   "Killed and wiped",
		rounds: 6,
		begin:  func(b *broker) { b.Signal(syscall.SIGKILL) },
		end: func(b *broker) {
			b.Kill()
			b.WipeDisk()
			b.Start()
		},
	},
	{
		name:   "Frozen",
		rounds: 3,
		begin:  func(b *broker) { b.Signal(syscall.SIGSTOP) },
		end:    func(b *broker) { b.Signal(syscall.SIGCONT) },
	},
	{
		name:   "Restarted",
		rounds: 3,
		begin:  func(b *broker) { _ = b.Terminate() },
		end:    func(b *broker) { b.Start() },
	},
}

func timeFailovers(c *cluster, clients *load.Load) {
	c.mustCommand("topic", "create", probeTopic, "--partitions", strconv.Itoa(brokerCount))
	awaitCalm(c)
	for _, o := range outages {
		timeOutage(c, clients, o)
	}
}

// awaitCalm waits until the cluster has settled, and the clients' earlier requests have ended.
func awaitCalm(c *cluster) {
	c.settle()
	time.Sleep(2 * requestTimeout)
}

// timeOutage takes each broker away in turn, and prints the waits of a new client and of those that were running.
func timeOutage(c *cluster, clients *load.Load, o outage) {
	var newClientWaits []time.Duration
	var runningClientWaits []time.Duration
	consumerErrors := 0
	clients.TakeStats()
	for round := range o.rounds {
		index := round % brokerCount
		survivors := slices.Delete(c.kafkaAddresses(), index, index+1)

		o.begin(c.brokers[index])
		newClientWaits = append(newClientWaits, timeProbe(c, clients, survivors))
		time.Sleep(requestTimeout)
		during := clients.TakeStats()
		runningClientWaits = append(runningClientWaits, during.LongestWait)

		o.end(c.brokers[index])
		awaitCalm(c)
		after := clients.TakeStats()
		consumerErrors += during.ConsumerErrors + after.ConsumerErrors
	}
	printWaits(o.name+", a new client", newClientWaits)
	printWaits(o.name+", running clients", runningClientWaits)
	fmt.Printf("%s: %d errors reached the consumers, and none the producers\n", o.name, consumerErrors)
}

// timeProbe returns the time that a new client takes to write to each partition of the probe topic.
func timeProbe(c *cluster, clients *load.Load, seeds []string) time.Duration {
	began := time.Now()
	client := clients.NewClient(kgo.SeedBrokers(seeds...))
	defer client.Close()
	var records []*kgo.Record
	for partition := range int32(brokerCount) {
		records = append(records, &kgo.Record{Topic: probeTopic, Partition: partition})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c.run.Must(client.ProduceSync(ctx, records...).FirstErr())
	return time.Since(began)
}

func printWaits(what string, waits []time.Duration) {
	slices.Sort(waits)
	median := waits[len(waits)/2]
	fmt.Printf("%s: median %.2f s, worst %.2f s of %d\n", what, median.Seconds(), slices.Max(waits).Seconds(), len(waits))
}
