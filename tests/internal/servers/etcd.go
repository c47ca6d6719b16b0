package servers

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Etcd is an etcd cluster. The program must be on the PATH.
type Etcd struct {
	run     *Run
	data    string
	members []*EtcdMember
}

// EtcdMember is one etcd process.
type EtcdMember struct {
	Process
	clientAddress string
}

// NewEtcd prepares a cluster of this many members, and does not start it.
func (r *Run) NewEtcd(size int) *Etcd {
	e := &Etcd{run: r, data: filepath.Join(r.directory, "etcd")}
	var peerURLs []string
	var initialCluster []string
	for number := range size {
		peerURL := "http://" + r.FreeAddress()
		peerURLs = append(peerURLs, peerURL)
		initialCluster = append(initialCluster, fmt.Sprintf("etcd-%d=%s", number, peerURL))
	}
	for number, peerURL := range peerURLs {
		name := fmt.Sprint("etcd-", number)
		clientAddress := r.FreeAddress()
		command := []string{
			"etcd",
			"--name", name,
			"--data-dir", filepath.Join(e.data, name),
			"--listen-client-urls", "http://" + clientAddress,
			"--advertise-client-urls", "http://" + clientAddress,
			"--listen-peer-urls", peerURL,
			"--initial-advertise-peer-urls", peerURL,
			"--initial-cluster", strings.Join(initialCluster, ","),
		}
		e.members = append(e.members, &EtcdMember{
			Process:       Process{run: r, name: name, command: command},
			clientAddress: clientAddress,
		})
	}
	return e
}

// Members returns a new slice.
func (e *Etcd) Members() []*EtcdMember {
	return slices.Clone(e.members)
}

// Start starts every member.
func (e *Etcd) Start() {
	for _, member := range e.members {
		member.Start()
	}
}

// Kill kills every member.
func (e *Etcd) Kill() {
	for _, member := range e.members {
		member.Kill()
	}
}

// WipeDisks deletes the data of a cluster that is not running.
func (e *Etcd) WipeDisks() {
	e.run.Must(os.RemoveAll(e.data))
}

// AwaitLeader waits until all of these members follow one of them, and returns that one.
func (e *Etcd) AwaitLeader(members []*EtcdMember) *EtcdMember {
	var leader *EtcdMember
	e.run.Await(func() (err error) {
		leader, err = agreedLeader(members)
		return err
	})
	return leader
}

func agreedLeader(members []*EtcdMember) (*EtcdMember, error) {
	byID := map[string]*EtcdMember{}
	var leaderIDs []string
	for _, member := range members {
		status, err := member.status()
		if err != nil {
			return nil, err
		}
		byID[status.Header.MemberID] = member
		leaderIDs = append(leaderIDs, status.LeaderID)
	}
	leader := byID[leaderIDs[0]]
	if leader == nil || len(slices.Compact(leaderIDs)) > 1 {
		return nil, errors.New("etcd has no leader")
	}
	return leader, nil
}

// ClientAddress is where brokers reach the member.
func (m *EtcdMember) ClientAddress() string {
	return m.clientAddress
}

type etcdStatus struct {
	Header struct {
		MemberID string `json:"member_id"`
	}
	LeaderID string `json:"leader"`
}

func (m *EtcdMember) status() (etcdStatus, error) {
	var status etcdStatus
	response, err := httpClient.Post("http://"+m.clientAddress+"/v3/maintenance/status", "", strings.NewReader("{}"))
	if err != nil {
		return status, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&status)
	return status, err
}
