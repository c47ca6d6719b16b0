package history

import (
	"fmt"
	"math"
	"slices"
)

// KeyedRecord is a record of a compacted topic as a reader saw it.
type KeyedRecord struct {
	Key      string
	Offset   int64
	Checksum uint32
}

// Scan is one reading of a partition, from its start.
type Scan struct {
	Partition Partition
	// It was taken before the first request.
	Began   Moment
	Records []KeyedRecord
	// It has read all before this offset.
	End int64
	// It took longer than delete.retention.ms, so it may have read a value and then missed its tombstone.
	IsSlow bool
}

// CheckNotErased takes the records of any read, at any isolation level, that began at this moment.
func (k *Keys) CheckNotErased(began Moment, records []KeyedRecord) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, record := range records {
		h := k.of(record.Key)
		if v := h.at(record.Offset); v != nil && h.isErased(v, began) {
			return fmt.Errorf("%w: %v", ErrErasedRead, v)
		}
	}
	return nil
}

// at gives nil unless a version was acknowledged at this offset.
func (h *keyHistory) at(offset int64) *version {
	for _, v := range slices.Backward(h.versions) {
		if v.offset == offset {
			return v
		}
	}
	return nil
}

// CheckScan takes a read_committed scan. Every record must be committed and not erased, and each key must end with its
// last value.
func (k *Keys) CheckScan(scan Scan) error {
	if err := k.CheckNotErased(scan.Began, scan.Records); err != nil {
		return err
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	lastRead := map[string]*version{}
	for index, record := range scan.Records {
		v := k.of(record.Key).at(record.Offset)
		switch {
		case v == nil || v.Partition != scan.Partition:
			return fmt.Errorf("%w: %s, at offset %d of %v", ErrUnacknowledged, record.Key, record.Offset, scan.Partition)
		case index > 0 && record.Offset <= scan.Records[index-1].Offset:
			return fmt.Errorf("%w: %v", ErrReordered, v)
		case v.Checksum != record.Checksum:
			return fmt.Errorf("%w: %v", ErrCorrupted, v)
		case k.outcome(v.Transaction) == Uncommitted:
			return fmt.Errorf("%w: %v", ErrAbortedRead, v)
		}
		lastRead[record.Key] = v
	}
	for key, h := range k.keys {
		last := k.lastKept(h, scan.End)
		switch {
		case last == nil || last.Partition != scan.Partition || last == lastRead[key]:
		case !last.IsTombstone:
			return fmt.Errorf("%w: %v", ErrLost, last)
		case lastRead[key] != nil && !lastRead[key].IsTombstone && !scan.IsSlow:
			return fmt.Errorf("%w: %v, was read without its tombstone, %v", ErrResurrected, lastRead[key], last)
		}
	}
	return nil
}

// CheckCompacted returns an error unless each key has one record at most.
func CheckCompacted(scan Scan) error {
	offsets := map[string]int64{}
	for _, record := range scan.Records {
		if older, known := offsets[record.Key]; known {
			return fmt.Errorf("%w: %s is at offsets %d and %d of %v",
				ErrNotCompacted, record.Key, older, record.Offset, scan.Partition)
		}
		offsets[record.Key] = record.Offset
	}
	return nil
}

// CheckNotStored takes the numbers of the versions whose bytes were found somewhere, once no erasure is pending.
func (k *Keys) CheckNotStored(found map[int64]bool) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	now := k.tick()
	for _, h := range k.keys {
		for _, v := range h.versions {
			if found[v.Number] && h.isErased(v, now) {
				return fmt.Errorf("%w: %v", ErrErasedStored, v)
			}
		}
	}
	return nil
}

// CheckStored takes the same for a whole bucket, which must have each key's last value. So a search that can find
// nothing does not pass.
func (k *Keys) CheckStored(found map[int64]bool) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, h := range k.keys {
		if last := k.lastKept(h, math.MaxInt64); last != nil && !last.IsTombstone && !found[last.Number] {
			return fmt.Errorf("%w: the bytes of %v, were not found", ErrLost, last)
		}
	}
	return nil
}
