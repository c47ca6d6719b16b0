// Package history checks that no record is lost, doubled or reordered, and that transactions are whole. It is told what
// clients were told, and does no I/O of its own.
//
// History expects idempotent producers that never give up on a record, and topics from which nothing is deleted.
// Each partition must then hold exactly the acknowledged records, at their offsets and in each producer's order.
package history

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Every error of this package wraps one of these violations.
var (
	ErrLost           = errors.New("a record is lost")
	ErrDoubled        = errors.New("a record is doubled")
	ErrReordered      = errors.New("a record is out of order")
	ErrCorrupted      = errors.New("a record's bytes have changed")
	ErrUnacknowledged = errors.New("the log has a record that was never acknowledged")
	ErrOffsetReused   = errors.New("an offset has had two records")
	ErrWrongOffset    = errors.New("a record has the wrong offset")
	ErrCommitWentBack = errors.New("a committed offset has gone back")

	ErrAbortedRead   = errors.New("a record was read that is not committed")
	ErrTorn          = errors.New("a transaction is torn")
	ErrCommitLost    = errors.New("a committed transaction is lost")
	ErrOffsetsParted = errors.New("a group's offsets have parted from their transactions' records")
	ErrStuck         = errors.New("a last stable offset is stuck")

	ErrSkipped      = errors.New("a group has skipped a record")
	ErrResurrected  = errors.New("a deleted key has come back")
	ErrNotCompacted = errors.New("a key still has an older record")
	ErrErasedRead   = errors.New("an erased record was read")
	ErrErasedStored = errors.New("an erased record is still stored")
	ErrExpiredEarly = errors.New("a record has expired early")
	ErrBehind       = errors.New("a copy lacks the last records of its source")
	ErrGotThrough   = errors.New("a denied user has got through")
	ErrNeverRefused = errors.New("a denied user was never told so")
	ErrGrows        = errors.New("a figure does not stay level")
)

// Partition names one partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) String() string {
	return fmt.Sprintf("%s-%d", p.Topic, p.Number)
}

// ID says which record of a partition this is. Each producer numbers its records in each partition from 0.
type ID struct {
	Producer int
	Sequence int64
}

func (id ID) String() string {
	return fmt.Sprintf("record %d of producer %d", id.Sequence, id.Producer)
}

// Record is a record as a client saw it.
type Record struct {
	ID     ID
	Offset int64
	// Checksum covers the key and the value.
	Checksum uint32
}

// History is what clients have been told. It is safe for concurrent use.
type History struct {
	producers int

	mutex      sync.Mutex
	partitions map[Partition]*partitionHistory
}

type partitionHistory struct {
	// The record that was acknowledged or read at each offset.
	seen         map[int64]Record
	acknowledged map[ID]bool
	// Consumers were given every offset before readUntil, and these after it.
	readUntil int64
	isRead    map[int64]bool
	// The highest offset whose commit was acknowledged.
	committed int64
}

// New returns an empty history, for partitions that each have this many producers.
func New(producers int) *History {
	return &History{producers: producers, partitions: map[Partition]*partitionHistory{}}
}

// of must be called with the mutex held.
func (h *History) of(p Partition) *partitionHistory {
	if h.partitions[p] == nil {
		h.partitions[p] = &partitionHistory{
			seen:         map[int64]Record{},
			acknowledged: map[ID]bool{},
			isRead:       map[int64]bool{},
		}
	}
	return h.partitions[p]
}

// Acknowledged notes that a producer was given this offset for its record.
func (h *History) Acknowledged(p Partition, record Record) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	// A lone producer's offsets are known in advance, so a loss or a duplicate shows at its next acknowledgement.
	if h.producers == 1 && record.Offset != record.ID.Sequence {
		return fmt.Errorf("%w: %v was acknowledged at offset %d of %v", ErrWrongOffset, record.ID, record.Offset, p)
	}
	h.of(p).acknowledged[record.ID] = true
	return h.see(p, record)
}

