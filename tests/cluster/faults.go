package main

import (
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"tierlog/tests/internal/servers"
)

type faultKind struct {
	name string
	// How often it is picked, relative to the others.
	weight int
	// A fault that destroys data runs alone, so that no second fault takes the other copy.
	destroysData bool
	// The fault is over when this returns.
	inject func(fault)
}

// workload is what runs on the cluster.
type workload struct {
	// Each is named after its durability level.
	topics []string
	// A move takes one partition of each of these.
	moved []topicSet
	// Mirrors and exporters.
	copiers []*servers.Process
}

// topicSet is topics that have the same number of partitions.
type topicSet struct {
	names      []string
	partitions int
}

// fault is one use of a faultKind.
type fault struct {
	workload
	cluster  *cluster
	broker   *broker
	duration time.Duration
	// A random number, from which a kind makes its own choices.
	choice int
}

// faultKinds lists the kinds. A change to their order or their weights changes what every seed does.
func faultKinds(topics []string) []faultKind {
	wipeWeight := 4
	// At sync, an acknowledged record may be on the leader's disk alone.
	if slices.Contains(topics, "sync") {
		wipeWeight = 0
	}
	return []faultKind{
		{name: "kill", weight: 5, inject: fault.kill},
		{name: "kill and wipe", weight: wipeWeight, destroysData: true, inject: fault.killAndWipe},
		{name: "restart", weight: 2, inject: fault.restart},
		{name: "freeze", weight: 4, inject: fault.freeze},
		{name: "reset links", weight: 2, inject: fault.resetPeerLinks},
		{name: "cut from brokers", weight: 3, inject: fault.cutFromBrokers},
		{name: "cut all brokers apart", weight: 1, inject: fault.cutAllBrokersApart},
		{name: "cut from etcd", weight: 3, inject: fault.cutFromEtcd},
		{name: "cut from the bucket", weight: 3, inject: fault.cutFromBucket},
		{name: "cut from everything", weight: 1, inject: fault.cutFromEverything},
		{name: "move", weight: 6, inject: fault.movePartitions},
		{name: "stop etcd, and perhaps wipe it", weight: 1, destroysData: true, inject: fault.stopEtcd},
	}
}

// Some faults outlast a lease, and some are over before anyone notices.
var durationLimitsMs = []int{300, 2000, 5000}

// A copier must live long enough between its faults to get work done.
const roundsPerCopierFault = 2

// injectFaults runs rounds of up to three faults at once, each on another broker, and perhaps one on a copier. After each
// round, the cluster must settle.
func injectFaults(c *cluster, w workload, random *rand.Rand, count int) {
	if count == 0 {
		return
	}
	began := time.Now()
	onCopiers := 0
	var weighted []faultKind
	for _, kind := range faultKinds(w.topics) {
		weighted = append(weighted, slices.Repeat([]faultKind{kind}, kind.weight)...)
	}
	injected := 0
	for injected < count {
		var round sync.WaitGroup
		shuffled := random.Perm(brokerCount)
		targets := shuffled[:1+random.IntN(brokerCount)]
		for place, target := range targets {
			kind := weighted[random.IntN(len(weighted))]
			f := fault{workload: w, cluster: c, broker: c.brokers[target], choice: random.IntN(1 << 20)}
			if kind.destroysData && place > 0 {
				continue
			}
			delay := randomDelay(random)
			f.duration = randomDuration(random)
			injected++
			log.Printf("%d: %s, on broker %d, in %v for %v", injected, kind.name, f.broker.id, delay, f.duration)
			round.Go(func() {
				time.Sleep(delay)
				kind.inject(f)
			})
			if kind.destroysData {
				break
			}
		}
		if len(w.copiers) > 0 && random.IntN(roundsPerCopierFault) == 0 {
			injected++
			onCopiers++
			round.Go(planCopierFault(w.copiers, random, injected))
		}
		round.Wait()
		c.settle()
	}
	log.Printf("%d faults in %.0f s, %d of them on mirrors and exporters", injected, time.Since(began).Seconds(), onCopiers)
}

