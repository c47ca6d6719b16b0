package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A process that can be started again.
type process struct {
	arguments []string
	log       string
	command   *exec.Cmd
	ended     chan struct{}
}

func (p *process) start() {
	output, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		panic(err)
	}
	defer output.Close()
	command, ended := exec.Command(p.arguments[0], p.arguments[1:]...), make(chan struct{})
	command.Stdout, command.Stderr, command.Env = output, output, []string{}
	if err := command.Start(); err != nil {
		panic(err)
	}
	p.command, p.ended = command, ended
	go func() {
		_ = command.Wait()
		close(ended)
	}()
}

func (p *process) signal(signal syscall.Signal) {
	if p.command != nil {
		_ = p.command.Process.Signal(signal)
	}
}

// end says whether it exited with 0.
func (p *process) end(signal syscall.Signal) bool {
	if p.command == nil {
		return false
	}
	p.signal(signal)
	<-p.ended
	return p.command.ProcessState.Success()
}

type broker struct {
	process
	id          int
	kafka, http string
	disk        string
	// Other brokers reach it through the first.
	peers, bucket *link
	// One for each member.
	etcd []*link
}

type cluster struct {
	directory string
	etcd      *etcd
	brokers   []*broker
	// What reaches the bucket, for commands that need no broker.
	bucket  []string
	failing sync.Once
}

// freeAddress picks a port below those that the system gives to outgoing connections.
func freeAddress() string {
	for {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 10000+rand.IntN(20000))); err == nil {
			defer listener.Close()
			return listener.Addr().String()
		}
	}
}

func set(pairs ...any) (arguments []string) {
	for pair := range slices.Chunk(pairs, 2) {
		arguments = append(arguments, fmt.Sprintf("--set=%v=%v", pair[0], pair[1]))
	}
	return arguments
}

func newCluster() *cluster {
	directory, err := os.MkdirTemp("", "tierlog-cluster-")
	if err != nil {
		panic(err)
	}
	c := &cluster{directory: directory, etcd: newEtcd(directory, *etcdMembers)}
	c.bucket = set("bucket.url", "s3://"+filepath.Base(directory), "bucket.create", true, "bucket.endpoint", "http://"+*endpoint,
		"bucket.access_key_id", os.Getenv("TIERLOG_TEST_S3_ACCESS_KEY"),
		"bucket.secret_access_key", os.Getenv("TIERLOG_TEST_S3_SECRET_KEY"))
	for id := 1; id <= 3; id++ {
		listen := freeAddress()
		b := &broker{id: id, kafka: freeAddress(), http: freeAddress(), disk: filepath.Join(directory, fmt.Sprint(id)),
			peers: newLink(listen), bucket: newLink(*endpoint)}
		var etcdAddresses []string
		for _, member := range c.etcd.members {
			through := newLink(member.address)
			b.etcd = append(b.etcd, through)
			etcdAddresses = append(etcdAddresses, through.address)
		}
		b.log = b.disk + ".log"
		b.arguments = slices.Concat([]string{os.Getenv("TIERLOG_BIN"), "serve"}, c.bucket, set(
			"kafka.listen", b.kafka, "http.listen", b.http, "storage.data_dir", b.disk, "bucket.endpoint", "http://"+b.bucket.address,
			"cluster.etcd", strings.Join(etcdAddresses, ","), "cluster.node_id", id, "cluster.followers", *followers,
			"cluster.listen", listen, "cluster.advertise", b.peers.address, "cluster.secret", "a secret for tests"))
		if *measure == "" {
			// So that faults land in sealing, archiving and merging too.
			b.arguments = append(b.arguments, set("storage.segment_size", "4MiB", "storage.segment_age", "10s", "storage.local_size", 0)...)
		}
		c.brokers = append(c.brokers, b)
	}
	return c
}

func (c *cluster) start() {
	c.etcd.start()
	for _, b := range c.brokers {
		b.start()
	}
	c.settle()
}

func (c *cluster) seeds() (addresses []string) {
	for _, b := range c.brokers {
		addresses = append(addresses, b.kafka)
	}
	return addresses
}

// run gives a command to a broker.
func (c *cluster) run(b *broker, arguments ...string) error {
	command := exec.Command(b.arguments[0], arguments...)
	command.Env = []string{"TIERLOG_SERVER=http://" + b.http}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %s", arguments, output)
	}
	return nil
}

func (c *cluster) must(err error) {
	if err != nil {
		c.fail("%v", err)
	}
}

var web = http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{}}

func (b *broker) get(path string, into any) error {
	answer, err := web.Get("http://" + b.http + path)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("broker %d answers %s", b.id, answer.Status)
	}
	return json.NewDecoder(answer.Body).Decode(into)
}

// isSettled checks that a broker sees every other, and each log served at home with its followers in sync.
func (b *broker) isSettled() error {
	var status struct {
		Brokers []any
		Logs    []struct {
			Serving     bool
			Waiting     string
			Owner, Home int
			InSync      []int `json:"in_sync"`
		}
	}
	if err := b.get("/v1/cluster", &status); err != nil {
		return err
	}
	for _, it := range status.Logs {
		if len(status.Brokers) < 3 || len(status.Logs) < 3 || !it.Serving || it.Owner != it.Home || len(it.InSync) != *followers {
			return fmt.Errorf("broker %d sees %+v", b.id, status.Logs)
		}
	}
	return nil
}

func (c *cluster) until(holds func() error) {
	deadline := time.Now().Add(2 * time.Minute)
	for err := holds(); err != nil; err = holds() {
		if time.Now().After(deadline) {
			c.fail("after two minutes, %v", err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (c *cluster) settle() {
	c.until(func() error {
		for _, b := range c.brokers {
			select {
			case <-b.ended:
				c.fail("broker %d has exited", b.id)
			default:
			}
			if err := b.isSettled(); err != nil {
				return err
			}
		}
		return nil
	})
}

// stop also checks that the bucket alone has everything.
func (c *cluster) stop() {
	for _, b := range c.brokers {
		if !b.end(syscall.SIGTERM) {
			c.fail("broker %d did not stop cleanly", b.id)
		}
	}
	c.must(c.run(c.brokers[0], append([]string{"verify"}, c.bucket...)...))
	c.etcd.kill()
	os.RemoveAll(c.directory)
}

func (c *cluster) fail(format string, values ...any) {
	c.failing.Do(func() {
		log.Printf("FAILED: "+format, values...)
		for _, b := range c.brokers {
			b.signal(syscall.SIGKILL)
		}
		c.etcd.kill()
		log.Fatalf("the logs are in %s", c.directory)
	})
}
