package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/remote"
	"tierlog/tests/internal/servers"
)

type ending int

const (
	committed ending = iota
	aborted
	// A new client takes the transactional id, and the old one then tries to commit.
	fenced
	// It is left to time out.
	abandoned
	// A write was refused.
	failed
	// The commit was not acknowledged.
	inDoubt
)

func randomEnding() ending {
	switch percent := rand.IntN(100); {
	case percent < 70:
		return committed
	case percent < 92:
		return aborted
	case percent < 98:
		return fenced
	default:
		return abandoned
	}
}

// A transactor goes round this many ids, as the coordinator keeps each for a week. By its return to one, the transaction
// that it abandoned there has nearly always timed out.
const idsPerTransactor = 4

// transactionalClient is a client of any library that has its producer id.
type transactionalClient interface {
	begin() error
	// produce waits for the acknowledgements, and sets the records' offsets.
	produce(context.Context, []*kgo.Record) error
	sendOffsets(ctx context.Context, group string, commits offsets) error
	EndTransaction(context.Context, kgo.TransactionEndTry) error
	checkProtocol() error
	canGoOn() bool
	adminClient() *kgo.Client
	Close()
}

// transactor is a transactional producer. It keeps its group, and goes through many clients.
type transactor struct {
	*transactions
	number          int
	group           string
	transactionalID string
	abandonments    int
	// It is nil for franz-go.
	library *remote.Library
	client  transactionalClient
}

func newTransactor(t *transactions, number int, library *remote.Library) *transactor {
	name := fmt.Sprint("transactor-", number)
	return &transactor{transactions: t, number: number, group: name, transactionalID: name, library: library}
}

// run goes on until the context ends, and then until one more transaction has committed.
func (t *transactor) run(ctx context.Context) {
	t.client = t.connect()
	defer func() { t.client.Close() }()
	for {
		isLast := ctx.Err() != nil
		plan := committed
		if !isLast {
			plan = randomEnding()
		}
		// With its library's default timeout, it would hold every reader up for a minute.
		if plan == abandoned && t.library != nil {
			plan = aborted
		}
		id := t.history.Begin(t.number)
		ended := t.transact(id, plan)
		t.count(t.library, ended)
		// Stable offsets wait for the markers. So it sometimes goes without, to begin while those are being written.
		if isLast || ended == inDoubt || rand.IntN(2) == 0 {
			t.history.FetchedOffsets(id, t.fetchStableOffsets())
		}
		if isLast && ended == committed {
			return
		}
		time.Sleep(t.config.Rest)
	}
}

// connect fences any earlier client with the same transactional id, which decides that client's transaction.
func (t *transactor) connect() transactionalClient {
	var client transactionalClient
	t.load.run.Await(func() (err error) {
		if t.library == nil {
			client, err = t.load.newLocalTransactional(t.transactionalID, t.number%2 == 1, t.config.Timeout)
		} else {
			client, err = t.load.newRemoteTransactional(t.library, t.transactionalID)
		}
		if err != nil {
			t.load.failIfForbidden(err)
		}
		return err
	})
	return client
}

func (t *transactor) reconnect() {
	t.client.Close()
	t.client = t.connect()
}

// transact leaves a client that is ready for the next transaction.
func (t *transactor) transact(id history.TransactionID, plan ending) ending {
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	if err := t.write(ctx, id); err != nil {
		t.note(id, err)
		t.end(ctx, id, kgo.TryAbort)
		return failed
	}
	t.load.run.Must(t.client.checkProtocol())

	switch plan {
	case aborted:
		t.end(ctx, id, kgo.TryAbort)
	case fenced:
		zombie := t.client
		defer zombie.Close()
		t.client = t.connect()
		if zombie.EndTransaction(ctx, kgo.TryCommit) == nil {
			t.load.run.Fail("%v was committed by a client that had been fenced", id)
		}
	case abandoned:
		t.abandonments++
		t.transactionalID = fmt.Sprintf("%s-%d", t.group, t.abandonments%idsPerTransactor)
		t.reconnect()
	default:
		t.history.SetOutcome(id, history.Unknown)
		if !t.end(ctx, id, kgo.TryCommit) {
			return inDoubt
		}
		t.history.SetOutcome(id, history.Committed)
	}
	return plan
}

// write sends some records, pauses, and sends the offsets and some more records.
func (t *transactor) write(ctx context.Context, id history.TransactionID) error {
	var records []*kgo.Record
	serials := offsets{}
	topics := t.config.Topics
	// A transaction goes at the pace of its slowest topic, so some producers keep to the first.
	if t.number < transactors/2 {
		topics = topics[:1]
	}
	for index := range 2 + rand.IntN(6) {
		partition := history.Partition{
			Topic:  topics[rand.IntN(len(topics))],
			Number: rand.Int32N(t.config.Partitions),
		}
		records = append(records, t.load.newWrite(partition, id, index))
		serials[partition] = id.Serial
	}
	if err := t.client.begin(); err != nil {
		return err
	}
	early := rand.IntN(len(records) + 1)
	if err := t.produce(ctx, records[:early]); err != nil {
		return err
	}
	if t.config.Ledger != nil {
		if err := t.config.Ledger.write(ctx, t.client, id); err != nil {
			return err
		}
	}
	time.Sleep(rand.N(t.config.MaxPause))
	if err := t.client.sendOffsets(ctx, t.group, serials); err != nil {
		return err
	}
	return t.produce(ctx, records[early:])
}

func (t *transactor) produce(ctx context.Context, records []*kgo.Record) error {
	if err := t.client.produce(ctx, records); err != nil {
		return err
	}
	for _, record := range records {
		t.history.Acknowledged(t.load.describeWrite(record))
	}
	return nil
}

// end reports whether it was acknowledged.
func (t *transactor) end(ctx context.Context, id history.TransactionID, decision kgo.TransactionEndTry) bool {
	err := t.client.EndTransaction(ctx, decision)
	if ctx.Err() != nil {
		t.load.run.Fail("%v has not ended after %v: %v", id, servers.Timeout, err)
	}
	if err != nil {
		t.note(id, err)
	}
	if err != nil || !t.client.canGoOn() {
		t.reconnect()
	}
	return err == nil
}

func (t *transactor) note(id history.TransactionID, err error) {
	fmt.Fprintf(t.load.clientLog, "%s%v was told: %v\n", timestamp(), id, err)
	t.load.failIfForbidden(err)
}

func (t *transactor) fetchStableOffsets() offsets {
	var fetched kadm.OffsetResponses
	t.load.run.Await(func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		defer cancel()
		fetched, err = kadm.NewClient(t.client.adminClient()).FetchOffsets(kadm.RequireStable(ctx), t.group)
		if err := errors.Join(err, fetched.Error()); err != nil {
			return fmt.Errorf("fetching the stable offsets of group %s: %w", t.group, err)
		}
		return nil
	})
	found := offsets{}
	fetched.Each(func(one kadm.OffsetResponse) {
		if one.At >= 0 {
			found[history.Partition{Topic: one.Topic, Number: one.Partition}] = one.At
		}
	})
	return found
}
