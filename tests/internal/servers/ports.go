package servers

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// portRange includes both of its ends. It is a flag.Value.
type portRange struct {
	first int
	last  int
}

// While a server is down, an outgoing connection could take its port and keep it from starting again. So these ports
// are below those that the system gives to outgoing connections.
var defaultPorts = portRange{first: 10000, last: 29999}

func (p *portRange) String() string {
	return fmt.Sprintf("%d-%d", p.first, p.last)
}

func (p *portRange) Set(text string) error {
	_, err := fmt.Sscanf(text, "%d-%d", &p.first, &p.last)
	if err != nil || p.first < 1 || p.first > p.last || p.last > 65535 {
		return errors.New("expected FIRST-LAST, such as 10000-29999")
	}
	return nil
}

// FreeAddress returns a loopback address that nothing listens on, and that it has not returned before.
func (r *Run) FreeAddress() string {
	ports := r.options.ports
	for _, index := range rand.Perm(ports.last - ports.first + 1) {
		port := ports.first + index
		if !r.claimPort(port) {
			continue
		}
		address := fmt.Sprint("127.0.0.1:", port)
		if listener, err := net.Listen("tcp", address); err == nil {
			r.Must(listener.Close())
			return address
		}
	}
	r.Fail("no free port is left in %v", &ports)
	return ""
}

// claimPort reports whether the port was still unused in this run.
func (r *Run) claimPort(port int) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.usedPorts[port] {
		return false
	}
	r.usedPorts[port] = true
	return true
}
