package history

import "fmt"

// Entry is a record in a partition, or in a copy of that.
type Entry struct {
	Offset int64
	// Checksum covers all that the copy must keep.
	Checksum uint32
}

// CheckCopy compares a mirror's copy of a partition, or a table's rows, with its source. Both are in the order of their
// offsets. Only ErrBehind can go away by waiting.
func CheckCopy(p Partition, source, copied []Entry) error {
	for index, entry := range copied {
		var violation error
		offset := entry.Offset
		switch {
		case index > 0 && entry.Offset == copied[index-1].Offset:
			violation = ErrDoubled
		case index >= len(source) || entry.Offset < source[index].Offset:
			violation = ErrUnacknowledged
		case entry.Offset > source[index].Offset:
			violation = ErrLost
			offset = source[index].Offset
		case entry.Checksum != source[index].Checksum:
			violation = ErrCorrupted
		default:
			continue
		}
		return fmt.Errorf("%w: at offset %d of the copy of %v", violation, offset, p)
	}
	if len(copied) < len(source) {
		return fmt.Errorf("%w: from offset %d of %v", ErrBehind, source[len(copied)].Offset, p)
	}
	return nil
}
