package history

import "testing"

func entriesAt(offsets ...int64) []Entry {
	var entries []Entry
	for _, offset := range offsets {
		entries = append(entries, Entry{Offset: offset})
	}
	return entries
}

func TestCheckCopy(t *testing.T) {
	source := entriesAt(0, 1, 4)
	cases := map[string]struct {
		copied []Entry
		want   error
	}{
		"the same":              {copied: source},
		"empty":                 {want: ErrBehind},
		"without the end":       {copied: entriesAt(0, 1), want: ErrBehind},
		"without the middle":    {copied: entriesAt(0, 4), want: ErrLost},
		"a record twice":        {copied: entriesAt(0, 1, 1, 4), want: ErrDoubled},
		"the last record twice": {copied: entriesAt(0, 1, 4, 4), want: ErrDoubled},
		"a record in a gap":     {copied: entriesAt(0, 1, 2, 4), want: ErrUnacknowledged},
		"a record past the end": {copied: entriesAt(0, 1, 4, 5), want: ErrUnacknowledged},
		"other bytes":           {copied: []Entry{{Offset: 0, Checksum: 1}}, want: ErrCorrupted},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { expect(t, CheckCopy(orders, source, c.copied), c.want) })
	}
}
