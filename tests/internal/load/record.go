package load

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	mathrand "math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
)

const (
	// A value opens with the producer and the sequence number.
	idFormat = "%d %d;"
	// In a transaction, it opens with the producer, the transaction's serial, and the record's index.
	writeFormat = "%d %d %d;"
)

func (l *Load) pad(value []byte) []byte {
	padding := make([]byte, mathrand.IntN(l.config.MaxPaddingBytes))
	rand.Read(padding)
	return append(value, padding...)
}

func (l *Load) newRecord(partition history.Partition, id history.ID) *kgo.Record {
	record := &kgo.Record{
		Topic:     partition.Topic,
		Partition: partition.Number,
		Value:     l.pad(fmt.Appendf(nil, idFormat, id.Producer, id.Sequence)),
	}
	if l.config.WithKeys {
		record.Key = fmt.Appendf(nil, "%d-%d-%d", partition.Number, id.Producer, id.Sequence)
	}
	return record
}

func (l *Load) newWrite(partition history.Partition, id history.TransactionID, index int) *kgo.Record {
	value := l.pad(fmt.Appendf(nil, writeFormat, id.Producer, id.Serial, index))
	return &kgo.Record{Topic: partition.Topic, Partition: partition.Number, Value: value}
}

func partitionOf(record *kgo.Record) history.Partition {
	return history.Partition{Topic: record.Topic, Number: record.Partition}
}

// describe returns what the history needs to know of a record.
func (l *Load) describe(record *kgo.Record) history.Record {
	var id history.ID
	l.scan(record, idFormat, &id.Producer, &id.Sequence)
	return history.Record{ID: id, Offset: record.Offset, Checksum: checksum(record)}
}

// describeWrite does the same for a record of a transaction.
func (l *Load) describeWrite(record *kgo.Record) history.Write {
	write := history.Write{Partition: partitionOf(record), Offset: record.Offset, Checksum: checksum(record)}
	l.scan(record, writeFormat, &write.Transaction.Producer, &write.Transaction.Serial, &write.Index)
	return write
}

func (l *Load) scan(record *kgo.Record, format string, fields ...any) {
	if _, err := fmt.Sscanf(string(record.Value), format, fields...); err != nil {
		l.run.Fail("no producer wrote %q, which is at offset %d of %v", record.Value, record.Offset, partitionOf(record))
	}
}

func checksum(record *kgo.Record) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(record.Key), crc32.IEEETable, record.Value)
}
