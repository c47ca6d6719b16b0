package history

import (
	"fmt"
	"sync"
)

// Outcome is what a producer knows of its transaction.
type Outcome int

const (
	// Uncommitted is a transaction that is open, aborted, abandoned or fenced. Nobody may see any of it.
	Uncommitted Outcome = iota
	// Unknown is one whose commit was sent, and not acknowledged. It may go either way, but whole.
	Unknown
	// Committed is one whose commit was acknowledged.
	Committed
)

// TransactionID names a transaction. Each producer numbers its own from 1.
type TransactionID struct {
	Producer int
	Serial   int64
}

func (id TransactionID) String() string {
	return fmt.Sprintf("transaction %d of producer %d", id.Serial, id.Producer)
}

// Write is a transaction's record as a client saw it.
type Write struct {
	Transaction TransactionID
	// Its place among the transaction's records.
	Index     int
	Partition Partition
	Offset    int64
	// Checksum covers the key and the value.
	Checksum uint32
}

func (w Write) String() string {
	return fmt.Sprintf("record %d of %v, at offset %d of %v", w.Index, w.Transaction, w.Offset, w.Partition)
}

// Transactions is what transactional producers and read_committed readers have been told. It is safe for concurrent use.
//
// A producer has one transaction at a time, and a group of its own. In each transaction it commits the transaction's
// serial as that group's offset, in every partition that it writes to. It commits only once every record is acknowledged.
type Transactions struct {
	mutex sync.Mutex
	// Each producer's transactions, in order.
	byProducer [][]*transaction
}

type transaction struct {
	id      TransactionID
	outcome Outcome
	// The acknowledged records, by index.
	writes map[int]Write
	// The group's offsets after this transaction, if they were fetched.
	offsets map[Partition]int64
}

// NewTransactions returns an empty history.
func NewTransactions(producers int) *Transactions {
	return &Transactions{byProducer: make([][]*transaction, producers)}
}

// Begin notes a producer's next transaction.
func (h *Transactions) Begin(producer int) TransactionID {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	id := TransactionID{Producer: producer, Serial: int64(len(h.byProducer[producer])) + 1}
	h.byProducer[producer] = append(h.byProducer[producer], &transaction{id: id, writes: map[int]Write{}})
	return id
}

// find gives nil for a transaction that has not begun. It must be called with the mutex held.
func (h *Transactions) find(id TransactionID) *transaction {
	if id.Producer < 0 || id.Producer >= len(h.byProducer) {
		return nil
	}
	if id.Serial < 1 || id.Serial > int64(len(h.byProducer[id.Producer])) {
		return nil
	}
	return h.byProducer[id.Producer][id.Serial-1]
}

// Acknowledged notes that a producer was given this offset for its record.
func (h *Transactions) Acknowledged(write Write) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.find(write.Transaction).writes[write.Index] = write
}

// SetOutcome must be called with Unknown before a commit is sent, as a reader may see its effect before the producer.
func (h *Transactions) SetOutcome(id TransactionID, outcome Outcome) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.find(id).outcome = outcome
}

// Outcome gives what is known of a transaction that has begun.
func (h *Transactions) Outcome(id TransactionID) Outcome {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.find(id).outcome
}

// FetchedOffsets notes the stable offsets of a producer's group, once a transaction is decided and before the next
// begins. A partition with no commit is left out.
func (h *Transactions) FetchedOffsets(after TransactionID, offsets map[Partition]int64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.find(after).offsets = offsets
}

// Read checks a record that a read_committed reader has just been given.
func (h *Transactions) Read(write Write) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.checkRead(write)
}

func (h *Transactions) checkRead(write Write) error {
	t := h.find(write.Transaction)
	if t != nil && t.outcome == Uncommitted {
		return fmt.Errorf("%w: %v", ErrAbortedRead, write)
	}
	if t == nil || write.Index < 0 || write.Index >= len(t.writes) {
		return fmt.Errorf("%w: %v", ErrUnacknowledged, write)
	}
	switch sent := t.writes[write.Index]; {
	case sent.Partition != write.Partition || sent.Offset != write.Offset:
		return fmt.Errorf("%w: %v, was acknowledged at offset %d of %v", ErrWrongOffset, write, sent.Offset, sent.Partition)
	case sent.Checksum != write.Checksum:
		return fmt.Errorf("%w: %v", ErrCorrupted, write)
	}
	return nil
}
