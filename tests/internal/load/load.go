// Package load runs idempotent producers, group consumers and transactions against real brokers, with franz-go and with
// any remote libraries. It passes everything that they are told to a history, and fails the run at the first violation.
package load

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/remote"
	"tierlog/tests/internal/servers"
)

const defaultBackOff = 50 * time.Millisecond

// Config describes the clients. Each topic has producers and consumers of its own.
type Config struct {
	// The brokers' Kafka addresses.
	Seeds []string
	// The limit on one attempt at a request. Clients retry until the run ends.
	RequestTimeout time.Duration
	// The pause before franz-go's next attempt, if it is not to be 50 ms.
	BackOff time.Duration
	Login   servers.Login
	// Each adds a producer and a consumer to every topic, and a transactional producer.
	Libraries []*remote.Library

	Topics     []string
	Partitions int32

	// Each producer writes to every partition in turn.
	Producers int
	// For each producer.
	RecordsPerSecond int
	// A producer makes no new record while this many of its own are unacknowledged.
	MaxUnacknowledged int
	// A value holds the record's ID, and then a random number of random bytes, below this.
	MaxPaddingBytes int
	WithKeys        bool
	ProducerOptions []kgo.Opt

	// The size of the consumer group, which has the topic's name. With 0 there is no group.
	Consumers         int
	LogConsumerErrors bool
	// A member leaves its group, and a new one joins, after a random time below this. With 0 they stay.
	MaxMemberAge time.Duration
}

// Load is a set of running clients. They outlive every broker, and never give up on a record.
type Load struct {
	run       *servers.Run
	config    Config
	history   *history.History
	clientLog *os.File
	// It is nil until StartTransactions.
	transactions *transactions
	groups       []*group

	stopProducers context.CancelFunc
	stopConsumers context.CancelFunc
	producers     sync.WaitGroup

	unacknowledged atomic.Int64
	acknowledged   atomic.Int64

	mutex sync.Mutex
	stats Stats
}

// Stats say how much the clients were disturbed.
type Stats struct {
	// The longest time from producing a record to its acknowledgement.
	LongestWait    time.Duration
	ConsumerErrors int
}

// Start starts the clients. Their log is in the run's directory.
func Start(run *servers.Run, config Config) *Load {
	clientLog, err := os.Create(filepath.Join(run.Directory(), "clients.log"))
	run.Must(err)
	producing, stopProducers := context.WithCancel(context.Background())
	consuming, stopConsumers := context.WithCancel(context.Background())
	l := &Load{
		run:           run,
		config:        config,
		history:       history.New(config.Producers + len(config.Libraries)),
		clientLog:     clientLog,
		stopProducers: stopProducers,
		stopConsumers: stopConsumers,
	}
	for _, topic := range config.Topics {
		for number, library := range l.withRemote(config.Producers) {
			l.producers.Go(func() { l.produce(producing, topic, number, library) })
		}
		if config.Consumers > 0 {
			l.groups = append(l.groups, l.startGroup(consuming, topic))
		}
	}
	return l
}

// withRemote gives the library of each client: nil for this many of franz-go, and then each remote one.
func (l *Load) withRemote(count int) []*remote.Library {
	return append(make([]*remote.Library, count), l.config.Libraries...)
}

// Finish stops the clients, once every record is acknowledged and each group has committed all of its topic.
// It checks the logs as CheckLogs does.
func (l *Load) Finish() {
	l.stopProducers()
	if l.transactions != nil {
		l.transactions.finish()
	}
	l.producers.Wait()
	l.CheckLogs()
	for _, g := range l.groups {
		l.awaitCommitsAtEnd(g.topic)
		g.checkMembers()
	}
	l.stopConsumers()
}

// SetSeeds changes the brokers that new clients start from. An admin call fails on a seed that is not running.
func (l *Load) SetSeeds(addresses ...string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.config.Seeds = addresses
}

func (l *Load) seeds() []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.config.Seeds
}

// SetLogin changes the user of new clients.
func (l *Load) SetLogin(login servers.Login) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.config.Login = login
}

func (l *Load) login() servers.Login {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.config.Login
}

// failIfForbidden takes an error of any library. The load's users may do all that they try, whatever the faults.
func (l *Load) failIfForbidden(err error) {
	if strings.Contains(strings.ToLower(err.Error()), "authoriz") {
		l.run.Fail("an allowed user was refused: %v", err)
	}
}

// Acknowledged counts the records that have been acknowledged.
func (l *Load) Acknowledged() int64 {
	return l.acknowledged.Load()
}

// Unacknowledged counts the records that have been produced, and still wait for their acknowledgement.
func (l *Load) Unacknowledged() int64 {
	return l.unacknowledged.Load()
}

// TakeStats returns the figures since it was last called.
func (l *Load) TakeStats() Stats {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	stats := l.stats
	l.stats = Stats{}
	return stats
}

// NewClient returns a client with short back-offs. The given options override its own.
func (l *Load) NewClient(overrides ...kgo.Opt) *kgo.Client {
	return l.NewClientAs(l.login(), overrides...)
}

// NewClientAs is NewClient for another user.
func (l *Load) NewClientAs(login servers.Login, overrides ...kgo.Opt) *kgo.Client {
	backOff := cmp.Or(l.config.BackOff, defaultBackOff)
	options := []kgo.Opt{
		kgo.SeedBrokers(l.seeds()...),
		kgo.WithLogger(kgo.BasicLogger(l.clientLog, kgo.LogLevelInfo, timestamp)),
		kgo.MetadataMinAge(backOff),
		kgo.RetryBackoffFn(func(int) time.Duration { return backOff }),
		kgo.RequestRetries(1000),
		kgo.UnknownTopicRetries(-1),
		// A broker may be killed just as it has accepted a connection.
		kgo.AlwaysRetryEOF(),
		// The client waits for the sum of these two.
		kgo.ProduceRequestTimeout(l.config.RequestTimeout / 2),
		kgo.RequestTimeoutOverhead(l.config.RequestTimeout / 2),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.StopProducerOnDataLossDetected(),
		kgo.FetchMaxWait(500 * time.Millisecond),
	}
	if login != (servers.Login{}) {
		options = append(options, kgo.SASL(plain.Auth{User: login.User, Pass: login.Password}.AsMechanism()))
	}
	client, err := kgo.NewClient(slices.Concat(options, overrides)...)
	l.run.Must(err)
	return client
}

func timestamp() string {
	return time.Now().Format("15:04:05.000000 ")
}
