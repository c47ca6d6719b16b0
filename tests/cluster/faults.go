package main

import (
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// A fault strikes a broker, lasts for a while, and is over when it returns.
type fault struct {
	name   string
	weight int
	// It destroys something, so nothing else goes wrong until the cluster has settled.
	isAlone bool
	strike  func(b *broker, last func(), choice int)
}

func cut(links func(*broker) []*link) func(*broker, func(), int) {
	return func(b *broker, last func(), choice int) {
		for _, l := range links(b) {
			l.set([]linkState{silent, refusing}[choice%2])
			defer l.set(open)
		}
		last()
	}
}

func kinds(c *cluster, l *load) []fault {
	wipes := 4
	if slices.Contains(l.topics, "sync") {
		wipes = 0
	}
	everyPeer := func(*broker) []*link { return []*link{c.brokers[0].peers, c.brokers[1].peers, c.brokers[2].peers} }
	return []fault{
		{"kill", 5, false, func(b *broker, last func(), _ int) {
			b.end(syscall.SIGKILL)
			last()
			b.start()
		}},
		{"kill and wipe", wipes, true, func(b *broker, last func(), _ int) {
			b.end(syscall.SIGKILL)
			c.must(os.RemoveAll(b.disk))
			last()
			b.start()
		}},
		{"restart", 2, false, func(b *broker, _ func(), _ int) {
			b.end(syscall.SIGTERM)
			b.start()
		}},
		{"freeze", 4, false, func(b *broker, last func(), _ int) {
			b.signal(syscall.SIGSTOP)
			last()
			b.signal(syscall.SIGCONT)
		}},
		{"reset links", 2, false, func(b *broker, _ func(), _ int) { cut(everyPeer)(b, func() {}, 1) }},
		{"cut from brokers", 3, false, cut(func(b *broker) []*link { return []*link{b.peers} })},
		{"cut all brokers apart", 1, false, cut(everyPeer)},
		{"cut from etcd", 3, false, cut(func(b *broker) []*link { return b.etcd })},
		{"cut from the bucket", 3, false, cut(func(b *broker) []*link { return []*link{b.bucket} })},
		{"cut from everything", 1, false, cut(func(b *broker) []*link { return append([]*link{b.peers, b.bucket}, b.etcd...) })},
		{"move", 6, false, func(b *broker, _ func(), choice int) {
			topic, number, to := l.topics[choice%len(l.topics)], strconv.Itoa(choice/2%partitions), strconv.Itoa(1+choice/100%3)
			// Beside another fault it may well fail.
			_ = c.run(b, "cluster", "move", topic, "--partition", number, "--to", to)
		}},
		{"stop etcd, and perhaps wipe it", 1, true, func(_ *broker, last func(), choice int) {
			c.etcd.kill()
			if choice%2 == 0 {
				c.must(os.RemoveAll(c.etcd.data))
			}
			last()
			c.etcd.start()
			// Until their leases have lapsed, the brokers look settled.
			time.Sleep(4 * time.Second)
		}},
	}
}

// strike makes rounds of up to three faults at once, each on another broker.
func strike(c *cluster, l *load, random *rand.Rand, count int) {
	var weighted []fault
	for _, kind := range kinds(c, l) {
		weighted = append(weighted, slices.Repeat([]fault{kind}, kind.weight)...)
	}
	for struck := 0; struck < count; c.settle() {
		var round sync.WaitGroup
		for place, index := range random.Perm(3)[:1+random.IntN(3)] {
			f, b, choice := weighted[random.IntN(len(weighted))], c.brokers[index], random.IntN(1<<20)
			if f.isAlone && place > 0 {
				continue
			}
			// Some outlast a lease, and some are over before anyone notices.
			delay := time.Duration(random.IntN(600)) * time.Millisecond
			length := time.Duration(random.IntN([]int{300, 2000, 5000}[random.IntN(3)])) * time.Millisecond
			struck++
			log.Printf("%d: %s, on broker %d, in %v for %v", struck, f.name, b.id, delay, length)
			round.Go(func() {
				time.Sleep(delay)
				f.strike(b, func() { time.Sleep(length) }, choice)
			})
			if f.isAlone {
				break
			}
		}
		round.Wait()
	}
}
