package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/load"
)

// backup brings one copy of the bucket up to date again and again, and checks it after each success.
type backup struct {
	*cluster
	url string
	// The backup must have the records of this topic that consumers could read before the command began.
	topic   string
	scanner load.Scanner

	updates  int
	failures int
}

func startBackup(c *cluster, clients *load.Load, chores *chores, topic string) *backup {
	b := &backup{
		cluster: c,
		url:     copiesURL(c.run) + "/backup",
		topic:   topic,
		scanner: load.Scanner{Run: c.run, Client: clients.NewClient()},
	}
	chores.repeat(time.Minute, func() {
		// It needs a time in which every log is served, which faults may not leave.
		if err := b.update(); err != nil {
			b.failures++
			log.Printf("the backup was not updated: %v", err)
		}
	})
	return b
}

// update returns an error if a fault may have caused it, and fails the run if the backup is wrong.
func (b *backup) update() error {
	partition := history.Partition{Topic: b.topic, Number: rand.Int32N(partitions)}
	var highWatermark int64
	b.run.Await(func() error {
		fetched, _, err := b.scanner.Fetch(partition, 0, load.ReadUncommitted)
		highWatermark = fetched.HighWatermark
		return err
	})
	environment := slices.Concat(b.run.BucketKeys(), b.anyBroker().Environment())
	if err := b.run.Tierlog(environment, append([]string{"backup", "--to", b.url}, b.run.BucketFlags()...)...); err != nil {
		return err
	}
	b.updates++
	b.read("verify")
	if highWatermark > 0 {
		b.run.Must(b.checkHas(partition, highWatermark-1))
	}
	return nil
}

// read runs a command on the backup.
func (b *backup) read(arguments ...string) []byte {
	command := slices.Concat([]string{b.run.Binary()}, arguments, b.run.BucketFlags(), []string{"--bucket", b.url})
	output, err := b.run.Output(b.run.BucketKeys(), "", command...)
	b.run.Must(err)
	return output
}

func (b *backup) checkHas(p history.Partition, offset int64) error {
	output := b.read("replay", p.Topic, "--partition", fmt.Sprint(p.Number), "--from", strconv.FormatInt(offset, 10),
		"--limit=1", "--format=jsonl")
	var record struct{ Offset int64 }
	if json.Unmarshal(output, &record) != nil || record.Offset != offset {
		return fmt.Errorf("%w: the backup has %q for offset %d of %v", history.ErrLost, output, offset, p)
	}
	return nil
}

// finish is for when no erasure is pending. This last update takes their bytes out of the backup.
func (b *backup) finish() {
	if b.updates == 0 {
		b.run.Fail("the backup was never updated under load")
	}
	b.run.Must(b.update())
	log.Printf("the backup was updated and verified %d times; %d more attempts failed", b.updates, b.failures)
}

// checkNeverFailed is for a run with no faults.
func (b *backup) checkNeverFailed() error {
	if b.failures > 0 {
		return fmt.Errorf("%d updates of the backup have failed", b.failures)
	}
	return nil
}
