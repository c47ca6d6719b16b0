// Package remote gives Go the producers and consumers of a library in another language, on their default settings. One
// process has all of a library's clients, and each client has a thread there, which takes its requests in order.
//
// A request is a line on standard input, "ID CLIENT VERB ARGUMENT...". Its reply is a line on standard output,
// "ID ok WORD..." or "ID failed MESSAGE". Keys and values are in hexadecimal, or "-" for null.
//
//	producer SETTING=VALUE...            makes the client; settings have librdkafka's names
//	send TOPIC PARTITION KEY VALUE       gives the offset once it is acknowledged, and holds up no later request
//	init, begin, commit, abort           the calls of a transactional producer
//	offsets GROUP TOPIC:PARTITION:OFFSET...   commits in its transaction
//	consumer TOPIC SETTING=VALUE...      makes the client, and subscribes
//	poll                                 gives PARTITION:OFFSET:KEY:VALUE for each record
//	store                                commits what it was given of the partitions that it still has; gives PARTITION:OFFSET
//	close
package remote

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"sync"

	"tierlog/tests/internal/servers"
)

// A poll's reply has up to 500 records.
const maxLineBytes = 16 << 20

// Library is a running driver. It is safe for concurrent use.
type Library struct {
	run  *servers.Run
	name string

	// It is not the mutex below, so that replies are read while a request waits for room in the pipe.
	writing  sync.Mutex
	requests io.Writer

	mutex   sync.Mutex
	lastID  int
	waiting map[string]func(words []string, err error)
}

// Start starts a driver, which lasts as long as the run.
func Start(run *servers.Run, driver *servers.Process) *Library {
	requests, replies := driver.StartPiped()
	l := &Library{run: run, name: driver.Name(), requests: requests, waiting: map[string]func([]string, error){}}
	go func() {
		lines := bufio.NewScanner(replies)
		lines.Buffer(nil, maxLineBytes)
		for lines.Scan() {
			l.deliver(strings.Fields(lines.Text()))
		}
	}()
	return l
}

// Name is that of its process.
func (l *Library) Name() string {
	return l.name
}

func (l *Library) deliver(reply []string) {
	if len(reply) < 2 {
		l.run.Fail("%s has printed %q", l.name, reply)
	}
	l.mutex.Lock()
	then := l.waiting[reply[0]]
	delete(l.waiting, reply[0])
	l.mutex.Unlock()
	switch {
	case then == nil:
		l.run.Fail("%s answers no request with %q", l.name, reply)
	case reply[1] == "ok":
		then(reply[2:], nil)
	default:
		then(nil, fmt.Errorf("%s: %s", l.name, strings.Join(reply[2:], " ")))
	}
}

func (l *Library) newID() string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.lastID++
	return fmt.Sprint(l.lastID)
}

type client struct {
	library *Library
	id      string
}

func (l *Library) newClient(seeds []string, login servers.Login, request ...string) (client, error) {
	c := client{library: l, id: l.newID()}
	request = append(request,
		"bootstrap.servers="+strings.Join(seeds, ","),
		"security.protocol=SASL_PLAINTEXT",
		// With SCRAM, hashing for each new connection would take most of a driver's CPU.
		"sasl.mechanism=PLAIN",
		"sasl.username="+login.User,
		"sasl.password="+login.Password,
	)
	_, err := c.call(context.Background(), request...)
	return c, err
}

// ask does not wait for the reply.
func (c client) ask(then func(words []string, err error), request ...string) {
	l := c.library
	id := l.newID()
	l.mutex.Lock()
	l.waiting[id] = then
	l.mutex.Unlock()

	l.writing.Lock()
	defer l.writing.Unlock()
	// This fails only once the driver has exited, which has ended the run.
	_, _ = fmt.Fprintln(l.requests, id, c.id, strings.Join(request, " "))
}

func (c client) call(ctx context.Context, request ...string) ([]string, error) {
	type reply struct {
		words []string
		err   error
	}
	replied := make(chan reply, 1)
	c.ask(func(words []string, err error) { replied <- reply{words, err} }, request...)
	ctx, cancel := context.WithTimeout(ctx, servers.Timeout)
	defer cancel()
	select {
	case r := <-replied:
		return r.words, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%s has not answered %q: %w", c.library.name, request[0], ctx.Err())
	}
}

// Close does not wait.
func (c client) Close() {
	c.ask(func([]string, error) {}, "close")
}

func encode(data []byte) string {
	if data == nil {
		return "-"
	}
	return hex.EncodeToString(data)
}

func decode(word string) ([]byte, error) {
	if word == "-" {
		return nil, nil
	}
	return hex.DecodeString(word)
}
