// Cluster is the fault run of three brokers. Its description is below, and `run -help` prints it.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

const description = `Injects random faults into three real brokers while idempotent producers and group consumers run, and checks their
history: no acknowledged record is lost, doubled or reordered, no offset is read with two values, and no commit goes
back. With -measure it times failovers and moves instead.`

const (
	partitions     = 6
	requestTimeout = 2 * time.Second
)

var (
	faults      = flag.Int("faults", 20, "how many faults")
	levels      = flag.String("levels", "replica,bucket", "a topic at each of these; with sync, no disk is wiped")
	followers   = flag.Int("followers", 1, "cluster.followers")
	seed        = flag.Uint64("seed", uint64(time.Now().Unix()), "picks the faults")
	etcdMembers = flag.Int("etcd-members", 1, "how many members etcd has")
	freezes     = flag.Int("etcd-freezes", 0, "first freeze etcd's leader this often; brokers must keep their leases")
	measure     = flag.String("measure", "", "failover or move: print timings, with default segments")
)

func main() {
	options := servers.ParseOptions(description)
	if !slices.Contains([]string{"", "failover", "move"}, *measure) {
		log.Fatal("-measure takes failover or move")
	}
	run := servers.NewRun("cluster", options)
	c := startCluster(run, clusterConfig{
		etcdMembers:      *etcdMembers,
		followers:        *followers,
		smallSegments:    *measure == "",
		unreliableBucket: *measure == "",
	})
	// Each topic is named after its durability level.
	topics := strings.Split(*levels, ",")
	clients := startLoad(c, topics)

	switch *measure {
	case "failover":
		timeFailovers(c, clients)
	case "move":
		timeMoves(c, clients)
	default:
		freezeEtcdLeaders(c, *freezes)
		log.Printf("seed %d", *seed)
		injectFaults(c, topics, rand.New(rand.NewPCG(*seed, 0)), *faults)
	}

	c.settle()
	clients.Finish()
	c.stop()
	run.VerifyBucket()
	run.Close()
	fmt.Printf("passed: %d records, each acknowledged, consumed and kept once and in order\n", clients.Acknowledged())
}

func startLoad(c *cluster, topics []string) *load.Load {
	for _, topic := range topics {
		c.mustCommand("topic", "create", topic, "--partitions", strconv.Itoa(partitions), "--set", "durability="+topic)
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
