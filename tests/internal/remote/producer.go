package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// librdkafka can wait for ever in that call, whatever its timeout, once the group's coordinator has been missing from the
// metadata (its issues 5456 and 5511). Only a new producer gets on then. Java gives up by itself after a minute.
const sendOffsetsPatience = 65 * time.Second

// Producer is idempotent. Its methods are those of kgo.Client, where that has them.
type Producer struct {
	client
	unanswered atomic.Int64
	// Its thread has not come back from SendOffsets.
	isStuck bool
}

// NewProducer takes any further settings as NAME=VALUE.
func (l *Library) NewProducer(seeds []string, login servers.Login, settings ...string) (*Producer, error) {
	c, err := l.newClient(seeds, login, append([]string{"producer", "enable.idempotence=true"}, settings...)...)
	return &Producer{client: c}, err
}

// Produce sets the record's offset, and then calls the promise.
func (p *Producer) Produce(_ context.Context, record *kgo.Record, promise func(*kgo.Record, error)) {
	p.unanswered.Add(1)
	p.ask(func(words []string, err error) {
		if err == nil {
			_, err = fmt.Sscan(strings.Join(words, " "), &record.Offset)
		}
		promise(record, err)
		p.unanswered.Add(-1)
	}, "send", record.Topic, fmt.Sprint(record.Partition), encode(record.Key), encode(record.Value))
}

// BufferedProduceRecords counts the records whose promises have not been called.
func (p *Producer) BufferedProduceRecords() int64 {
	return p.unanswered.Load()
}

// Flush waits until there are none.
func (p *Producer) Flush(ctx context.Context) error {
	for p.unanswered.Load() > 0 {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%s: %w", p.library.name, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// InitTransactions fences any earlier producer with the same transactional id.
func (p *Producer) InitTransactions() error {
	_, err := p.call(context.Background(), "init")
	return err
}

// BeginTransaction sends nothing to a broker.
func (p *Producer) BeginTransaction() error {
	_, err := p.call(context.Background(), "begin")
	return err
}

// SendOffsets commits in the transaction, for a group that has no members.
func (p *Producer) SendOffsets(ctx context.Context, group string, offsets map[history.Partition]int64) error {
	request := []string{"offsets", group}
	for partition, offset := range offsets {
		request = append(request, fmt.Sprintf("%s:%d:%d", partition.Topic, partition.Number, offset))
	}
	ctx, cancel := context.WithTimeout(ctx, sendOffsetsPatience)
	defer cancel()
	_, err := p.call(ctx, request...)
	p.isStuck = errors.Is(err, context.DeadlineExceeded)
	return err
}

// EndTransaction commits or aborts.
func (p *Producer) EndTransaction(ctx context.Context, decision kgo.TransactionEndTry) error {
	if p.isStuck {
		return fmt.Errorf("%s is still sending offsets", p.library.name)
	}
	verb := "abort"
	if decision == kgo.TryCommit {
		verb = "commit"
	}
	_, err := p.call(ctx, verb)
	return err
}
