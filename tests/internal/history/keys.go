package history

import (
	"fmt"
	"slices"
	"sync"
)

// Moment orders what a Keys has been told. 0 is never.
type Moment int64

// Version is one record of a key.
type Version struct {
	Key         string
	Partition   Partition
	Transaction TransactionID
	// No other version of any key has this number.
	Number      int64
	IsTombstone bool
	// Checksum covers the key and the value.
	Checksum uint32
}

// Keys is the history of a compacted topic that transactions write, and from which keys are erased. It is safe for
// concurrent use.
//
// A key has one partition and one producer, which sends a version only once the one before is acknowledged or aborted.
type Keys struct {
	outcome func(TransactionID) Outcome

	mutex sync.Mutex
	now   Moment
	keys  map[string]*keyHistory
}

type keyHistory struct {
	// In the order in which they were sent.
	versions []*version
	erasures []*erasure
}

type version struct {
	Version
	sent         Moment
	acknowledged Moment
	offset       int64
}

func (v *version) String() string {
	return fmt.Sprintf("version %d of %s, at offset %d of %v, from %v", v.Number, v.Key, v.offset, v.Partition, v.Transaction)
}

type erasure struct {
	began    Moment
	answered Moment
}

// NewKeys returns an empty history, which asks a history of transactions for their outcomes.
func NewKeys(outcome func(TransactionID) Outcome) *Keys {
	return &Keys{outcome: outcome, keys: map[string]*keyHistory{}}
}

// Now is after all that the history has been told, and before all that it will be.
func (k *Keys) Now() Moment {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	return k.tick()
}

// tick and of must be called with the mutex held.
func (k *Keys) tick() Moment {
	k.now++
	return k.now
}

func (k *Keys) of(key string) *keyHistory {
	if k.keys[key] == nil {
		k.keys[key] = &keyHistory{}
	}
	return k.keys[key]
}

// Send must be called before the record is sent. It returns what notes the acknowledgement.
func (k *Keys) Send(sent Version) (acknowledged func(offset int64)) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	v := &version{Version: sent, sent: k.tick(), offset: -1}
	k.of(v.Key).versions = append(k.of(v.Key).versions, v)
	return func(offset int64) {
		k.mutex.Lock()
		defer k.mutex.Unlock()
		v.acknowledged = k.tick()
		v.offset = offset
	}
}

// Erase must be called before each attempt at an erasure. It returns what notes its success. An attempt that fails may
// still take effect, at any later time.
func (k *Keys) Erase(keys ...string) (answered func()) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	e := &erasure{began: k.tick()}
	for _, key := range keys {
		k.of(key).erasures = append(k.of(key).erasures, e)
	}
	return func() {
		k.mutex.Lock()
		defer k.mutex.Unlock()
		e.answered = k.tick()
	}
}

// isErased reports whether a read that begins at this moment must not show the version.
func (h *keyHistory) isErased(v *version, at Moment) bool {
	return v.acknowledged != 0 && slices.ContainsFunc(h.erasures, func(e *erasure) bool {
		return v.acknowledged < e.began && e.answered != 0 && e.answered < at
	})
}

func (h *keyHistory) mayBeErased(v *version) bool {
	return slices.ContainsFunc(h.erasures, func(e *erasure) bool { return e.answered == 0 || v.sent < e.answered })
}

// lastKept gives the version that a read_committed reader must end with, having read the partition up to an offset.
// It gives nil if there is none, or if compaction or an erasure may have taken it.
func (k *Keys) lastKept(h *keyHistory, end int64) *version {
	for _, v := range slices.Backward(h.versions) {
		outcome := k.outcome(v.Transaction)
		if outcome == Uncommitted {
			continue
		}
		if outcome == Unknown || v.offset >= end || h.mayBeErased(v) {
			return nil
		}
		return v
	}
	return nil
}
