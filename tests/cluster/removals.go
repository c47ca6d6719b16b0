package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/load"
	"tierlog/tests/internal/search"
)

const (
	ledgerTopic        = "ledger"
	tombstoneRetention = 20 * time.Second
)

func createLedger(c *cluster) *load.Ledger {
	c.createTopic(ledgerTopic, transactionPartitions, "replica",
		"cleanup.policy=compact",
		"min.cleanable.dirty.ratio=0.05",
		fmt.Sprint("delete.retention.ms=", tombstoneRetention.Milliseconds()),
	)
	return &load.Ledger{Topic: ledgerTopic, Partitions: transactionPartitions, TombstoneRetention: tombstoneRetention}
}

// removals erases keys from the ledger, compacts it, and reads it again and again.
type removals struct {
	*cluster
	ledger *load.Ledger

	erasures atomic.Int64
	scans    atomic.Int64
}

func startRemovals(c *cluster, ledger *load.Ledger, chores *chores) *removals {
	r := &removals{cluster: c, ledger: ledger}
	chores.repeat(12*time.Second, r.erase)
	chores.repeat(10*time.Second, func() { r.scan() })
	// Most passes are those that the brokers start by themselves. Beside a fault, this one may fail.
	chores.repeat(2*time.Minute, func() { _ = c.anyBroker().Command("compact") })
	return r
}

func (r *removals) scan() []history.Scan {
	r.scans.Add(1)
	return r.ledger.Check()
}

// erase looks for the key as soon as it has the answer, when a broker is the most likely to show it still.
func (r *removals) erase() {
	key := r.ledger.EraseRandomKey(func(key string) error {
		_, err := r.anyBroker().Call(admin, http.MethodPost, "/v1/topics/"+ledgerTopic+"/erase", `{"keys": ["`+key+`"]}`)
		return err
	})
	r.erasures.Add(1)
	var reads sync.WaitGroup
	for _, b := range r.brokers {
		reads.Go(func() { r.lookUp(b, key) })
	}
	r.scan()
	reads.Wait()
}

func (r *removals) lookUp(b *broker, key string) {
	began := r.ledger.History().Now()
	answer, err := b.Call(admin, http.MethodGet, "/v1/topics/"+ledgerTopic+"/records?uncommitted=true&key="+key, "")
	if err != nil {
		// During a fault the request may fail, which is no violation.
		return
	}
	var page struct{ Records []history.KeyedRecord }
	r.run.Must(json.Unmarshal(answer, &page))
	r.run.Must(r.ledger.History().CheckNotErased(began, page.Records))
}

// finish is for when nothing is written any more, and the expiring topic is empty. When it returns, the bytes of all that
// was erased or has expired must be gone.
func (r *removals) finish() {
	r.awaitErasures()
	r.scan()
	r.mustCommand("compact")
	keys := 0
	for _, scan := range r.scan() {
		r.run.Must(history.CheckCompacted(scan))
		keys += len(scan.Records)
	}
	// Objects are deleted in the order in which they were dropped. So when this is over, those of the purge have gone.
	r.erase()
	r.awaitErasures()
	log.Printf("%d records are compacted to %d, through %d erasures and %d scans",
		r.ledger.Written(), keys, r.erasures.Load(), r.scans.Load())
}

func (r *removals) awaitErasures() {
	r.run.Await(func() error {
		time.Sleep(time.Second)
		var pending []any
		err := r.brokers[0].Get("/v1/erasures", &pending)
		if err == nil && len(pending) > 0 {
			return fmt.Errorf("these erasures are still pending: %v", pending)
		}
		return err
	})
}

// checkBucket searches the bytes of every object.
func (r *removals) checkBucket(tools tools, url string) {
	directory := filepath.Join(r.run.Directory(), "downloaded")
	_, err := tools.askBucket(r.run, "download", url, directory)
	r.run.Must(err)
	found, err := search.Files(directory, load.LedgerPrefix)
	r.run.Must(err)
	if err := r.ledger.History().CheckNotStored(found); err != nil {
		r.run.Fail("in %s, %v", url, err)
	}
	r.run.Must(r.ledger.History().CheckStored(found))
	expired, err := search.Files(directory, load.ExpiringPrefix)
	r.run.Must(err)
	if len(expired) > 0 {
		r.run.Fail("%s still has expired records, at %d offsets", url, len(expired))
	}
	r.run.Must(os.RemoveAll(directory))
}

func (r *removals) checkDisks() {
	for _, b := range r.brokers {
		found, err := search.Files(b.Disk(), load.LedgerPrefix)
		r.run.Must(err)
		if err := r.ledger.History().CheckNotStored(found); err != nil {
			r.run.Fail("on the disk of broker %d, %v", b.id, err)
		}
	}
}
