package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// The limit on a question that is asked again if it fails.
const askTimeout = 5 * time.Second

type offsets = map[history.Partition]int64

// watchStableOffsets fails the run if one sticks, until the context ends.
func (t *transactions) watchStableOffsets(ctx context.Context) {
	admin := kadm.NewClient(t.load.NewClient())
	defer admin.Close()
	checker := history.NewStableOffsets(servers.Timeout)
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		stable, highWatermarks, err := t.listEnds(admin)
		if err != nil {
			// During a fault the requests may fail, which is no violation.
			continue
		}
		for partition, offset := range stable {
			t.load.run.Must(checker.Listed(partition, offset, highWatermarks[partition], time.Now()))
		}
	}
}

// awaitStableEnds waits until no transaction is open in any partition, and gives the high watermarks.
func (t *transactions) awaitStableEnds() offsets {
	admin := kadm.NewClient(t.load.NewClient())
	defer admin.Close()
	var ends offsets
	t.load.run.Await(func() error {
		stable, highWatermarks, err := t.listEnds(admin)
		if err == nil && !maps.Equal(stable, highWatermarks) {
			return fmt.Errorf("%w: they are %v, and the high watermarks %v", history.ErrStuck, stable, highWatermarks)
		}
		ends = highWatermarks
		return err
	})
	return ends
}

func (t *transactions) listEnds(admin *kadm.Client) (stable, highWatermarks offsets, err error) {
	if highWatermarks, err = t.list(admin.ListEndOffsets); err != nil {
		return nil, nil, err
	}
	// The name means the offsets that read_committed stops at.
	stable, err = t.list(admin.ListCommittedOffsets)
	return stable, highWatermarks, err
}

func (t *transactions) list(ask func(context.Context, ...string) (kadm.ListedOffsets, error)) (offsets, error) {
	topics := slices.Clone(t.config.Topics)
	if t.config.Ledger != nil {
		topics = append(topics, t.config.Ledger.Topic)
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	listed, err := ask(ctx, topics...)
	if err := errors.Join(err, listed.Error()); err != nil {
		return nil, err
	}
	found := offsets{}
	listed.Each(func(one kadm.ListedOffset) {
		found[history.Partition{Topic: one.Topic, Number: one.Partition}] = one.Offset
	})
	if len(found) != len(topics)*int(t.config.Partitions) {
		return nil, fmt.Errorf("only these partitions are listed: %v", found)
	}
	return found, nil
}