func randomDelay(random *rand.Rand) time.Duration {
	return time.Duration(random.IntN(600)) * time.Millisecond
}

func randomDuration(random *rand.Rand) time.Duration {
	limitMs := durationLimitsMs[random.IntN(len(durationLimitsMs))]
	return time.Duration(random.IntN(limitMs)) * time.Millisecond
}

// planCopierFault makes its choices at once, and returns the fault.
func planCopierFault(copiers []*servers.Process, random *rand.Rand, number int) func() {
	copier := copiers[random.IntN(len(copiers))]
	delay := randomDelay(random)
	duration := randomDuration(random)
	name, begin, end := "kill", copier.Kill, copier.Start
	if random.IntN(4) == 0 {
		name = "freeze"
		begin = func() { copier.Signal(syscall.SIGSTOP) }
		end = func() { copier.Signal(syscall.SIGCONT) }
	}
	log.Printf("%d: %s, on %s, in %v for %v", number, name, copier.Name(), delay, duration)
	return func() {
		time.Sleep(delay)
		begin()
		time.Sleep(duration)
		end()
	}
}

func (f fault) kill() {
	f.broker.Kill()
	time.Sleep(f.duration)
	f.broker.Start()
}

func (f fault) killAndWipe() {
	f.broker.Kill()
	f.broker.WipeDisk()
	time.Sleep(f.duration)
	f.broker.Start()
}

func (f fault) restart() {
	// Beside another fault, the broker may be unable to stop cleanly.
	_ = f.broker.Terminate()
	f.broker.Start()
}

func (f fault) freeze() {
	f.broker.Signal(syscall.SIGSTOP)
	time.Sleep(f.duration)
	f.broker.Signal(syscall.SIGCONT)
}

func (f fault) resetPeerLinks() {
	setLinks(f.peerLinks(), refusing)
	setLinks(f.peerLinks(), open)
}

func (f fault) cutFromBrokers() {
	f.cut(f.broker.fromPeers)
}

func (f fault) cutAllBrokersApart() {
	f.cut(f.peerLinks()...)
}

func (f fault) cutFromEtcd() {
	f.cut(f.broker.toEtcd...)
}

func (f fault) cutFromBucket() {
	f.cut(f.broker.toBucket)
}

func (f fault) cutFromEverything() {
	f.cut(append([]*link{f.broker.fromPeers, f.broker.toBucket}, f.broker.toEtcd...)...)
}

func (f fault) peerLinks() []*link {
	var links []*link
	for _, b := range f.cluster.brokers {
		links = append(links, b.fromPeers)
	}
	return links
}

func (f fault) cut(links ...*link) {
	state := refusing
	if f.choice%2 == 0 {
		state = silent
	}
	setLinks(links, state)
	time.Sleep(f.duration)
	setLinks(links, open)
}

func setLinks(links []*link, state linkState) {
	for _, l := range links {
		l.set(state)
	}
}

func (f fault) movePartitions() {
	var moves sync.WaitGroup
	for _, set := range f.moved {
		moves.Go(func() { f.moveOneOf(set) })
	}
	moves.Wait()
}

func (f fault) moveOneOf(set topicSet) {
	topic := set.names[f.choice%len(set.names)]
	partition := f.choice / 2 % set.partitions
	destination := 1 + f.choice/100%brokerCount
	// Beside another fault, the move may fail.
	err := f.broker.Command("cluster", "move", topic, "--partition", strconv.Itoa(partition), "--to", strconv.Itoa(destination))
	if err == nil {
		f.cluster.moves.Add(1)
	}
}

func (f fault) stopEtcd() {
	etcd := f.cluster.etcd
	etcd.Kill()
	if f.choice%2 == 0 {
		etcd.WipeDisks()
	}
	time.Sleep(f.duration)
	etcd.Start()
	// Until their leases have expired, the brokers look settled.
	time.Sleep(leaseExpiry)
}
