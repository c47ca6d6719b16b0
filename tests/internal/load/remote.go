package load

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/remote"
)

// remoteMember is a consumer of a remote library.
type remoteMember struct {
	*remote.Consumer
	load *Load
}

func (g *group) newRemoteMember(library *remote.Library, usesConsumerProtocol bool) member {
	var settings []string
	if usesConsumerProtocol {
		settings = append(settings, "group.protocol=consumer")
	}
	consumer, err := library.NewConsumer(g.load.seeds(), g.load.login(), g.topic, settings...)
	g.load.run.Must(err)
	return remoteMember{Consumer: consumer, load: g.load}
}

func (m remoteMember) consume(context.Context) int {
	l := m.load
	records, err := m.Poll()
	// An error that a library passes on from a poll would end most applications.
	l.run.Must(err)
	for _, record := range records {
		l.run.Must(l.history.Read(partitionOf(record), l.describe(record)))
	}
	committed, err := m.Commit()
	if err != nil {
		// A commit is refused now and then, when the group has rebalanced.
		fmt.Fprintf(l.clientLog, "%sa commit was refused: %v\n", timestamp(), err)
		l.failIfForbidden(err)
	}
	for partition, offset := range committed {
		l.history.Committed(partition, offset)
	}
	return len(records)
}

// remoteTransactional is a transactionalClient of a remote library, which picks the protocol itself.
type remoteTransactional struct {
	*remote.Producer
	admin *kgo.Client
}

func (l *Load) newRemoteTransactional(library *remote.Library, id string) (transactionalClient, error) {
	producer, err := library.NewProducer(l.seeds(), l.login(), "transactional.id="+id)
	l.run.Must(err)
	if err := producer.InitTransactions(); err != nil {
		producer.Close()
		return nil, fmt.Errorf("%s gets no producer id: %w", id, err)
	}
	return remoteTransactional{Producer: producer, admin: l.NewClient()}, nil
}

func (c remoteTransactional) begin() error {
	return c.BeginTransaction()
}

func (c remoteTransactional) produce(ctx context.Context, records []*kgo.Record) error {
	answers := make(chan error, len(records))
	for _, record := range records {
		c.Produce(ctx, record, func(_ *kgo.Record, err error) { answers <- err })
	}
	for range records {
		select {
		case err := <-answers:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c remoteTransactional) sendOffsets(ctx context.Context, group string, commits offsets) error {
	return c.SendOffsets(ctx, group, commits)
}

func (remoteTransactional) checkProtocol() error {
	return nil
}

// canGoOn leaves that to the library, whose next call fails otherwise.
func (remoteTransactional) canGoOn() bool {
	return true
}

func (c remoteTransactional) adminClient() *kgo.Client {
	return c.admin
}

func (c remoteTransactional) Close() {
	c.Producer.Close()
	c.admin.Close()
}
