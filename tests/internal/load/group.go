package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"tierlog/tests/internal/remote"
)

// When a group changes its protocol, its members are replaced within this time.
const rollingRestart = 10 * time.Second

// group is a topic's consumers. It has the topic's name.
type group struct {
	load  *Load
	topic string
	// Whether new members use KIP-848's protocol, and not the classic one.
	usesConsumerProtocol atomic.Bool
	// How many records each library's members were given. franz-go's is nil.
	read map[*remote.Library]*atomic.Int64
}

// member is a consumer of any library.
type member interface {
	// consume polls once, and commits. It tells the history of both, and returns how many records it was given.
	consume(context.Context) int
	Close()
}

func (l *Load) startGroup(ctx context.Context, topic string) *group {
	g := &group{load: l, topic: topic, read: map[*remote.Library]*atomic.Int64{}}
	for _, library := range l.withRemote(1) {
		g.read[library] = &atomic.Int64{}
	}
	for _, library := range l.withRemote(l.config.Consumers) {
		go func() {
			for ctx.Err() == nil {
				g.runMember(ctx, library)
			}
		}()
	}
	go l.watchCommits(ctx, topic)
	return g
}

// SwitchToConsumerProtocol changes a topic's live group to KIP-848's protocol, a member at a time.
func (l *Load) SwitchToConsumerProtocol(topic string) {
	for _, g := range l.groups {
		if g.topic == topic {
			g.usesConsumerProtocol.Store(true)
		}
	}
}

// runMember returns when the member has left.
func (g *group) runMember(ctx context.Context, library *remote.Library) {
	usesConsumerProtocol := g.usesConsumerProtocol.Load()
	var m member
	if library == nil {
		m = g.newLocalMember(usesConsumerProtocol)
	} else {
		m = g.newRemoteMember(library, usesConsumerProtocol)
	}
	defer m.Close()

	var leavesAt time.Time
	if age := g.load.config.MaxMemberAge; age > 0 {
		leavesAt = time.Now().Add(rand.N(age))
	}
	for ctx.Err() == nil && (leavesAt.IsZero() || time.Now().Before(leavesAt)) {
		g.read[library].Add(int64(m.consume(ctx)))
		time.Sleep(100 * time.Millisecond)
		if !usesConsumerProtocol && g.usesConsumerProtocol.Load() {
			usesConsumerProtocol = true
			leavesAt = time.Now().Add(rand.N(rollingRestart))
		}
	}
}

// checkMembers fails the run unless every library has had a share of the records, and the group has the protocol that
// its members ask for. franz-go falls back to the classic one in silence.
func (g *group) checkMembers() {
	l := g.load
	for _, library := range l.config.Libraries {
		if g.read[library].Load() == 0 {
			l.run.Fail("no member of %s in group %s was given a record", library.Name(), g.topic)
		}
	}
	if !g.usesConsumerProtocol.Load() {
		return
	}
	admin := kadm.NewClient(l.NewClient())
	defer admin.Close()
	l.run.Await(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		defer cancel()
		described, err := admin.DescribeConsumerGroups(ctx, g.topic)
		if err := errors.Join(err, described.Error()); err != nil {
			return fmt.Errorf("describing group %s: %w", g.topic, err)
		}
		count := 0
		for _, m := range described[g.topic].Members {
			if m.MemberType == consumerProtocolMember {
				count++
			}
		}
		if wanted := l.config.Consumers + len(l.config.Libraries); count < wanted {
			return fmt.Errorf("group %s has %d members of KIP-848's protocol, not %d", g.topic, count, wanted)
		}
		return nil
	})
}

// A member's type in ConsumerGroupDescribe.
const consumerProtocolMember = 1
