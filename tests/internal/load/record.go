package load

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	mathrand "math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
)

// A value opens with the producer and the sequence number.
const idFormat = "%d %d;"

func (l *Load) newRecord(partition history.Partition, id history.ID) *kgo.Record {
	padding := make([]byte, mathrand.IntN(l.config.MaxPaddingBytes))
	rand.Read(padding)
	value := fmt.Appendf(nil, idFormat, id.Producer, id.Sequence)
	record := &kgo.Record{
		Topic:     partition.Topic,
		Partition: partition.Number,
		Value:     append(value, padding...),
	}
	if l.config.WithKeys {
		record.Key = fmt.Appendf(nil, "%d-%d-%d", partition.Number, id.Producer, id.Sequence)
	}
	return record
}

func partitionOf(record *kgo.Record) history.Partition {
	return history.Partition{Topic: record.Topic, Number: record.Partition}
}

// describe returns what the history needs to know of a record.
func (l *Load) describe(record *kgo.Record) history.Record {
	var id history.ID
	if _, err := fmt.Sscanf(string(record.Value), idFormat, &id.Producer, &id.Sequence); err != nil {
		l.run.Fail("no producer wrote %q, which is at offset %d of %v", record.Value, record.Offset, partitionOf(record))
	}
	checksum := crc32.ChecksumIEEE(record.Key)
	checksum = crc32.Update(checksum, crc32.IEEETable, record.Value)
	return history.Record{ID: id, Offset: record.Offset, Checksum: checksum}
}
