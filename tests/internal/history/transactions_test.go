package history

import "testing"

var (
	refunds = Partition{Topic: "refunds", Number: 0}

	// One producer's transactions, each with a record in both partitions.
	first        = TransactionID{Producer: 0, Serial: 1}
	firstOrder   = Write{Transaction: first, Index: 0, Partition: orders, Offset: 0}
	firstRefund  = Write{Transaction: first, Index: 1, Partition: refunds, Offset: 0}
	second       = TransactionID{Producer: 0, Serial: 2}
	secondOrder  = Write{Transaction: second, Index: 0, Partition: orders, Offset: 2}
	secondRefund = Write{Transaction: second, Index: 1, Partition: refunds, Offset: 2}

	onlyFirst = []Write{firstOrder, firstRefund}
	both      = []Write{firstOrder, secondOrder, firstRefund, secondRefund}
)

// secondIs gives a history in which the first transaction is committed.
func secondIs(outcome Outcome) *Transactions {
	h := NewTransactions(1)
	h.SetOutcome(h.Begin(0), Committed)
	h.SetOutcome(h.Begin(0), outcome)
	for _, write := range both {
		h.Acknowledged(write)
	}
	return h
}

func firstAnd(writes ...Write) []Write {
	return append([]Write{firstOrder, firstRefund}, writes...)
}

func offsetsAt(inOrders, inRefunds int64) map[Partition]int64 {
	return map[Partition]int64{orders: inOrders, refunds: inRefunds}
}

func TestCheckReading(t *testing.T) {
	moved, changed, extra, stranger := secondOrder, secondOrder, secondOrder, secondOrder
	moved.Offset++
	changed.Checksum++
	extra.Index = 2
	stranger.Transaction.Serial = 3

	cases := map[string]struct {
		second  Outcome
		reading []Write
		// The group's, after the second transaction.
		offsets map[Partition]int64
		want    error
	}{
		"a commit":                  {Committed, both, offsetsAt(2, 2), nil},
		"an abort":                  {Uncommitted, onlyFirst, offsetsAt(1, 1), nil},
		"unknown, and committed":    {Unknown, both, offsetsAt(2, 2), nil},
		"unknown, and aborted":      {Unknown, onlyFirst, offsetsAt(1, 1), nil},
		"offsets that nobody asked": {Committed, both, nil, nil},

		"an abort read whole":   {Uncommitted, both, nil, ErrAbortedRead},
		"an abort read in part": {Uncommitted, firstAnd(secondRefund), nil, ErrAbortedRead},
		"a commit torn":         {Committed, firstAnd(secondOrder), nil, ErrTorn},
		"unknown, and torn":     {Unknown, firstAnd(secondRefund), nil, ErrTorn},
		"the last commit lost":  {Committed, onlyFirst, offsetsAt(1, 1), ErrCommitLost},
		"an older commit lost":  {Committed, []Write{secondOrder, secondRefund}, offsetsAt(2, 2), ErrCommitLost},

		"a commit without its offsets": {Committed, both, offsetsAt(1, 1), ErrOffsetsParted},
		"a commit with one offset":     {Committed, both, offsetsAt(2, 1), ErrOffsetsParted},
		"every offset lost":            {Committed, both, map[Partition]int64{}, ErrOffsetsParted},
		"an abort with its offsets":    {Uncommitted, onlyFirst, offsetsAt(2, 2), ErrOffsetsParted},
		"unknown, with only records":   {Unknown, both, offsetsAt(1, 1), ErrOffsetsParted},
		"unknown, with only offsets":   {Unknown, onlyFirst, offsetsAt(2, 2), ErrOffsetsParted},

		"a retry stored twice":            {Committed, firstAnd(secondOrder, moved, secondRefund), nil, ErrDoubled},
		"transactions out of order":       {Committed, []Write{secondOrder, firstOrder}, nil, ErrReordered},
		"a record at another offset":      {Committed, firstAnd(moved, secondRefund), nil, ErrWrongOffset},
		"other bytes":                     {Committed, firstAnd(changed, secondRefund), nil, ErrCorrupted},
		"a record that nobody wrote":      {Committed, firstAnd(extra, secondRefund), nil, ErrUnacknowledged},
		"a transaction that nobody began": {Uncommitted, firstAnd(stranger), nil, ErrUnacknowledged},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			h := secondIs(c.second)
			h.FetchedOffsets(second, c.offsets)
			expect(t, h.CheckReading(c.reading), c.want)
		})
	}
}

func TestLaterOffsetsDoNotHideEarlierOnes(t *testing.T) {
	h := secondIs(Committed)
	h.FetchedOffsets(first, map[Partition]int64{orders: 1})
	h.FetchedOffsets(second, offsetsAt(2, 2))
	expect(t, h.CheckReading(both), ErrOffsetsParted)
}

func TestARecordMustNotBeReadBeforeItsCommitIsSent(t *testing.T) {
	h := secondIs(Uncommitted)
	expect(t, h.Read(secondOrder), ErrAbortedRead)
	h.SetOutcome(second, Unknown)
	expect(t, h.Read(secondOrder), nil)
}

func TestReadersMustAgreeOnAnUnknownOutcome(t *testing.T) {
	h := secondIs(Unknown)
	expect(t, h.CheckReading(both), nil)
	expect(t, h.CheckReading(onlyFirst), ErrCommitLost)

	h = secondIs(Unknown)
	expect(t, h.CheckReading(onlyFirst), nil)
	expect(t, h.CheckReading(both), ErrAbortedRead)
}
