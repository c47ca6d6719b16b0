package history

import (
	"fmt"
	"sync"
	"time"
)

// Retention finds a record that expires early. It is safe for concurrent use, and forgets records once they are old.
type Retention struct {
	period time.Duration

	mutex sync.Mutex
	// In the order of their offsets.
	young map[Partition][]sentRecord
}

type sentRecord struct {
	offset int64
	// A broker counts its age from when it took it, which is later.
	sent time.Time
}

// NewRetention takes the topic's retention.ms.
func NewRetention(period time.Duration) *Retention {
	return &Retention{period: period, young: map[Partition][]sentRecord{}}
}

// Acknowledged takes a partition's records in order, each with a time from before it was sent.
func (r *Retention) Acknowledged(p Partition, offset int64, sent time.Time) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.young[p] = append(r.young[p], sentRecord{offset, sent})
}

// FirstKept gives the first offset that cannot have expired by now, if there is one.
func (r *Retention) FirstKept(p Partition, now time.Time) (offset int64, exists bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for len(r.young[p]) > 0 && now.Sub(r.young[p][0].sent) >= r.period {
		r.young[p] = r.young[p][1:]
	}
	if len(r.young[p]) == 0 {
		return 0, false
	}
	return r.young[p][0].offset, true
}

// GoneBefore notes that a broker has just said that it has nothing before this offset.
func (r *Retention) GoneBefore(p Partition, first int64, now time.Time) error {
	if kept, exists := r.FirstKept(p, now); exists && kept < first {
		return fmt.Errorf("%w: %v begins at %d, and offset %d is younger than %v", ErrExpiredEarly, p, first, kept, r.period)
	}
	return nil
}
