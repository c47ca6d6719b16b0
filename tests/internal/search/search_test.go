package search

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestItFindsPlainAndCompressedValues(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	compress := func(value string) []byte {
		// The second value is then a reference to the first, and is not in the frame's bytes.
		frame := encoder.EncodeAll([]byte("value:none;"+string(bytes.Repeat([]byte(value), 100))), nil)
		if bytes.Contains(frame, []byte(value)) {
			t.Fatalf("%s is not compressed", value)
		}
		return frame
	}
	directory := t.TempDir()
	object := slices.Concat([]byte("value:1; other:9;"), compress("value:2;"), []byte("a header"), compress("value:3;"))
	if err := os.WriteFile(filepath.Join(directory, "object"), object, 0o644); err != nil {
		t.Fatal(err)
	}
	found, err := Files(directory, "value:")
	if numbers := slices.Sorted(maps.Keys(found)); err != nil || !slices.Equal(numbers, []int64{1, 2, 3}) {
		t.Fatalf("got %v and %v", numbers, err)
	}
}
