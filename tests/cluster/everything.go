package main

import (
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

const (
	expiringTopic = "expiring"
	retention     = 45 * time.Second
	// For each fault before and during the upgrade, so many come after it.
	faultsPerEarlyFault = 10
)

// everything is a cluster with every feature on. The features meet: a transaction spans the compacted topic, from which
// keys are erased; tables follow a transactional topic and a mirrored one; and the partitions of all of them move.
type everything struct {
	*cluster
	tools    tools
	random   *rand.Rand
	workload workload
	clients  *load.Load
	chores   *chores

	access   *access
	expiring *load.Expiring
	removals *removals
	mirror   *mirror
	tables   []*table
	backup   *backup
}

func runEverything(options servers.Options, topics []string) {
	e := &everything{tools: findTools(), random: rand.New(rand.NewPCG(*seed, 0)), chores: newChores()}
	run := servers.NewRun("cluster", options)
	log.Printf("seed %d; the logs are in %s", *seed, run.Directory())
	if *steady > 0 {
		manifests := &manifestSizes{}
		e.startInFormat1(run, topics, run.StartBucketProxy(manifests.watch))
		e.upgrade(0)
		e.turnOnFormat2()
		figures := e.runSteadily(*steady, manifests)
		e.finish()
		run.Must(errors.Join(figures.checkLevel(), e.backup.checkNeverFailed()))
	} else {
		e.startInFormat1(run, topics, run.StartUnreliableBucket())
		e.upgrade(*faults / faultsPerEarlyFault)
		e.turnOnFormat2()
		injectFaults(e.cluster, e.workload, e.random, *faults)
		e.finish()
	}
	run.Close()
	fmt.Printf("passed: %d records, each acknowledged, consumed and kept once and in order; %d moves; %s\n",
		e.clients.Acknowledged(), e.moves.Load(), e.clients.TransactionSummary())
}

func (e *everything) startInFormat1(run *servers.Run, topics []string, bucketAddress string) {
	_, err := e.tools.askBucket(run, "create", copiesURL(run))
	run.Must(err)
	usersFile := createUsers(run, e.tools.released)
	e.cluster = startCluster(run, clusterConfig{
		etcdMembers:    *etcdMembers,
		followers:      *followers,
		smallSegments:  true,
		quickTakeovers: allowsQuickTakeovers(topics),
		binary:         e.tools.released,
		admin:          admin,
		bucketAddress:  bucketAddress,
		settings:       func(id int) servers.Settings { return settingsForEverything(id, usersFile) },
	})
	config := loadConfig(e.cluster, topics)
	config.Login = writer
	config.Libraries = e.tools.startLibraries(run)
	// So many clients would otherwise take much of the CPU, just when the brokers need it.
	config.BackOff = 200 * time.Millisecond
	config.Producers = 1
	config.Consumers = 1
	config.RecordsPerSecond = 15
	config.MaxMemberAge = 3 * time.Minute
	e.clients = startLoad(e.cluster, config)

	e.createTopic(expiringTopic, brokerCount, "replica", fmt.Sprint("retention.ms=", retention.Milliseconds()))
	e.expiring = e.clients.StartExpiring(expiringTopic, brokerCount, retention)
	e.workload = workload{topics: topics, moved: []topicSet{{topics, partitions}, {[]string{expiringTopic}, brokerCount}}}
}

func settingsForEverything(brokerID int, usersFile string) servers.Settings {
	settings := servers.Settings{
		"auth.users_file": usersFile,
		// A leader compacts, erases, merges and deletes at this interval, counted from its election. Under faults, few
		// would last for a longer one.
		"storage.segment_age": "4s",
		"bucket.delete_grace": "30s",
		// It fills slowly in a steady run, and a larger one would be taken for a leak.
		"cache.memory_size": "4MiB",
	}
	// Its disk then has the older form of records that were compacted or erased.
	if brokerID > 1 {
		settings["storage.local_size"] = "16MiB"
	}
	return settings
}

// upgrade has this many faults: half on the released binary, and the rest among the steps.
func (e *everything) upgrade(faults int) {
	const steps = brokerCount + 1
	faultsPerStep := (faults/2 + steps - 1) / steps
	log.Print("in format 1, on the released binary")
	injectFaults(e.cluster, e.workload, e.random, faults/2)
	for _, b := range e.brokers {
		log.Printf("upgrading broker %d", b.id)
		e.run.Must(b.Terminate())
		b.UseBinary(e.run.Binary())
		b.Start()
		e.settle()
		injectFaults(e.cluster, e.workload, e.random, faultsPerStep)
	}
	e.awaitFormat(1)

	log.Print("raising the format")
	var raising sync.WaitGroup
	raising.Go(func() { injectFaults(e.cluster, e.workload, e.random, faultsPerStep) })
	// The first faults begin about now.
	time.Sleep(rand.N(time.Second))
	e.run.Await(func() error { return e.anyBroker().Command("upgrade", "--yes") })
	raising.Wait()
	e.awaitFormat(2)
}

func (e *everything) awaitFormat(format int) {
	for _, b := range e.brokers {
		e.run.Await(func() error {
			var status struct {
				Tiers struct{ Bucket struct{ Format int } }
			}
			err := b.Get("/v1/status", &status)
			if err == nil && status.Tiers.Bucket.Format != format {
				return fmt.Errorf("broker %d is in format %d, not %d", b.id, status.Tiers.Bucket.Format, format)
			}
			return err
		})
	}
}

func (e *everything) turnOnFormat2() {
	log.Print("in format 2, with everything on")
	e.access = startAccess(e.cluster, e.clients, e.chores, e.workload.topics[0])
	// With one topic, its group has had both protocols.
	e.clients.SwitchToConsumerProtocol(e.workload.topics[len(e.workload.topics)-1])

	transactions := createTransactionTopics(e.cluster)
	transactions.Ledger = createLedger(e.cluster)
	transactions.MaxPause = 400 * time.Millisecond
	transactions.Rest = 200 * time.Millisecond
	e.clients.StartTransactions(transactions)
	e.removals = startRemovals(e.cluster, transactions.Ledger, e.chores)

	e.mirror = startMirror(e.cluster, e.tools, e.chores)
	e.workload.copiers = append(e.workload.copiers, e.mirror.process)
	for _, topic := range []string{transactions.Topics[0], mirroredTopic} {
		t := startTable(e.cluster, e.tools, topic)
		e.tables = append(e.tables, t)
		e.workload.copiers = append(e.workload.copiers, t.exporter)
	}
	e.backup = startBackup(e.cluster, e.clients, e.chores, e.workload.topics[0])
	e.workload.moved = append(e.workload.moved,
		topicSet{transactions.Topics, transactionPartitions},
		topicSet{[]string{ledgerTopic}, transactionPartitions},
		topicSet{[]string{mirroredTopic}, brokerCount},
	)
}

// finish stops the load, makes each feature's last checks, and stops the cluster.
func (e *everything) finish() {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	log.Printf("finishing; the clients and their histories take %d MiB", memory.HeapAlloc>>20)
	e.chores.finish()
	e.settle()
	var finishing sync.WaitGroup
	finishing.Go(func() { log.Printf("%d records have expired, and none early", e.expiring.Finish()) })
	finishing.Go(func() {
		e.clients.Finish()
		e.access.finish()
		scanner := load.Scanner{Run: e.run, Client: e.clients.NewClient()}
		e.mirror.finish(scanner)
		for _, t := range e.tables {
			t.finish(scanner)
		}
	})
	finishing.Wait()
	e.removals.finish()
	e.backup.finish()

	e.stop()
	e.run.VerifyBucket()
	e.removals.checkBucket(e.tools, e.run.BucketURL())
	e.removals.checkBucket(e.tools, e.backup.url)
	e.removals.checkDisks()
}
