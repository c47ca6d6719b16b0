package history

import "testing"

// ledger is a Keys of one key, in which each version has a transaction of its own, and its number as its offset.
type ledger struct {
	*Keys
	outcomes []Outcome
}

func newLedger() *ledger {
	l := &ledger{}
	l.Keys = NewKeys(func(id TransactionID) Outcome { return l.outcomes[id.Serial] })
	return l
}

func (l *ledger) send(outcome Outcome, isTombstone bool) (acknowledged func()) {
	number := int64(len(l.outcomes))
	l.outcomes = append(l.outcomes, outcome)
	note := l.Send(Version{
		Key:         "key",
		Partition:   orders,
		Transaction: TransactionID{Serial: number},
		Number:      number,
		IsTombstone: isTombstone,
	})
	return func() { note(number) }
}

func (l *ledger) scan(offsets ...int64) Scan {
	scan := Scan{Partition: orders, Began: l.Now(), End: int64(len(l.outcomes))}
	for _, offset := range offsets {
		scan.Records = append(scan.Records, KeyedRecord{Key: "key", Offset: offset})
	}
	return scan
}

type step func(*ledger)

var (
	putValue        step = func(l *ledger) { l.send(Committed, false)() }
	putTombstone    step = func(l *ledger) { l.send(Committed, true)() }
	putAborted      step = func(l *ledger) { l.send(Uncommitted, false)() }
	putInDoubt      step = func(l *ledger) { l.send(Unknown, false)() }
	erase           step = func(l *ledger) { l.Erase("key")() }
	failToErase     step = func(l *ledger) { l.Erase("key") }
	putWhileErasing step = func(l *ledger) {
		acknowledged := l.send(Committed, false)
		answered := l.Erase("key")
		acknowledged()
		answered()
	}
)

func ledgerAfter(steps ...step) *ledger {
	l := newLedger()
	for _, step := range steps {
		step(l)
	}
	return l
}

func TestCheckScan(t *testing.T) {
	cases := map[string]struct {
		steps []step
		read  []int64
		want  error
	}{
		"not compacted yet":               {steps: []step{putValue, putValue}, read: []int64{0, 1}},
		"compacted":                       {steps: []step{putValue, putValue}, read: []int64{1}},
		"only an older value":             {steps: []step{putValue, putValue}, read: []int64{0}, want: ErrLost},
		"replaced by an aborted value":    {steps: []step{putValue, putAborted}, want: ErrLost},
		"replaced by a value in doubt":    {steps: []step{putValue, putInDoubt}, read: []int64{1}},
		"an aborted value":                {steps: []step{putValue, putAborted}, read: []int64{0, 1}, want: ErrAbortedRead},
		"a record that nobody wrote":      {steps: []step{putValue}, read: []int64{0, 1}, want: ErrUnacknowledged},
		"out of order":                    {steps: []step{putValue, putValue}, read: []int64{1, 0}, want: ErrReordered},
		"a value and its tombstone":       {steps: []step{putValue, putTombstone}, read: []int64{0, 1}},
		"both gone":                       {steps: []step{putValue, putTombstone}},
		"only the tombstone gone":         {steps: []step{putValue, putTombstone}, read: []int64{0}, want: ErrResurrected},
		"erased":                          {steps: []step{putValue, erase}},
		"erased, and read":                {steps: []step{putValue, erase}, read: []int64{0}, want: ErrErasedRead},
		"written again":                   {steps: []step{putValue, erase, putValue}, read: []int64{1}},
		"written again, and erased too":   {steps: []step{putValue, erase, putValue}, want: ErrLost},
		"written during an erasure, gone": {steps: []step{putWhileErasing}},
		"written during an erasure, kept": {steps: []step{putWhileErasing}, read: []int64{0}},
		"a failed erasure does nothing":   {steps: []step{putValue, failToErase}, read: []int64{0}},
		"a failed erasure lands late":     {steps: []step{failToErase, erase, putValue}},
		"a repeated erasure does nothing": {steps: []step{putValue, failToErase, erase}, read: []int64{0}, want: ErrErasedRead},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			l := ledgerAfter(c.steps...)
			expect(t, l.CheckScan(l.scan(c.read...)), c.want)
		})
	}
}

func TestAScanMayMissWhatHappensDuringIt(t *testing.T) {
	l := ledgerAfter(putValue)
	beforeTheErasure := l.scan(0)
	erase(l)
	expect(t, l.CheckScan(beforeTheErasure), nil)

	l = ledgerAfter(putValue)
	beforeTheNextValue := l.scan()
	putValue(l)
	expect(t, l.CheckScan(beforeTheNextValue), nil)

	l = ledgerAfter(putValue, putTombstone)
	slow := l.scan(0)
	slow.IsSlow = true
	expect(t, l.CheckScan(slow), nil)
}

func TestAScanHasTheBytesThatWereSent(t *testing.T) {
	l := ledgerAfter(putValue)
	scan := l.scan(0)
	scan.Records[0].Checksum++
	expect(t, l.CheckScan(scan), ErrCorrupted)
}

func TestAnAbortedRecordIsErasedToo(t *testing.T) {
	l := ledgerAfter(putAborted, erase)
	scan := l.scan(0)
	expect(t, l.CheckNotErased(scan.Began, scan.Records), ErrErasedRead)
}

func TestCheckCompacted(t *testing.T) {
	l := ledgerAfter(putValue, putValue)
	expect(t, CheckCompacted(l.scan(1)), nil)
	expect(t, CheckCompacted(l.scan(0, 1)), ErrNotCompacted)
}

func TestErasedBytesGoAndOthersStay(t *testing.T) {
	l := ledgerAfter(putValue, erase, putValue)
	expect(t, l.CheckNotStored(map[int64]bool{1: true}), nil)
	expect(t, l.CheckNotStored(map[int64]bool{0: true, 1: true}), ErrErasedStored)
	expect(t, l.CheckStored(map[int64]bool{1: true}), nil)
	expect(t, l.CheckStored(nil), ErrLost)
}
