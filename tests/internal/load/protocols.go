package load

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"tierlog/tests/internal/servers"
)

// localTransactional is franz-go. It speaks either protocol of transactions: KIP-890's, or the older one.
type localTransactional struct {
	*kgo.Client
	transactionalID string
	isOlder         bool
	// Whether it has met an error that an abort does not clear.
	isBroken bool

	mutex sync.Mutex
	// The requests of the present transaction, with their retries.
	sent map[kmsg.Key]int
}

// newLocalTransactional returns once the client has its producer id.
func (l *Load) newLocalTransactional(id string, isOlder bool, timeout time.Duration) (*localTransactional, error) {
	versions := kversion.Stable()
	if isOlder {
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	}
	c := &localTransactional{transactionalID: id, isOlder: isOlder, sent: map[kmsg.Key]int{}}
	c.Client = l.NewClient(
		kgo.TransactionalID(id),
		kgo.TransactionTimeout(timeout),
		kgo.MaxVersions(versions),
		kgo.WithHooks(c),
		// A lone broker's successor has its node id at another address. A coordinator that is down does not make
		// franz-go look that up.
		kgo.MetadataMaxAge(500*time.Millisecond),
	)
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	if _, _, err := c.ProducerID(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("%s gets no producer id: %w", id, err)
	}
	return c, nil
}

// OnBrokerWrite is a kgo.HookBrokerWrite.
func (c *localTransactional) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.sent[kmsg.Key(key)]++
}

func (c *localTransactional) timesSent(key kmsg.Key) int {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.sent[key]
}

func (c *localTransactional) begin() error {
	c.mutex.Lock()
	clear(c.sent)
	c.mutex.Unlock()
	err := c.BeginTransaction()
	c.isBroken = err != nil
	return err
}

func (c *localTransactional) produce(ctx context.Context, records []*kgo.Record) error {
	return c.ProduceSync(ctx, records...).FirstErr()
}

func (c *localTransactional) adminClient() *kgo.Client {
	return c.Client
}

// checkProtocol is for a transaction that has written records. franz-go falls back to the older protocol in silence.
func (c *localTransactional) checkProtocol() error {
	if addsPartitions := c.timesSent(kmsg.AddPartitionsToTxn) > 0; addsPartitions != c.isOlder {
		return fmt.Errorf("%s uses the wrong protocol; it sends AddPartitionsToTxn: %v", c.transactionalID, addsPartitions)
	}
	return nil
}

// canGoOn reports whether the client is fit for another transaction, after one has ended.
//
// In the older protocol, a request that was sent twice may still be on its way, and no broker can tell it from one of the
// next transaction. Only a new epoch is safe.
func (c *localTransactional) canGoOn() bool {
	hasResent := c.timesSent(kmsg.EndTxn) > 1 || c.timesSent(kmsg.TxnOffsetCommit) > 1
	return !c.isBroken && !(c.isOlder && hasResent)
}

// sendOffsets commits in the transaction. franz-go does that only for a member of the group, so the requests are made
// here, and it does not learn of their errors.
func (c *localTransactional) sendOffsets(ctx context.Context, group string, commits offsets) error {
	err := c.requestOffsetCommit(ctx, group, commits)
	c.isBroken = err != nil
	return err
}

func (c *localTransactional) requestOffsetCommit(ctx context.Context, group string, commits offsets) error {
	producerID, epoch, err := c.ProducerID(ctx)
	if err != nil {
		return err
	}
	if c.isOlder {
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = c.transactionalID, producerID, epoch, group
		added, err := add.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
			return err
		}
	}

	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = c.transactionalID, producerID, epoch, group
	commit.Topics = byTopic(commits)
	response, err := commit.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

func byTopic(commits offsets) []kmsg.TxnOffsetCommitRequestTopic {
	partitions := map[string][]kmsg.TxnOffsetCommitRequestTopicPartition{}
	for partition, offset := range commits {
		one := kmsg.NewTxnOffsetCommitRequestTopicPartition()
		one.Partition, one.Offset = partition.Number, offset
		partitions[partition.Topic] = append(partitions[partition.Topic], one)
	}
	var topics []kmsg.TxnOffsetCommitRequestTopic
	for name, ofTopic := range partitions {
		topics = append(topics, kmsg.TxnOffsetCommitRequestTopic{Topic: name, Partitions: ofTopic})
	}
	return topics
}
