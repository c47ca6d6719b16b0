package main

import (
	"net"
	"sync"
	"sync/atomic"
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
	bytes   atomic.Int64

	mutex   sync.Mutex
	changed *sync.Cond
	state   linkState
	ends    map[net.Conn]bool
}

func newLink(to string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	l := &link{address: listener.Addr().String(), ends: map[net.Conn]bool{}}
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
		for end := range l.ends {
			end.Close()
		}
	}
	l.changed.Broadcast()
}

// passes waits out a silence.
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
	l.ends[near] = true
	l.mutex.Unlock()
	go l.copy(near, far)
	l.copy(far, near)
	l.mutex.Lock()
	delete(l.ends, near)
	l.mutex.Unlock()
}

func (l *link) copy(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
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
