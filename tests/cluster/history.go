package main

import (
	"fmt"
	"sync"
)

type partition struct {
	topic  string
	number int32
}

// A mark says which record it is: its producer's nth in its partition.
type mark struct{ producer, sequence int }

// history is what clients have been told. Each method gives the promise that it shows to be broken, if any.
type history struct {
	mutex sync.Mutex
	// What was acknowledged at each offset, or read there.
	told map[partition]map[int64]mark
	// The highest commit that was acknowledged.
	committed map[partition]int64
}

func newHistory() *history {
	return &history{told: map[partition]map[int64]mark{}, committed: map[partition]int64{}}
}

func (h *history) tell(p partition, offset int64, m mark) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.told[p] == nil {
		h.told[p] = map[int64]mark{}
	}
	if before, known := h.told[p][offset]; known && before != m {
		return fmt.Errorf("offset %d of %v has had two values: %v and %v", offset, p, before, m)
	}
	h.told[p][offset] = m
	return nil
}

func (h *history) commit(p partition, offset int64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.committed[p] = max(h.committed[p], offset)
}

// expectCommit is called before a group's commit is asked for, and what it gives is called with the answer.
func (h *history) expectCommit(p partition) func(found int64) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	least := h.committed[p]
	return func(found int64) error {
		if max(found, 0) < least {
			return fmt.Errorf("the commit in %v has gone back from %d to %d", p, least, found)
		}
		return nil
	}
}

// check is given all of a partition, as it is in the end.
func (h *history) check(p partition, marks []mark) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for offset, m := range h.told[p] {
		if offset >= int64(len(marks)) || marks[offset] != m {
			return fmt.Errorf("%v is lost from offset %d of %v", m, offset, p)
		}
	}
	next := map[int]int{}
	for offset, m := range marks {
		if m.sequence != next[m.producer] {
			return fmt.Errorf("%v at offset %d of %v is doubled or out of order", m, offset, p)
		}
		next[m.producer]++
	}
	return nil
}
