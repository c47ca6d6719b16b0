package main

import (
	"net"
	"sync"
	"sync/atomic"

	"tierlog/tests/internal/servers"
)

type linkState int

const (
	open linkState = iota
	// Nothing passes until it is open again, and nobody is told.
	silent
	// Connections are closed, and so is each new one.
	refusing
)

// A link relays TCP connections, and can be cut.
type link struct {
	address string
	// How much it has relayed, in both directions.
	bytes atomic.Int64

	mutex    sync.Mutex
	changed  *sync.Cond
	state    linkState
	accepted map[net.Conn]bool
}

func newLink(run *servers.Run, to string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	run.Must(err)
	l := &link{address: listener.Addr().String(), accepted: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mutex)
	go func() {
		for {
			if near, err := listener.Accept(); err == nil {
				go l.relay(near, to)
			}
		}
	}()
	return l
}

func (l *link) set(state linkState) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.state = state
	if state == refusing {
		for connection := range l.accepted {
			connection.Close()
		}
	}
	l.changed.Broadcast()
}

// passes reports whether traffic may pass. While the link is silent, it waits.
func (l *link) passes() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for l.state == silent {
		l.changed.Wait()
	}
	return l.state == open
}

func (l *link) relay(near net.Conn, to string) {
	defer near.Close()
	if !l.passes() {
		return
	}
	far, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	l.mutex.Lock()
	l.accepted[near] = true
	l.mutex.Unlock()
	go l.copy(near, far)
	l.copy(far, near)
	l.mutex.Lock()
	delete(l.accepted, near)
	l.mutex.Unlock()
}

func (l *link) copy(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		count, err := from.Read(buffer)
		if !l.passes() || err != nil {
			return
		}
		l.bytes.Add(int64(count))
		if _, err := to.Write(buffer[:count]); err != nil {
			return
		}
	}
}
