// Strikes three real brokers with random faults while idempotent producers and group consumers run, and checks their
// history: no acknowledged record is lost, doubled or reordered, no offset is read with two values, and no commit
// goes back. With -measure it times failovers and moves instead.
//
// TIERLOG_BIN names the binary. The S3 server's keys are TIERLOG_TEST_S3_ACCESS_KEY and TIERLOG_TEST_S3_SECRET_KEY.
// It must be a server for tests: each run leaves a bucket behind.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

var (
	endpoint    = flag.String("s3", "127.0.0.1:9000", "the S3 server, as host:port")
	faults      = flag.Int("faults", 20, "how many faults")
	levels      = flag.String("levels", "replica,bucket", "a topic at each of these; with sync, no disk is wiped")
	followers   = flag.Int("followers", 1, "cluster.followers")
	seed        = flag.Uint64("seed", uint64(time.Now().Unix()), "picks the faults")
	etcdMembers = flag.Int("etcd-members", 1, "how many members etcd has")
	freezes     = flag.Int("etcd-freezes", 0, "first freeze etcd's leader this often; brokers must keep their leases")
	measure     = flag.String("measure", "", "failover or move: print timings, with default segments")
)

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	flag.Parse()
	c := newCluster()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() { c.fail("%v", <-interrupted) }()
	c.start()

	load := startLoad(c, strings.Split(*levels, ","))
	switch *measure {
	case "":
		freezeEtcdLeaders(c, *freezes)
		log.Printf("seed %d", *seed)
		strike(c, load, rand.New(rand.NewPCG(*seed, 0)), *faults)
	case "failover":
		timeFailovers(c, load)
	case "move":
		timeMoves(c)
	default:
		c.fail("-measure takes failover or move")
	}
	c.settle()
	summary := load.finish()
	c.stop()
	fmt.Println("passed:", summary)
}
