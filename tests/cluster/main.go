// Cluster is the fault run of three brokers. Its description is below, and `run -help` prints it.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

const description = `Injects random faults into three real brokers while idempotent producers, group consumers and transactions run,
and checks their history: no acknowledged record is lost, doubled or reordered, no offset is read with two values, and
no commit goes back. No aborted record is read, no transaction is torn or lost, a group's offsets go with their records,
and no last stable offset sticks. With -measure it times failovers and moves instead, with no transactions.`

const (
	partitions = 6
	// One on each log, at first.
	transactionPartitions = brokerCount
	requestTimeout        = 2 * time.Second
)

var (
	faults      = flag.Int("faults", 20, "how many faults")
	levels      = flag.String("levels", "replica,bucket", "a topic at each of these; with sync, no disk is wiped")
	followers   = flag.Int("followers", 1, "cluster.followers")
	seed        = flag.Uint64("seed", uint64(time.Now().Unix()), "picks the faults")
	etcdMembers = flag.Int("etcd-members", 1, "how many members etcd has")
	freezes     = flag.Int("etcd-freezes", 0, "first freeze etcd's leader this often; brokers must keep their leases")
	measure     = flag.String("measure", "", "failover or move: print timings, with default segments")

	transactionLevels = flag.String("transaction-levels", "",
		"transactions span a topic at each of these (default: -levels); even at async, none may be lost")
)

func main() {
	options := servers.ParseOptions(description)
	if !slices.Contains([]string{"", "failover", "move"}, *measure) {
		log.Fatal("-measure takes failover or move")
	}
	// Each topic is named after its durability level.
	topics := strings.Split(*levels, ",")
	run := servers.NewRun("cluster", options)
	c := startCluster(run, clusterConfig{
		etcdMembers:      *etcdMembers,
		followers:        *followers,
		smallSegments:    *measure == "",
		unreliableBucket: *measure == "",
		quickTakeovers:   !slices.Contains(topics, "sync"),
	})
	clients := startLoad(c, topics)

	switch *measure {
	case "failover":
		timeFailovers(c, clients)
	case "move":
		timeMoves(c, clients)
	default:
		transactionTopics := startTransactions(c, clients)
		freezeEtcdLeaders(c, *freezes)
		log.Printf("seed %d", *seed)
		injectFaults(c, workload{topics, transactionTopics}, rand.New(rand.NewPCG(*seed, 0)), *faults)
	}

	c.settle()
	clients.Finish()
	c.stop()
	run.VerifyBucket()
	run.Close()
	fmt.Printf("passed: %d records, each acknowledged, consumed and kept once and in order; %s\n",
		clients.Acknowledged(), clients.TransactionSummary())
}

// startTransactions returns their topics.
func startTransactions(c *cluster, clients *load.Load) []string {
	var topics []string
	for level := range strings.SplitSeq(cmp.Or(*transactionLevels, *levels), ",") {
		topic := "transactions-" + level
		c.createTopic(topic, transactionPartitions, level)
		topics = append(topics, topic)
	}
	clients.StartTransactions(load.TransactionConfig{
		Topics:     topics,
		Partitions: transactionPartitions,
		// Some faults outlast it, and some do not.
		Timeout:  4 * time.Second,
		MaxPause: 100 * time.Millisecond,
	})
	return topics
}

func startLoad(c *cluster, topics []string) *load.Load {
	for _, topic := range topics {
		c.createTopic(topic, partitions, topic)
	}
	return load.Start(c.run, load.Config{
		Seeds:             c.kafkaAddresses(),
		RequestTimeout:    requestTimeout,
		Topics:            topics,
		Partitions:        partitions,
		Producers:         2,
		RecordsPerSecond:  200,
		MaxUnacknowledged: 10_000,
		MaxPaddingBytes:   300,
		Consumers:         2,
		LogConsumerErrors: *measure != "",
	})
}
