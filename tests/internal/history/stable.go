package history

import (
	"fmt"
	"time"
)

// StableOffsets finds a last stable offset that sticks. Only one goroutine at a time may use it.
type StableOffsets struct {
	patience time.Duration
	behind   map[Partition]stall
}

// stall is a last stable offset below the high watermark, and when it was first seen there.
type stall struct {
	offset int64
	since  time.Time
}

// NewStableOffsets takes the longest time for which one transaction may hold a partition back.
func NewStableOffsets(patience time.Duration) *StableOffsets {
	return &StableOffsets{patience: patience, behind: map[Partition]stall{}}
}

// Listed notes a partition's last stable offset, and a high watermark that was listed no later.
func (s *StableOffsets) Listed(p Partition, stable, highWatermark int64, now time.Time) error {
	earlier, wasBehind := s.behind[p]
	switch {
	case stable >= highWatermark:
		delete(s.behind, p)
	case !wasBehind || stable > earlier.offset:
		s.behind[p] = stall{offset: stable, since: now}
	case now.Sub(earlier.since) > s.patience:
		return fmt.Errorf("%w: at %d of %d in %v, since %s",
			ErrStuck, stable, highWatermark, p, earlier.since.Format(time.TimeOnly))
	}
	return nil
}
