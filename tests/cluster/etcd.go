package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// Longer than a broker's lease.
	freezeTime = 4 * time.Second
	// An election that needs a second round can outlast a lease, whatever a broker does.
	oneElection = 2 * time.Second
)

type etcdMember struct {
	process
	// Where its clients reach it.
	address string
}

type etcd struct {
	data    string
	members []*etcdMember
}

func newEtcd(directory string, count int) *etcd {
	e := &etcd{data: filepath.Join(directory, "etcd")}
	var peerURLs, initial []string
	for number := range count {
		peerURLs = append(peerURLs, "http://"+freeAddress())
		initial = append(initial, fmt.Sprintf("etcd-%d=%s", number, peerURLs[number]))
	}
	for number, peerURL := range peerURLs {
		name := fmt.Sprint("etcd-", number)
		member := &etcdMember{address: freeAddress()}
		member.log = filepath.Join(directory, name+".log")
		member.arguments = []string{
			"etcd", "--name", name, "--data-dir", filepath.Join(e.data, name),
			"--listen-client-urls", "http://" + member.address, "--advertise-client-urls", "http://" + member.address,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--initial-cluster", strings.Join(initial, ","),
		}
		e.members = append(e.members, member)
	}
	return e
}

func (e *etcd) start() {
	for _, member := range e.members {
		member.start()
	}
}

func (e *etcd) kill() {
	for _, member := range e.members {
		member.end(syscall.SIGKILL)
	}
}

// status gives the member's own id, and that of the leader that it follows.
func (m *etcdMember) status() (id, leader string, err error) {
	answer, err := web.Post("http://"+m.address+"/v3/maintenance/status", "", strings.NewReader("{}"))
	if err != nil {
		return "", "", err
	}
	defer answer.Body.Close()
	var status struct {
		Header struct {
			MemberID string `json:"member_id"`
		}
		Leader string
	}
	err = json.NewDecoder(answer.Body).Decode(&status)
	return status.Header.MemberID, status.Leader, err
}

// awaitLeader gives the one of these members that leads, once all of them follow it.
func awaitLeader(c *cluster, members []*etcdMember) (leader *etcdMember) {
	c.until(func() error {
		byID := map[string]*etcdMember{}
		var followed []string
		for _, member := range members {
			id, follows, err := member.status()
			if err != nil {
				return err
			}
			byID[id] = member
			followed = append(followed, follows)
		}
		if leader = byID[followed[0]]; leader == nil || len(slices.Compact(followed)) > 1 {
			return errors.New("etcd has no leader")
		}
		return nil
	})
	return leader
}

// staysReady says whether every broker is ready, which takes its lease, from now until then.
func (c *cluster) staysReady(until time.Time) bool {
	for ; time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
		for _, b := range c.brokers {
			var status struct{ Ready bool }
			c.must(b.get("/v1/status", &status))
			if !status.Ready {
				return false
			}
		}
	}
	return true
}

// freezeEtcdLeaders checks that brokers keep their leases while etcd elects another leader.
func freezeEtcdLeaders(c *cluster, count int) {
	for round := 1; round <= count; round++ {
		frozen := awaitLeader(c, c.etcd.members)
		others := slices.DeleteFunc(slices.Clone(c.etcd.members), func(it *etcdMember) bool { return it == frozen })
		began := time.Now()
		frozen.signal(syscall.SIGSTOP)
		awaitLeader(c, others)
		election := time.Since(began)
		kept := c.staysReady(began.Add(freezeTime))
		log.Printf("%d: froze etcd's leader; another led after %.1f s; leases kept: %v", round, election.Seconds(), kept)
		if !kept && election < oneElection {
			c.fail("a broker lost its lease, though etcd had a leader in time")
		}

		// Before etcd 3.4.31 and 3.5.13, a leader that wakes may revoke the leases that others have renewed. The
		// clients' history must be right all the same.
		frozen.signal(syscall.SIGCONT)
		time.Sleep(time.Second)
		c.settle()
	}
}
