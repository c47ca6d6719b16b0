package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// watchCommits checks the group's committed offsets again and again, until the context ends.
func (l *Load) watchCommits(ctx context.Context, topic string) {
	admin := kadm.NewClient(l.NewClient())
	defer admin.Close()
	for ctx.Err() == nil {
		// During a fault the request may fail, which is no violation.
		_, _ = l.fetchCommits(ctx, admin, topic)
		time.Sleep(200 * time.Millisecond)
	}
}

// fetchCommits returns the group's committed offset in each partition, and fails the run if one has gone back.
func (l *Load) fetchCommits(ctx context.Context, admin *kadm.Client, topic string) ([]int64, error) {
	var checks []func(int64) error
	for number := range l.config.Partitions {
		checks = append(checks, l.history.ExpectCommit(history.Partition{Topic: topic, Number: number}))
	}
	fetched, err := admin.FetchOffsets(ctx, topic)
	if err := errors.Join(err, fetched.Error()); err != nil {
		return nil, err
	}
	var offsets []int64
	for number, check := range checks {
		offset := fetched[topic][int32(number)].At
		l.run.Must(check(offset))
		offsets = append(offsets, offset)
	}
	return offsets, nil
}

// awaitCommitsAtEnd waits until the group has committed the high watermark of every partition. It must have read all
// before that.
func (l *Load) awaitCommitsAtEnd(topic string) {
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	admin := kadm.NewClient(l.NewClient())
	defer admin.Close()
	highWatermarks := l.highWatermarks(ctx, admin, topic)
	l.run.Await(func() error {
		committed, err := l.fetchCommits(ctx, admin, topic)
		if err != nil {
			return fmt.Errorf("fetching the offsets of group %s: %w", topic, err)
		}
		if !slices.Equal(committed, highWatermarks) {
			return fmt.Errorf("group %s has committed %v, not %v", topic, committed, highWatermarks)
		}
		return nil
	})
	for number, end := range highWatermarks {
		l.run.Must(l.history.CheckConsumed(history.Partition{Topic: topic, Number: int32(number)}, end))
	}
}
