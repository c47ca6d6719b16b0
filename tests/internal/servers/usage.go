package servers

import (
	"fmt"
	"os"
	"strings"
)

// Usage is what a process holds, as Linux counts it.
type Usage struct {
	// Resident memory without mapped files.
	HeapMiB     float64
	ResidentMiB float64
	OpenFiles   int
}

// Usage fails the run unless the process is running.
func (p *Process) Usage() Usage {
	directory := fmt.Sprint("/proc/", p.current.command.Process.Pid)
	status, err := os.ReadFile(directory + "/status")
	p.run.Must(err)
	files, err := os.ReadDir(directory + "/fd")
	p.run.Must(err)
	mebibytes := func(field string) float64 {
		_, rest, _ := strings.Cut(string(status), field+":")
		var kibibytes float64
		_, err := fmt.Sscan(rest, &kibibytes)
		p.run.Must(err)
		return kibibytes / 1024
	}
	return Usage{HeapMiB: mebibytes("RssAnon"), ResidentMiB: mebibytes("VmRSS"), OpenFiles: len(files)}
}
