package history

import (
	"errors"
	"testing"
)

var (
	orders = Partition{Topic: "orders", Number: 0}

	// The first records of producers A and B.
	a0 = ID{Producer: 0, Sequence: 0}
	a1 = ID{Producer: 0, Sequence: 1}
	a2 = ID{Producer: 0, Sequence: 2}
	b0 = ID{Producer: 1, Sequence: 0}
)

func at(offset int64, id ID) Record {
	return Record{ID: id, Offset: offset}
}

func corrupted(record Record) Record {
	record.Checksum++
	return record
}

// logOf gives the records consecutive offsets from 0.
func logOf(ids ...ID) []Record {
	var log []Record
	for offset, id := range ids {
		log = append(log, at(int64(offset), id))
	}
	return log
}

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestCheckLog(t *testing.T) {
	sound := logOf(a0, b0, a1)
	withGap := []Record{at(0, a0), at(2, a1)}
	cases := map[string]struct {
		acknowledged []Record
		read         []Record
		log          []Record
		want         error
	}{
		"an empty partition":              {},
		"a sound history":                 {acknowledged: sound, read: sound, log: sound},
		"everything lost":                 {acknowledged: sound, want: ErrLost},
		"the tail lost":                   {acknowledged: sound, log: logOf(a0, b0), want: ErrLost},
		"a record replaced":               {acknowledged: logOf(a0, b0), log: logOf(a0, a1), want: ErrLost},
		"a record read and then lost":     {read: logOf(a0), want: ErrLost},
		"a retry stored twice":            {acknowledged: sound, log: logOf(a0, b0, a1, a1), want: ErrDoubled},
		"only the retry acknowledged":     {acknowledged: []Record{at(1, a0)}, log: logOf(a0, a0), want: ErrDoubled},
		"acknowledged out of order":       {acknowledged: logOf(a0, a2, a1), log: logOf(a0, a2, a1), want: ErrReordered},
		"a sequence number skipped":       {acknowledged: logOf(a0, a2), log: logOf(a0, a2), want: ErrReordered},
		"two producers' records swapped":  {acknowledged: sound, log: logOf(b0, a0, a1), want: ErrWrongOffset},
		"a gap in the offsets":            {acknowledged: withGap, log: withGap, want: ErrWrongOffset},
		"acknowledged without an offset":  {acknowledged: []Record{at(-1, a0)}, log: logOf(a0), want: ErrWrongOffset},
		"other bytes":                     {acknowledged: logOf(a0), log: []Record{corrupted(at(0, a0))}, want: ErrCorrupted},
		"a record that nobody wrote":      {acknowledged: sound, log: logOf(a0, b0, a1, a2), want: ErrUnacknowledged},
		"a record read, not acknowledged": {read: logOf(a0), log: logOf(a0), want: ErrUnacknowledged},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			h := New(2)
			for _, record := range c.read {
				expect(t, h.Read(orders, record), nil)
			}
			for _, record := range c.acknowledged {
				expect(t, h.Acknowledged(orders, record), nil)
			}
			expect(t, h.CheckLog(orders, c.log), c.want)
		})
	}
}

func TestAnOffsetKeepsItsRecord(t *testing.T) {
	h := New(2)
	expect(t, h.Acknowledged(orders, at(0, a0)), nil)
	expect(t, h.Read(orders, at(0, a0)), nil)
	expect(t, h.Read(orders, at(0, b0)), ErrOffsetReused)
	expect(t, h.Acknowledged(orders, at(0, b0)), ErrOffsetReused)
	expect(t, h.Read(orders, corrupted(at(0, a0))), ErrCorrupted)
}

func TestPartitionsAreSeparate(t *testing.T) {
	h := New(2)
	expect(t, h.Acknowledged(orders, at(0, a0)), nil)
	expect(t, h.Acknowledged(Partition{Topic: "orders", Number: 1}, at(0, b0)), nil)
	expect(t, h.Acknowledged(Partition{Topic: "refunds", Number: 0}, at(0, b0)), nil)
	expect(t, h.CheckLog(orders, logOf(a0)), nil)
}

func TestALoneProducersOffsetsAreCheckedAtOnce(t *testing.T) {
	h := New(1)
	expect(t, h.Acknowledged(orders, at(0, a0)), nil)
	expect(t, h.Acknowledged(orders, at(0, a1)), ErrWrongOffset)
	expect(t, h.Acknowledged(orders, at(2, a1)), ErrWrongOffset)
	expect(t, h.Acknowledged(orders, at(1, a1)), nil)
}

func TestACommitNeverGoesBack(t *testing.T) {
	h := New(2)
	expect(t, h.ExpectCommit(orders)(-1), nil)

	h.Committed(orders, 2)
	h.Committed(orders, 1)
	check := h.ExpectCommit(orders)
	h.Committed(orders, 5)
	expect(t, check(2), nil)
	expect(t, check(5), nil)
	expect(t, check(1), ErrCommitWentBack)
	expect(t, check(-1), ErrCommitWentBack)
}

func TestAGroupSkipsNothing(t *testing.T) {
	h := New(2)
	expect(t, h.Read(orders, at(0, a0)), nil)
	expect(t, h.Read(orders, at(2, a1)), nil)
	expect(t, h.CheckConsumed(orders, 1), nil)
	expect(t, h.CheckConsumed(orders, 3), ErrSkipped)
	expect(t, h.Read(orders, at(1, b0)), nil)
	expect(t, h.CheckConsumed(orders, 3), nil)
}
