// Package servers starts real brokers and etcd on loopback, for the kill run and the cluster's fault run. It leaves the
// S3 server to whoever starts the run.
//
// A run ends at its first failure. It then kills every process that it started, and keeps their logs and disks.
package servers

import (
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// Timeout bounds each wait for something that must happen.
const Timeout = 2 * time.Minute

// Run owns a temporary directory, a bucket, and the processes that use them. It is safe for concurrent use.
type Run struct {
	options    Options
	directory  string
	interrupts chan os.Signal

	mutex     sync.Mutex
	children  []*child
	usedPorts map[int]bool
}

// NewRun creates the directory. The name becomes part of its name, and of the bucket's.
func NewRun(name string, options Options) *Run {
	directory, err := os.MkdirTemp("", "tierlog-"+name+"-")
	if err != nil {
		log.Fatal(err)
	}
	r := &Run{
		options:    options,
		directory:  directory,
		interrupts: make(chan os.Signal, 1),
		usedPorts:  map[int]bool{},
	}
	signal.Notify(r.interrupts, os.Interrupt, syscall.SIGTERM)
	go func() {
		for interrupt := range r.interrupts {
			r.Fail("%v", interrupt)
		}
	}()
	return r
}

// Directory holds the logs and the disks.
func (r *Run) Directory() string {
	return r.directory
}

// Close ends a run that has passed, and removes its directory.
func (r *Run) Close() {
	r.mutex.Lock()
	r.killChildren()
	r.mutex.Unlock()
	signal.Stop(r.interrupts)
	close(r.interrupts)
	r.Must(os.RemoveAll(r.directory))
}

// Fail ends the program, from any goroutine.
func (r *Run) Fail(format string, values ...any) {
	// The mutex is never released, so that no other goroutine can start a process that would outlive the program, or
	// report a failure that is only a result of this one.
	r.mutex.Lock()
	log.Printf("FAILED: "+format, values...)
	r.killChildren()
	log.Fatalf("the logs and the disks are in %s", r.directory)
}

// Must fails the run if there is an error.
func (r *Run) Must(err error) {
	if err != nil {
		r.Fail("%v", err)
	}
}

// Await repeats a check until it passes. After Timeout it fails the run with the check's last error.
func (r *Run) Await(check func() error) {
	deadline := time.Now().Add(Timeout)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.Fail("after %v, %v", Timeout, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// killChildren must be called with the mutex held.
func (r *Run) killChildren() {
	for _, c := range r.children {
		c.signal(syscall.SIGKILL)
	}
	for _, c := range r.children {
		<-c.exited
	}
}
