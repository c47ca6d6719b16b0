package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

// Consumer is a member of the group that has its topic's name.
type Consumer struct {
	client
	topic string
}

// NewConsumer takes any further settings as NAME=VALUE.
func (l *Library) NewConsumer(seeds []string, login servers.Login, topic string, settings ...string) (*Consumer, error) {
	// A library does not say which of its automatic commits were acknowledged.
	request := []string{"consumer", topic, "group.id=" + topic, "auto.offset.reset=earliest", "enable.auto.commit=false"}
	c, err := l.newClient(seeds, login, append(request, settings...)...)
	return &Consumer{client: c, topic: topic}, err
}

// Poll waits for records for up to a second.
func (c *Consumer) Poll() ([]*kgo.Record, error) {
	words, err := c.call(context.Background(), "poll")
	if err != nil {
		return nil, err
	}
	var records []*kgo.Record
	for _, word := range words {
		record := &kgo.Record{Topic: c.topic}
		var key, value string
		var keyError, valueError error
		_, err := fmt.Sscan(strings.ReplaceAll(word, ":", " "), &record.Partition, &record.Offset, &key, &value)
		record.Key, keyError = decode(key)
		record.Value, valueError = decode(value)
		c.library.run.Must(errors.Join(err, keyError, valueError))
		records = append(records, record)
	}
	return records, nil
}

// Commit commits all that Poll has given, and returns the offsets that were acknowledged.
func (c *Consumer) Commit() (map[history.Partition]int64, error) {
	words, err := c.call(context.Background(), "store")
	committed := map[history.Partition]int64{}
	for _, word := range words {
		partition := history.Partition{Topic: c.topic}
		var offset int64
		_, err := fmt.Sscanf(word, "%d:%d", &partition.Number, &offset)
		c.library.run.Must(err)
		committed[partition] = offset
	}
	return committed, err
}
