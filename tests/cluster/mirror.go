package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

// mirror is `tierlog mirror run`, from a source into the cluster.
type mirror struct {
	run     *servers.Run
	source  *source
	process *servers.Process
}

// startMirror returns once the mirror has created its topic.
func startMirror(c *cluster, tools tools, chores *chores) *mirror {
	m := &mirror{run: c.run, source: startSource(c.run, tools, chores)}
	m.process = c.run.NewProcess("mirror", c.brokers[0].Environment(),
		c.run.Binary(), "mirror", "run", "--from", m.source.address, "--topics", mirroredTopic)
	m.process.Supervise("check that `tierlog serve` is running and ready")
	m.process.Start()
	c.run.Await(func() error { return c.brokers[0].Get("/v1/topics/"+mirroredTopic, nil) })
	return m
}

// finish is for when nothing is written to the source any more.
func (m *mirror) finish(target load.Scanner) {
	source := load.Scanner{Run: m.run, Client: m.source.client}
	total := 0
	for _, isolation := range []load.Isolation{load.ReadUncommitted, load.ReadCommitted} {
		for number := range int32(brokerCount) {
			partition := history.Partition{Topic: mirroredTopic, Number: number}
			var entries []history.Entry
			awaitCopy(m.run, func() error {
				copied := wholeEntries(target, partition, isolation)
				// It is read second, as the last markers may still have been on their way to it.
				entries = wholeEntries(source, partition, isolation)
				return history.CheckCopy(partition, entries, copied)
			})
			if isolation == load.ReadUncommitted {
				total += len(entries)
			}
		}
	}
	m.run.Await(func() error { return m.compareCommits(target.Client) })
	m.run.Must(m.process.Terminate())
	log.Printf("the mirror's copy has the %d records and markers of its source, and its commits", total)
}

// awaitCopy repeats a comparison while the copy is only behind.
func awaitCopy(run *servers.Run, compare func() error) {
	run.Await(func() error {
		err := compare()
		if errors.Is(err, history.ErrBehind) {
			time.Sleep(2 * time.Second)
			return err
		}
		run.Must(err)
		return nil
	})
}

// wholeEntries covers all that a record has, but for its leader epoch.
func wholeEntries(scanner load.Scanner, p history.Partition, isolation load.Isolation) []history.Entry {
	records, _ := scanner.Scan(p, isolation)
	var entries []history.Entry
	for _, r := range records {
		all := fmt.Appendf(nil, "%q %q %q %v %d %d %d",
			r.Key, r.Value, r.Headers, r.Attrs, r.Timestamp.UnixMilli(), r.ProducerID, r.ProducerEpoch)
		entries = append(entries, history.Entry{Offset: r.Offset, Checksum: crc32.ChecksumIEEE(all)})
	}
	return entries
}

func (m *mirror) compareCommits(target *kgo.Client) error {
	original, sourceError := fetchMirroredCommits(m.source.client)
	copied, targetError := fetchMirroredCommits(target)
	if err := errors.Join(sourceError, targetError); err != nil {
		return err
	}
	if !maps.Equal(original, copied) {
		return fmt.Errorf("group %s has committed %v at the source, and %v in the copy", mirroredGroup, original, copied)
	}
	return nil
}

func fetchMirroredCommits(client *kgo.Client) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	fetched, err := kadm.NewClient(client).FetchOffsets(ctx, mirroredGroup)
	commits := map[int32]int64{}
	fetched.Each(func(one kadm.OffsetResponse) { commits[one.Partition] = one.At })
	return commits, errors.Join(err, fetched.Error())
}
