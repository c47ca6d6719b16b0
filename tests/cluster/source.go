package main

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tierlog/tests/internal/servers"
)

const (
	mirroredTopic = "mirrored"
	mirroredGroup = "at-the-source"
)

// source is the broker that the mirror copies from, and its clients. It has no faults.
type source struct {
	run     *servers.Run
	address string
	client  *kgo.Client
}

func startSource(run *servers.Run, tools tools, chores *chores) *source {
	s := &source{run: run}
	if *sourceKind == "kafka" {
		s.address = startKafka(run, tools)
	} else {
		b := run.NewBroker("source", servers.Settings{
			"bucket.url":           run.BucketURL() + "-source",
			"storage.segment_size": "16MiB",
		})
		b.Start()
		s.address = b.KafkaAddress()
	}
	s.client = s.newClient(kgo.ProducerBatchCompression(kgo.Lz4Compression()))
	run.Await(func() error {
		_, err := kadm.NewClient(s.client).CreateTopic(context.Background(), brokerCount, 1, nil, mirroredTopic)
		return err
	})

	chores.repeat(300*time.Millisecond, func() { s.write(s.client) })
	chores.repeat(5*time.Second, s.commitEnds)
	// Their transactions overlap.
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression()} {
		client := s.newClient(kgo.TransactionalID(rand.Text()), kgo.ProducerBatchCompression(codec))
		chores.repeat(300*time.Millisecond, func() { s.transact(client) })
	}
	return s
}

// startKafka starts one broker of Apache Kafka, and returns its address.
func startKafka(run *servers.Run, tools tools) string {
	address := run.FreeAddress()
	settings := fmt.Sprintf(`process.roles=broker,controller
node.id=1
log.dirs=%[1]s
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[3]s
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.dedupe.buffer.size=4194304
`, filepath.Join(run.Directory(), "source"), address, run.FreeAddress())
	file := filepath.Join(run.Directory(), "source.properties")
	run.Must(os.WriteFile(file, []byte(settings), 0o644))
	format := tools.java(run, "kafka.tools.StorageTool", "format", "--cluster-id=dGhlLW1pcnJvcnMtc291cg", "--config", file)
	_, err := run.Output(nil, "", format...)
	run.Must(err)
	run.NewProcess("source", nil, tools.java(run, "kafka.Kafka", file)...).Start()
	return address
}

func (s *source) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.address), kgo.UnknownTopicRetries(-1))...)
	s.run.Must(err)
	return client
}

func (s *source) write(client *kgo.Client) {
	var records []*kgo.Record
	for range 1 + mathrand.IntN(5) {
		records = append(records, &kgo.Record{
			Topic:   mirroredTopic,
			Key:     []byte(rand.Text()),
			Value:   fmt.Appendf(nil, "%*s", mathrand.IntN(300), rand.Text()),
			Headers: []kgo.RecordHeader{{Key: "tag", Value: []byte(rand.Text()[:1])}},
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), servers.Timeout)
	defer cancel()
	s.run.Must(client.ProduceSync(ctx, records...).FirstErr())
}

func (s *source) transact(client *kgo.Client) {
	s.run.Must(client.BeginTransaction())
	s.write(client)
	// It is open for long enough that faults and moves land in its copy.
	time.Sleep(mathrand.N(2 * time.Second))
	s.write(client)
	commits := mathrand.IntN(4) > 0
	s.run.Must(client.EndTransaction(context.Background(), kgo.TransactionEndTry(commits)))
}

// commitEnds does what a consumer that keeps up would.
func (s *source) commitEnds() {
	admin := kadm.NewClient(s.client)
	// A topic and a coordinator that are new take a moment.
	s.run.Await(func() error {
		ends, err := admin.ListCommittedOffsets(context.Background(), mirroredTopic)
		if err != nil {
			return err
		}
		if err := ends.Error(); err != nil {
			return err
		}
		return admin.CommitAllOffsets(context.Background(), mirroredGroup, ends.Offsets())
	})
}
