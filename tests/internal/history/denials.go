package history

import (
	"fmt"
	"sync"
)

// Answer is what a denied user was told.
type Answer int

const (
	// Unanswered is any other error, as in a fault.
	Unanswered Answer = iota
	// Refused is a refusal by the ACLs.
	Refused
	// Allowed is an answer that only an allowed user may get.
	Allowed
)

// Denials is what a denied user has been told. It is safe for concurrent use.
type Denials struct {
	mutex sync.Mutex
	// For each way that it has tried.
	refusals map[string]int
}

// NewDenials returns an empty history.
func NewDenials() *Denials {
	return &Denials{refusals: map[string]int{}}
}

// Tried notes an attempt that began after the deny was acknowledged.
func (d *Denials) Tried(way string, answer Answer) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	count := d.refusals[way]
	switch answer {
	case Allowed:
		return fmt.Errorf("%w: %s", ErrGotThrough, way)
	case Refused:
		count++
	}
	d.refusals[way] = count
	return nil
}

// Refusals counts them. A way that has never met one has tested nothing, and is an error.
func (d *Denials) Refusals() (int, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	total := 0
	for way, count := range d.refusals {
		if count == 0 {
			return 0, fmt.Errorf("%w: %s", ErrNeverRefused, way)
		}
		total += count
	}
	return total, nil
}
