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
and no last stable offset sticks. With -measure it times failovers and moves instead, with no transactions.

With -everything, Java and librdkafka clients run beside franz-go, and all log in. The brokers begin as the released
binary (TIERLOG_RELEASED_BIN), take faults in format 1, and are upgraded under load. Then come both group protocols, a
compacted topic with erasures, retention, ACLs, a mirror, two exporters (TIERLOG_EXPORT_BIN) and a backup. No key comes
back or loses its last value, no erased record is read or stays stored, nothing expires early, no denied user gets
through, the backup verifies, and the mirror's copy and the tables equal their sources. -steady runs the same with no
faults, and checks that memory, open files, manifests and requests stay level.`

const (
	partitions = 6
	// One on each log, at first.
	transactionPartitions = brokerCount
	requestTimeout        = 2 * time.Second
)

var (
	faults      = flag.Int("faults", 20, "how many faults; with -everything, a tenth as many come first in format 1")
	levels      = flag.String("levels", "replica,bucket", "a topic at each of these; with sync, no disk is wiped")
	followers   = flag.Int("followers", 1, "cluster.followers")
	seed        = flag.Uint64("seed", uint64(time.Now().Unix()), "picks the faults")
	etcdMembers = flag.Int("etcd-members", 1, "how many members etcd has")
	freezes     = flag.Int("etcd-freezes", 0, "first freeze etcd's leader this often; brokers must keep their leases")
	measure     = flag.String("measure", "", "failover or move: print timings, with default segments")

	withEverything = flag.Bool("everything", false, "begin in format 1, upgrade, and turn every feature on")
	steady         = flag.Duration("steady", 0, "run everything for this long with no faults, such as 1h")
	sourceKind     = flag.String("source", "tierlog", "what the mirror copies from: tierlog or kafka")

	transactionLevels = flag.String("transaction-levels", "",
		"transactions span a topic at each of these (default: -levels); even at async, none may be lost")
)

func main() {
	options := servers.ParseOptions(description)
	if !slices.Contains([]string{"", "failover", "move"}, *measure) {
		log.Fatal("-measure takes failover or move")
	}
	if !slices.Contains([]string{"tierlog", "kafka"}, *sourceKind) {
		log.Fatal("-source takes tierlog or kafka")
	}
	if *steady != 0 && *steady < shortestSteadyRun {
		log.Fatalf("-steady takes %v or more", shortestSteadyRun)
	}
	// Each topic is named after its durability level.
	topics := strings.Split(*levels, ",")
	if *withEverything || *steady > 0 {
		runEverything(options, topics)
		return
	}
	run := servers.NewRun("cluster", options)
	c := startCluster(run, clusterConfig{
		etcdMembers:      *etcdMembers,
		followers:        *followers,
		smallSegments:    *measure == "",
		unreliableBucket: *measure == "",
		quickTakeovers:   allowsQuickTakeovers(topics),
	})
	clients := startLoad(c, loadConfig(c, topics))

	switch *measure {
	case "failover":
		timeFailovers(c, clients)
	case "move":
		timeMoves(c, clients)
	default:
		transactions := createTransactionTopics(c)
		clients.StartTransactions(transactions)
		freezeEtcdLeaders(c, *freezes)
		log.Printf("seed %d", *seed)
		moved := []topicSet{{topics, partitions}, {transactions.Topics, transactionPartitions}}
		injectFaults(c, workload{topics: topics, moved: moved}, rand.New(rand.NewPCG(*seed, 0)), *faults)
	}

	c.settle()
	clients.Finish()
	c.stop()
	run.VerifyBucket()
	run.Close()
	fmt.Printf("passed: %d records, each acknowledged, consumed and kept once and in order; %s\n",
		clients.Acknowledged(), clients.TransactionSummary())
}

func createTransactionTopics(c *cluster) load.TransactionConfig {
	var topics []string
	for level := range strings.SplitSeq(cmp.Or(*transactionLevels, *levels), ",") {
		topic := "transactions-" + level
		c.createTopic(topic, transactionPartitions, level)
		topics = append(topics, topic)
	}
	return load.TransactionConfig{
		Topics:     topics,
		Partitions: transactionPartitions,
		// Some faults outlast it, and some do not.
		Timeout:  4 * time.Second,
		MaxPause: 100 * time.Millisecond,
	}
}

func startLoad(c *cluster, config load.Config) *load.Load {
	for _, topic := range config.Topics {
		c.createTopic(topic, partitions, topic)
	}
	return load.Start(c.run, config)
}

func loadConfig(c *cluster, topics []string) load.Config {
	return load.Config{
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
	}
}
