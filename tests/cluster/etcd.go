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

// Longer than a broker's lease and than an election.
const freezeTime = 4 * time.Second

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

// leader gives the member that all of them follow.
func (e *etcd) leader() (*etcdMember, error) {
	byID := map[string]*etcdMember{}
	var followed []string
	for _, member := range e.members {
		answer, err := web.Post("http://"+member.address+"/v3/maintenance/status", "", strings.NewReader("{}"))
		if err != nil {
			return nil, err
		}
		var status struct {
			Header struct {
				MemberID string `json:"member_id"`
			}
			Leader string
		}
		if err := errors.Join(json.NewDecoder(answer.Body).Decode(&status), answer.Body.Close()); err != nil {
			return nil, err
		}
		byID[status.Header.MemberID] = member
		followed = append(followed, status.Leader)
	}
	if len(slices.Compact(followed)) > 1 || byID[followed[0]] == nil {
		return nil, errors.New("etcd has no leader")
	}
	return byID[followed[0]], nil
}

// epochs gives each log's epoch, which rises when its broker loses its lease.
func (c *cluster) epochs() (epochs []int) {
	var status struct{ Logs []struct{ Epoch int } }
	c.must(c.brokers[0].get("/v1/cluster", &status))
	for _, it := range status.Logs {
		epochs = append(epochs, it.Epoch)
	}
	return epochs
}

// freezeEtcdLeaders checks that brokers keep their leases while etcd elects another leader.
func freezeEtcdLeaders(c *cluster, count int) {
	lapses := 0
	for round := 1; round <= count; round++ {
		var leader *etcdMember
		c.until(func() (err error) {
			leader, err = c.etcd.leader()
			return err
		})
		before := c.epochs()
		leader.signal(syscall.SIGSTOP)
		time.Sleep(freezeTime)
		leader.signal(syscall.SIGCONT)
		// A leader that wakes can do harm too.
		time.Sleep(time.Second)
		c.settle()
		after := c.epochs()
		log.Printf("%d: froze etcd's leader; the epochs were %v and are %v", round, before, after)
		if !slices.Equal(before, after) {
			lapses++
		}
	}
	if lapses > 0 {
		c.fail("a broker lost its lease in %d of %d freezes", lapses, count)
	}
}
