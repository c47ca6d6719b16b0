package load

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// Isolation has the values of the protocol.
type Isolation int8

// The isolation levels.
const (
	ReadUncommitted Isolation = 0
	ReadCommitted   Isolation = 1
)

// Scanner reads with Fetch requests of its own. A consumer would not say when it asked for a record, nor that it has
// reached the end of a partition whose last offsets have no records.
type Scanner struct {
	Run    *servers.Run
	Client *kgo.Client
}

// Scan reads a partition from offset 0 to its present end, through any faults. It gives markers too.
func (s Scanner) Scan(p history.Partition, isolation Isolation) (records []*kgo.Record, end int64) {
	end = -1
	for offset := int64(0); end < 0 || offset < end; {
		s.Run.Await(func() error {
			fetched, next, err := s.Fetch(p, offset, isolation)
			if err != nil {
				return fmt.Errorf("fetching offset %d of %v: %w", offset, p, err)
			}
			if end < 0 && isolation == ReadCommitted {
				end = fetched.LastStableOffset
			} else if end < 0 {
				end = fetched.HighWatermark
			}
			if next == offset && offset < end {
				return fmt.Errorf("a fetch gives nothing at offset %d of %v, which ends at %d", offset, p, end)
			}
			records = append(records, fetched.Records...)
			offset = next
			return nil
		})
	}
	return records, end
}

// Fetch makes one attempt, at the partition's leader. It also gives the offset to go on from.
func (s Scanner) Fetch(p history.Partition, offset int64, isolation Isolation) (kgo.FetchPartition, int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	leader, topicID, err := s.findLeader(ctx, p)
	if err != nil {
		return kgo.FetchPartition{}, offset, err
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition = p.Number
	wanted.FetchOffset = offset
	wanted.PartitionMaxBytes = 256 << 10
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = int8(isolation)
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: p.Topic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}},
	}
	response, err := request.RequestWith(ctx, s.Client.Broker(int(leader)))
	if err != nil {
		return kgo.FetchPartition{}, offset, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return kgo.FetchPartition{}, offset, fmt.Errorf("the answer lacks %v, and has code %d", p, response.ErrorCode)
	}

	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: offset, Topic: p.Topic, Partition: p.Number}
	if isolation == ReadCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched, next, fetched.Err
}

func (s Scanner) findLeader(ctx context.Context, p history.Partition) (leader int32, topicID [16]byte, err error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.Topic}}
	response, err := request.RequestWith(ctx, s.Client)
	if err != nil {
		return 0, topicID, err
	}
	for _, topic := range response.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return 0, topicID, err
		}
		for _, partition := range topic.Partitions {
			if partition.Partition == p.Number && partition.Leader >= 0 {
				return partition.Leader, topic.TopicID, nil
			}
		}
	}
	return 0, topicID, kerr.LeaderNotAvailable
}

// WithoutMarkers changes its argument.
func WithoutMarkers(records []*kgo.Record) []*kgo.Record {
	return slices.DeleteFunc(records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
}
