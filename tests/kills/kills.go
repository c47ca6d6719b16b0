package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

const partitions = 4

// killRun is one log at one durability level, and its producer.
type killRun struct {
	run    *servers.Run
	broker *servers.Broker
	// It runs only to take over from a frozen broker, and the two then change places.
	standby *servers.Broker
	// It follows the bucket through the whole run.
	reader    *servers.Broker
	clients   *load.Load
	wipesDisk bool

	killsUnderLoad          int
	killsWithUnacknowledged int
	killsDuringStarts       int
	takeovers               int
}

func startKillRun(run *servers.Run, level string, wipesDisk bool) *killRun {
	settings := servers.Settings{
		"topics.partitions":    partitions,
		"storage.durability":   level,
		"storage.segment_size": "1MiB",
		"storage.local_size":   "2MiB",
		"bucket.endpoint":      "http://" + run.StartUnreliableBucket(),
		"bucket.ship_interval": "100ms",
		"bucket.delete_grace":  "1s",
	}
	broker := run.NewBroker("first", settings)
	standby := run.NewBroker("second", settings)
	reader := run.NewReadOnlyBroker("reader")
	broker.Start()
	run.Await(broker.CheckReady)
	reader.Start()
	clients := load.Start(run, load.Config{
		Seeds:             []string{broker.KafkaAddress(), standby.KafkaAddress()},
		RequestTimeout:    time.Minute,
		Topics:            []string{"kills"},
		Partitions:        partitions,
		Producers:         1,
		RecordsPerSecond:  2000,
		MaxUnacknowledged: 2000,
		MaxPaddingBytes:   1000,
		WithKeys:          true,
		ProducerOptions: []kgo.Opt{
			kgo.AllowAutoTopicCreation(),
			// Small batches, so that several are in flight after a restart.
			kgo.ProducerBatchMaxBytes(16 << 10),
		},
	})
	return &killRun{run: run, broker: broker, standby: standby, reader: reader, clients: clients, wipesDisk: wipesDisk}
}

func (k *killRun) startTransactions() {
	const topic = "transactions"
	k.run.Must(k.broker.Command("topic", "create", topic))
	k.clients.StartTransactions(load.TransactionConfig{
		Topics:     []string{topic},
		Partitions: partitions,
		Timeout:    2 * time.Second,
		MaxPause:   20 * time.Millisecond,
	})
}

func (k *killRun) awaitAcknowledgements() {
	k.run.Await(k.broker.CheckReady)
	before := k.clients.Acknowledged()
	k.run.Await(func() error {
		if k.clients.Acknowledged() == before {
			return errors.New("the broker is ready, but acknowledges no record")
		}
		return nil
	})
}

// raiseFormat takes the bucket from the released format to the newest, under load. Only that has transactions.
func (k *killRun) raiseFormat() {
	k.awaitAcknowledgements()
	k.run.Must(k.broker.Command("upgrade", "--yes"))
	k.startTransactions()
}

// takeOver replaces a broker that is frozen with requests and chunks on their way, and then lets it go on. It may answer
// those requests, and must learn that it is fenced.
func (k *killRun) takeOver() {
	k.awaitAcknowledgements()
	k.broker.Signal(syscall.SIGSTOP)
	k.standby.WipeDisk()
	k.standby.Start()
	k.run.Await(k.standby.CheckReady)
	k.broker.ThawUntilExit()
	k.broker, k.standby = k.standby, k.broker
	k.takeovers++
}

// killUnderLoad waits until the broker acknowledges records, and kills it soon after.
func (k *killRun) killUnderLoad(random *rand.Rand) {
	k.awaitAcknowledgements()
	lifetime := 500 * time.Millisecond
	// Now and then the broker lives long enough to merge and to delete.
	if random.Float64() < 0.15 {
		lifetime = 3 * time.Second
	}
	sleepUpTo(random, lifetime)
	k.killsUnderLoad++
	if k.clients.Unacknowledged() > 0 {
		k.killsWithUnacknowledged++
	}
	k.killAndStart()
}

// killDuringStarts sometimes kills the broker that has just been started, without waiting until it is ready.
func (k *killRun) killDuringStarts(random *rand.Rand) {
	for random.Float64() < 0.2 {
		sleepUpTo(random, 400*time.Millisecond)
		k.killsDuringStarts++
		k.killAndStart()
	}
}

func sleepUpTo(random *rand.Rand, limit time.Duration) {
	time.Sleep(time.Duration(random.Float64() * float64(limit)))
}

func (k *killRun) killAndStart() {
	k.broker.Kill()
	if k.wipesDisk {
		k.broker.WipeDisk()
	}
	k.broker.Start()
}

// check reads every record back from the last broker, from the reader, and then from one that has only the bucket.
func (k *killRun) check() {
	k.run.Await(k.broker.CheckReady)
	k.clients.SetSeeds(k.broker.KafkaAddress())
	k.clients.Finish()
	k.clients.CheckLogsOfReader(k.reader.KafkaAddress())

	k.run.Must(k.broker.Terminate())
	k.run.VerifyBucket()
	k.broker.WipeDisk()
	k.broker.Start()
	k.run.Await(k.broker.CheckReady)
	k.clients.CheckLogs()
}

func (k *killRun) summary() string {
	return fmt.Sprintf("%d kills (%d with records unacknowledged) and %d more in starts; %d takeovers; %d records, none lost or doubled; %s",
		k.killsUnderLoad, k.killsWithUnacknowledged, k.killsDuringStarts, k.takeovers, k.clients.Acknowledged(),
		k.clients.TransactionSummary())
}
