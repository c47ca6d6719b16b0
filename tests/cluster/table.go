package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"log"
	"slices"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

// table is an Iceberg table that `tierlog-export --follow` writes. Its topic has a partition for each broker.
type table struct {
	run      *servers.Run
	tools    tools
	topic    string
	url      string
	exporter *servers.Process
}

// copiesURL is a bucket for the tables and the backup.
func copiesURL(run *servers.Run) string {
	return run.BucketURL() + "-copies"
}

func startTable(c *cluster, tools tools, topic string) *table {
	t := &table{run: c.run, tools: tools, topic: topic, url: copiesURL(c.run) + "/" + topic}
	command := []string{tools.exporter, topic, "--to", t.url, "--decode=none", "--follow", "--interval=4s"}
	// It reserves a segment whenever a log rolls, which here is every few seconds.
	command = append(command, "--set=storage.segment_size=4MiB")
	environment := append(c.run.BucketKeys(), "TMPDIR="+c.run.Directory())
	t.exporter = c.run.NewProcess("exporter-of-"+topic, environment, append(command, c.run.BucketFlags()...)...)
	t.exporter.Start()
	return t
}

// finish is for when nothing is written to the topic any more. The table must then get each committed record once.
func (t *table) finish(scanner load.Scanner) {
	committed := map[history.Partition][]history.Entry{}
	total := 0
	for number := range int32(brokerCount) {
		partition := history.Partition{Topic: t.topic, Number: number}
		records, _ := scanner.Scan(partition, load.ReadCommitted)
		for _, r := range load.WithoutMarkers(records) {
			entry := history.Entry{Offset: r.Offset, Checksum: crc32.ChecksumIEEE(slices.Concat(r.Key, r.Value))}
			committed[partition] = append(committed[partition], entry)
			total++
		}
	}
	compare := func() error {
		rows, err := t.readRows()
		if err != nil {
			// Until the first commit there may be no table.
			return fmt.Errorf("%w: %w", history.ErrBehind, err)
		}
		for partition, entries := range committed {
			if err := history.CheckCopy(partition, entries, rows[partition]); err != nil {
				return fmt.Errorf("in the table %s, %w", t.url, err)
			}
		}
		return nil
	}
	awaitCopy(t.run, compare)
	t.run.Must(t.exporter.Terminate())
	t.run.Must(compare())
	log.Printf("the table of %s has each of its %d committed records once", t.topic, total)
}

// readRows uses PyIceberg.
func (t *table) readRows() (map[history.Partition][]history.Entry, error) {
	output, err := t.tools.askBucket(t.run, "table", t.url)
	rows := map[history.Partition][]history.Entry{}
	for line := range bytes.Lines(output) {
		partition := history.Partition{Topic: t.topic}
		var row history.Entry
		_, err := fmt.Sscan(string(line), &partition.Number, &row.Offset, &row.Checksum)
		t.run.Must(err)
		rows[partition] = append(rows[partition], row)
	}
	return rows, err
}
