package main

import (
	"log"
	"slices"
	"syscall"
	"time"

	"tierlog/tests/internal/servers"
)

const (
	// Longer than a broker's lease.
	leaseExpiry = 4 * time.Second
	// An election in etcd that takes longer needed a second round. That can outlast a lease, whatever a broker does.
	oneElectionRound = 2 * time.Second
)

// freezeEtcdLeaders checks that brokers keep their leases while etcd elects another leader.
func freezeEtcdLeaders(c *cluster, count int) {
	for round := 1; round <= count; round++ {
		frozen := c.etcd.AwaitLeader(c.etcd.Members())
		others := slices.DeleteFunc(c.etcd.Members(), func(member *servers.EtcdMember) bool { return member == frozen })
		began := time.Now()
		frozen.Signal(syscall.SIGSTOP)
		c.etcd.AwaitLeader(others)
		election := time.Since(began)
		kept := staysReady(c, began.Add(leaseExpiry))
		log.Printf("%d: froze etcd's leader; another led after %.1f s; leases kept: %v", round, election.Seconds(), kept)
		if !kept && election < oneElectionRound {
			c.run.Fail("a broker lost its lease, though etcd had a leader in time")
		}

		// Before etcd 3.4.31 and 3.5.13, a leader that wakes may revoke the leases that others have renewed. The
		// clients' history must be right all the same.
		frozen.Signal(syscall.SIGCONT)
		time.Sleep(time.Second)
		c.settle()
	}
}

// staysReady reports whether every broker is ready from now until the deadline. A broker without a lease is not.
func staysReady(c *cluster, deadline time.Time) bool {
	for time.Now().Before(deadline) {
		for _, b := range c.brokers {
			var status struct{ Ready bool }
			c.run.Must(b.Get("/v1/status", &status))
			if !status.Ready {
				return false
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return true
}
