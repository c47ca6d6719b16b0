package main

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"tierlog/tests/internal/servers"
)

const brokerCount = 3

type clusterConfig struct {
	etcdMembers int
	followers   int
	// With small segments, faults land in sealing, archiving and merging too.
	smallSegments bool
	// Some tail chunks then land late, or lose their reply.
	unreliableBucket bool
	// A log with an async or sync topic then fails over without a long wait for its leader. That loses no transaction,
	// as those wait for a follower at any level.
	quickTakeovers bool
	// Each of the rest may be left out.
	binary string
	admin  servers.Login
	// The S3 server, or a proxy for it.
	bucketAddress string
	// They override the others.
	settings func(brokerID int) servers.Settings
}

// cluster is three brokers and etcd. All of their traffic, except with clients, passes through links that can be cut.
type cluster struct {
	run     *servers.Run
	config  clusterConfig
	etcd    *servers.Etcd
	brokers []*broker
	// How many have succeeded.
	moves atomic.Int64
}

type broker struct {
	*servers.Broker
	id        int
	fromPeers *link
	toBucket  *link
	// One for each of etcd's members.
	toEtcd []*link
}

func startCluster(run *servers.Run, config clusterConfig) *cluster {
	c := &cluster{run: run, config: config, etcd: run.NewEtcd(config.etcdMembers)}
	bucketAddress := cmp.Or(config.bucketAddress, run.S3Address())
	if config.unreliableBucket {
		bucketAddress = run.StartUnreliableBucket()
	}
	for id := 1; id <= brokerCount; id++ {
		c.brokers = append(c.brokers, c.newBroker(id, bucketAddress))
	}
	c.etcd.Start()
	for _, b := range c.brokers {
		b.Start()
	}
	c.settle()
	return c
}

func (c *cluster) newBroker(id int, bucketAddress string) *broker {
	peerAddress := c.run.FreeAddress()
	b := &broker{
		id:        id,
		fromPeers: newLink(c.run, peerAddress),
		toBucket:  newLink(c.run, bucketAddress),
	}
	var etcdAddresses []string
	for _, member := range c.etcd.Members() {
		toMember := newLink(c.run, member.ClientAddress())
		b.toEtcd = append(b.toEtcd, toMember)
		etcdAddresses = append(etcdAddresses, toMember.address)
	}
	settings := servers.Settings{
		"bucket.endpoint":   "http://" + b.toBucket.address,
		"cluster.etcd":      strings.Join(etcdAddresses, ","),
		"cluster.node_id":   id,
		"cluster.followers": c.config.followers,
		"cluster.listen":    peerAddress,
		"cluster.advertise": b.fromPeers.address,
		"cluster.secret":    "a secret for tests",
	}
	if c.config.smallSegments {
		settings["storage.segment_size"] = "4MiB"
		settings["storage.segment_age"] = "10s"
		settings["storage.local_size"] = 0
	}
	if c.config.quickTakeovers {
		settings["cluster.takeover_after"] = "1s"
	}
	if c.config.settings != nil {
		maps.Copy(settings, c.config.settings(id))
	}
	b.Broker = c.run.NewBroker(fmt.Sprint("broker-", id), settings)
	b.UseBinary(cmp.Or(c.config.binary, c.run.Binary()))
	b.Admin = c.config.admin
	return b
}

func (c *cluster) kafkaAddresses() []string {
	var addresses []string
	for _, b := range c.brokers {
		addresses = append(addresses, b.KafkaAddress())
	}
	return addresses
}

// mustCommand runs a `tierlog` command against the first broker.
func (c *cluster) mustCommand(arguments ...string) {
	c.run.Must(c.brokers[0].Command(arguments...))
}

func (c *cluster) createTopic(name string, partitions int, level string, settings ...string) {
	arguments := []string{"topic", "create", name, "--partitions", strconv.Itoa(partitions), "--set=durability=" + level}
	for _, setting := range settings {
		arguments = append(arguments, "--set="+setting)
	}
	c.mustCommand(arguments...)
}

func (c *cluster) anyBroker() *broker {
	return c.brokers[rand.IntN(brokerCount)]
}

// settle waits until every broker sees all brokers, and each log served by its preferred leader with a full ISR.
func (c *cluster) settle() {
	c.run.Await(func() error {
		for _, b := range c.brokers {
			if err := c.checkSettled(b); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *cluster) checkSettled(b *broker) error {
	var status struct {
		Brokers []any
		Logs    []struct {
			Serving bool
			// Why it is not served, for the error below.
			Waiting         string
			Leader          int   `json:"owner"`
			PreferredLeader int   `json:"home"`
			FollowersInISR  []int `json:"in_sync"`
		}
	}
	if err := b.Get("/v1/cluster", &status); err != nil {
		return err
	}
	if len(status.Brokers) < brokerCount || len(status.Logs) < brokerCount {
		return fmt.Errorf("broker %d sees %d brokers and %d logs", b.id, len(status.Brokers), len(status.Logs))
	}
	for _, log := range status.Logs {
		if !log.Serving || log.Leader != log.PreferredLeader || len(log.FollowersInISR) != c.config.followers {
			return fmt.Errorf("broker %d sees %+v", b.id, status.Logs)
		}
	}
	return nil
}

// stop fails the run unless every broker stops cleanly.
func (c *cluster) stop() {
	for _, b := range c.brokers {
		c.run.Must(b.Terminate())
	}
}

// allowsQuickTakeovers takes the topics that are named after their levels. One at sync would lose records by them.
func allowsQuickTakeovers(topics []string) bool {
	return !slices.Contains(topics, "sync")
}