// Read notes that a consumer was given this record. That may happen before its producer has the acknowledgement.
func (h *History) Read(p Partition, record Record) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	of := h.of(p)
	if record.Offset >= of.readUntil {
		of.isRead[record.Offset] = true
	}
	for of.isRead[of.readUntil] {
		delete(of.isRead, of.readUntil)
		of.readUntil++
	}
	return h.see(p, record)
}

func (h *History) see(p Partition, record Record) error {
	seen := h.of(p).seen
	earlier, known := seen[record.Offset]
	switch {
	case !known:
		seen[record.Offset] = record
	case earlier.ID != record.ID:
		return fmt.Errorf("%w: %v and %v, at offset %d of %v", ErrOffsetReused, earlier.ID, record.ID, record.Offset, p)
	case earlier.Checksum != record.Checksum:
		return fmt.Errorf("%w: %v, at offset %d of %v", ErrCorrupted, record.ID, record.Offset, p)
	}
	return nil
}

// Committed notes that the commit of an offset was acknowledged.
func (h *History) Committed(p Partition, offset int64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.of(p).committed = max(h.of(p).committed, offset)
}

// CheckConsumed returns an error unless consumers were given every offset before this one.
func (h *History) CheckConsumed(p Partition, end int64) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if unread := h.of(p).readUntil; unread < end {
		return fmt.Errorf("%w: offset %d of %v", ErrSkipped, unread, p)
	}
	return nil
}

// ExpectCommit returns a check for the answer to an OffsetFetch request, in which -1 means that there is no commit.
//
// Call it before sending the request. A commit that is acknowledged while the request is in flight need not be in the
// answer, so comparing the answer with that commit would report a violation where there is none.
func (h *History) ExpectCommit(p Partition) func(fetched int64) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	least := h.of(p).committed
	return func(fetched int64) error {
		if max(fetched, 0) < least {
			return fmt.Errorf("%w: from %d to %d, in %v", ErrCommitWentBack, least, fetched, p)
		}
		return nil
	}
}

// CheckLog compares the history with a whole partition, which was read after the last acknowledgement.
func (h *History) CheckLog(p Partition, log []Record) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err := h.of(p).checkLog(log); err != nil {
		return fmt.Errorf("in %v, %w", p, err)
	}
	return nil
}

func (h *partitionHistory) checkLog(log []Record) error {
	stored := map[ID]Record{}
	for _, record := range log {
		if first, known := stored[record.ID]; known {
			return fmt.Errorf("%w: %v is at offsets %d and %d", ErrDoubled, record.ID, first.Offset, record.Offset)
		}
		stored[record.ID] = record
	}

	for _, offset := range slices.Sorted(maps.Keys(h.seen)) {
		seen := h.seen[offset]
		record, found := stored[seen.ID]
		switch {
		case !found:
			return fmt.Errorf("%w: %v was at offset %d", ErrLost, seen.ID, offset)
		case record.Offset != offset:
			return fmt.Errorf("%w: %v was at offset %d, and is at %d", ErrWrongOffset, seen.ID, offset, record.Offset)
		case record.Checksum != seen.Checksum:
			return fmt.Errorf("%w: %v, at offset %d", ErrCorrupted, seen.ID, offset)
		}
	}

	nextSequence := map[int]int64{}
	for position, record := range log {
		switch {
		case record.Offset != int64(position):
			return fmt.Errorf("%w: %v is at offset %d, not %d", ErrWrongOffset, record.ID, record.Offset, position)
		case record.ID.Sequence != nextSequence[record.ID.Producer]:
			return fmt.Errorf("%w: %v, at offset %d", ErrReordered, record.ID, record.Offset)
		case !h.acknowledged[record.ID]:
			return fmt.Errorf("%w: %v, at offset %d", ErrUnacknowledged, record.ID, record.Offset)
		}
		nextSequence[record.ID.Producer]++
	}
	return nil
}
