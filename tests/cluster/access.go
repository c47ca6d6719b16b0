package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/load"
	"tierlog/tests/internal/servers"
)

var (
	// It is no super user, so the ACLs hold for it too.
	admin = servers.Login{User: "admin", Password: "the-admins-password"}
	// The load's user in format 1, whose role allows it.
	writer = servers.Login{User: "writer", Password: "the-writers-password"}
	// That of the load's later clients, which only ACLs allow.
	shop = servers.Login{User: "shop", Password: "the-shops-password"}
	// Its role allows all that it tries, so a broker that lost an ACL would let it through.
	denied = servers.Login{User: "denied", Password: "the-denied-password"}
)

func usersFile(run *servers.Run) string {
	return filepath.Join(run.Directory(), "users.toml")
}

func addUser(run *servers.Run, binary string, login servers.Login, role string) {
	_, err := run.Output(nil, login.Password+"\n",
		binary, "user", "add", login.User, "--file", usersFile(run), "--role", role, "--password-stdin")
	run.Must(err)
}

// createUsers returns the file.
func createUsers(run *servers.Run, binary string) string {
	addUser(run, binary, admin, "admin")
	addUser(run, binary, writer, "write")
	addUser(run, binary, denied, "write")
	return usersFile(run)
}

// access has a denied user try to read and write a topic, and keeps denying it new names.
type access struct {
	*cluster
	topic   string
	client  *kgo.Client
	history *history.Denials
	// The number of the last secret whose deny was acknowledged.
	lastSecret atomic.Int64
}

func startAccess(c *cluster, clients *load.Load, chores *chores, topic string) *access {
	// The released binary cannot read a file that has this role.
	addUser(c.run, c.run.Binary(), shop, "none")
	c.mustCommand("acl", "add", "--user", shop.User, "--allow=read,write", "--topic=*", "--group=*", "--transactional-id=*")
	// It may still describe topics, so its requests get as far as their leaders.
	c.mustCommand("acl", "add", "--user", denied.User, "--deny=read,write", "--topic=*")
	for _, b := range c.brokers {
		c.run.Await(func() error {
			_, err := b.Call(shop, http.MethodGet, "/v1/session", "")
			return err
		})
	}
	clients.SetLogin(shop)

	a := &access{cluster: c, topic: topic, history: history.NewDenials()}
	a.client = clients.NewClientAs(denied, kgo.DisableIdempotentWrite())
	a.denyNextSecret()
	chores.repeat(30*time.Second, a.denyNextSecret)
	chores.repeat(time.Second, a.tryKafka)
	for _, b := range c.brokers {
		chores.repeat(time.Second, func() { a.tryHTTP(b) })
	}
	return a
}

// secret names a topic that does not exist. A user that may describe it is told so.
func secret(number int64) string {
	return fmt.Sprint("secret-", number)
}

func (a *access) denyNextSecret() {
	change := func(verb string, number int64, flags ...string) {
		arguments := []string{"acl", verb, "--user", denied.User, "--deny=describe", "--topic", secret(number)}
		a.run.Await(func() error {
			err := a.anyBroker().Command(append(arguments, flags...)...)
			// An earlier attempt has removed it, and failed after that.
			if err != nil && strings.Contains(err.Error(), "no ACL has all that was given") {
				return nil
			}
			return err
		})
	}
	number := a.lastSecret.Load() + 1
	change("add", number)
	a.lastSecret.Store(number)
	if number > keptSecrets {
		change("remove", number-keptSecrets, "--yes")
	}
}

// Older denies are removed, so that the ACLs do not grow.
const keptSecrets = 3

func (a *access) tryKafka() {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	partition := history.Partition{Topic: a.topic, Number: rand.Int32N(partitions)}
	record := &kgo.Record{Topic: a.topic, Partition: partition.Number, Value: []byte(denied.User)}
	a.run.Must(a.history.Tried("Produce", kafkaAnswer(a.client.ProduceSync(ctx, record).FirstErr())))
	_, _, err := load.Scanner{Run: a.run, Client: a.client}.Fetch(partition, 0, load.ReadUncommitted)
	a.run.Must(a.history.Tried("Fetch", kafkaAnswer(err)))
}

func kafkaAnswer(err error) history.Answer {
	switch {
	case err == nil:
		return history.Allowed
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return history.Refused
	default:
		return history.Unanswered
	}
}

func (a *access) tryHTTP(b *broker) {
	try := func(method, path, body string) history.Answer {
		_, err := b.Call(denied, method, path, body)
		return httpAnswer(err)
	}
	note := func(what string, answer history.Answer) {
		a.run.Must(a.history.Tried(fmt.Sprintf("%s over HTTP, at broker %d", what, b.id), answer))
	}
	records := "/v1/topics/" + a.topic + "/records"
	note("a read", try(http.MethodGet, records+"?limit=1", ""))
	note("a write", try(http.MethodPost, records, `{"value": "denied"}`))
	number := a.lastSecret.Load()
	answer := try(http.MethodGet, "/v1/topics/"+secret(number), "")
	if isStillDenied := a.lastSecret.Load() < number+keptSecrets; isStillDenied {
		note("the topic that was denied last", answer)
	}
}

func httpAnswer(err error) history.Answer {
	refusal, isRefusal := errors.AsType[*servers.Refusal](err)
	switch {
	case err == nil, isRefusal && refusal.Status == http.StatusNotFound:
		return history.Allowed
	case isRefusal && refusal.Status == http.StatusForbidden:
		return history.Refused
	default:
		return history.Unanswered
	}
}

func (a *access) finish() {
	refusals, err := a.history.Refusals()
	a.run.Must(err)
	log.Printf("the denied user was refused %d times through %d new ACLs, and never got through", refusals, a.lastSecret.Load())
}
