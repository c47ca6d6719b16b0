package history

import (
	"fmt"
	"maps"
)

// CheckReading compares the history with all that one read_committed reader was given, in that order. The reader must
// have read every partition from its start to its end, after the last transaction was decided.
//
// The first reading settles each unknown outcome, and later ones must agree with it.
func (h *Transactions) CheckReading(reading []Write) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	counts, err := h.countRecords(reading)
	if err != nil {
		return err
	}
	for _, transactions := range h.byProducer {
		for _, t := range transactions {
			if err := t.settle(counts[t.id]); err != nil {
				return err
			}
		}
		if err := checkOffsets(transactions); err != nil {
			return err
		}
	}
	return nil
}

// countRecords checks each record, and gives how many each transaction has in the reading.
func (h *Transactions) countRecords(reading []Write) (map[TransactionID]int, error) {
	type stream struct {
		producer  int
		partition Partition
	}
	counts := map[TransactionID]int{}
	offsets := map[Write]int64{}
	latest := map[stream]Write{}
	for _, write := range reading {
		identity := Write{Transaction: write.Transaction, Index: write.Index}
		if first, known := offsets[identity]; known {
			return nil, fmt.Errorf("%w: %v, was at offset %d too", ErrDoubled, write, first)
		}
		offsets[identity] = write.Offset
		if err := h.checkRead(write); err != nil {
			return nil, err
		}
		from := stream{write.Transaction.Producer, write.Partition}
		if last, known := latest[from]; known && write.wasSentBefore(last) {
			return nil, fmt.Errorf("%w: %v, follows %v", ErrReordered, write, last)
		}
		latest[from] = write
		counts[write.Transaction]++
	}
	return counts, nil
}

func (w Write) wasSentBefore(other Write) bool {
	if w.Transaction == other.Transaction {
		return w.Index < other.Index
	}
	return w.Transaction.Serial < other.Transaction.Serial
}

func (t *transaction) settle(recordsRead int) error {
	switch {
	case recordsRead == 0 && t.outcome == Committed:
		return fmt.Errorf("%w: %v, of %v", ErrCommitLost, t.id, t.writes)
	case recordsRead == 0:
		t.outcome = Uncommitted
	case recordsRead < len(t.writes):
		return fmt.Errorf("%w: only %d records of %v were read, of %v", ErrTorn, recordsRead, t.id, t.writes)
	default:
		t.outcome = Committed
	}
	return nil
}

// checkOffsets takes one producer's transactions, with their outcomes settled.
func checkOffsets(transactions []*transaction) error {
	expected := map[Partition]int64{}
	for _, t := range transactions {
		if t.outcome == Committed {
			for _, write := range t.writes {
				expected[write.Partition] = t.id.Serial
			}
		}
		if t.offsets != nil && !maps.Equal(t.offsets, expected) {
			return fmt.Errorf("%w: after %v they were %v, and the records say %v", ErrOffsetsParted, t.id, t.offsets, expected)
		}
	}
	return nil
}
