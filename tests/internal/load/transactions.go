package load

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/remote"
)

// So many are of franz-go. Half of them use KIP-890's protocol, and half the older one.
const transactors = 8

// TransactionConfig describes the transactional clients.
type TransactionConfig struct {
	// They must exist, and nobody else may write to them. One transaction may span them.
	Topics     []string
	Partitions int32
	// After this long the coordinator aborts a transaction.
	Timeout time.Duration
	// A transaction stays open between its writes for a random time below this, so that faults land in it.
	MaxPause time.Duration
	// A producer waits this long between its transactions.
	Rest time.Duration
	// If it is set, transactions write there too.
	Ledger *Ledger
}

// transactions is the transactional producers, a read_committed reader, and a watcher of the last stable offsets.
type transactions struct {
	load    *Load
	config  TransactionConfig
	history *history.Transactions

	stopProducers context.CancelFunc
	producing     atomic.Int64
	stopWatcher   context.CancelFunc
	reader        *committedReader

	mutex   sync.Mutex
	endings map[ending]int
	// How many each remote library has committed.
	remoteCommits map[string]int
}

// StartTransactions adds transactional clients, which Finish and the checks of logs then cover too.
func (l *Load) StartTransactions(config TransactionConfig) {
	producing, stopProducers := context.WithCancel(context.Background())
	watching, stopWatcher := context.WithCancel(context.Background())
	libraries := l.withRemote(transactors)
	t := &transactions{
		load:          l,
		config:        config,
		history:       history.NewTransactions(len(libraries)),
		stopProducers: stopProducers,
		stopWatcher:   stopWatcher,
		endings:       map[ending]int{},
		remoteCommits: map[string]int{},
	}
	if config.Ledger != nil {
		config.Ledger.open(l, t.history, len(libraries))
	}
	t.reader = t.startReader(l.seeds())
	go t.watchStableOffsets(watching)
	t.producing.Store(int64(len(libraries)))
	for number, library := range libraries {
		go func() {
			defer t.producing.Add(-1)
			newTransactor(t, number, library).run(producing)
		}()
	}
	l.transactions = t
}

// TransactionSummary says how the transactions have ended.
func (l *Load) TransactionSummary() string {
	t := l.transactions
	if t == nil {
		return "no transactions"
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	endings := t.endings
	summary := fmt.Sprintf("%d transactions committed, %d aborted, %d fenced, %d abandoned, %d failed and %d in doubt",
		endings[committed], endings[aborted], endings[fenced], endings[abandoned], endings[failed], endings[inDoubt])
	for _, library := range l.config.Libraries {
		summary += fmt.Sprintf("; %s committed %d", library.Name(), t.remoteCommits[library.Name()])
	}
	return summary
}

func (t *transactions) count(library *remote.Library, e ending) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.endings[e]++
	if library != nil && e == committed {
		t.remoteCommits[library.Name()]++
	}
}

// finish stops the clients, and checks the reader that has run from the start.
func (t *transactions) finish() {
	t.stopProducers()
	t.load.run.Await(func() error {
		if t.producing.Load() > 0 {
			return errors.New("a transactional producer has yet to commit its last transaction")
		}
		return nil
	})
	t.reader.finishAt(t.awaitStableEnds())
	t.stopWatcher()
}

// checkLogsAt reads every partition from its start with a new client.
func (t *transactions) checkLogsAt(seeds []string) {
	ends := t.awaitStableEnds()
	t.startReader(seeds).finishAt(ends)
}
