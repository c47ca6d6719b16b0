// Package search finds values in stored bytes.
package search

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/klauspost/compress/zstd"
)

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// Files gives each number that stands between the prefix and a semicolon, in any file or in any zstd frame there.
// It knows nothing of tierlog's formats, so it also finds what tierlog has lost track of.
func Files(directory, prefix string) (map[int64]bool, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	pattern := regexp.MustCompile(regexp.QuoteMeta(prefix) + `(\d{1,18});`)
	found := map[int64]bool{}
	search := func(data []byte) {
		for _, match := range pattern.FindAllSubmatch(data, -1) {
			// The pattern allows only what parses.
			number, _ := strconv.ParseInt(string(match[1]), 10, 64)
			found[number] = true
		}
	}
	return found, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// An erasure does not reach it.
		if entry.Name() == "set-aside" {
			return filepath.SkipDir
		}
		if entry.IsDir() {
			return nil
		}
		data, err := os.ReadFile(path)
		search(data)
		for start := bytes.Index(data, zstdMagic); start >= 0; start = bytes.Index(data, zstdMagic) {
			// What follows a frame is no frame, so each ends with an error.
			_ = decoder.Reset(bytes.NewReader(data[start:]))
			plain, _ := io.ReadAll(decoder)
			search(plain)
			data = data[start+len(zstdMagic):]
		}
		return err
	})
}
