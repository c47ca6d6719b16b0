package main

import (
	"context"
	"fmt"
	"log"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

// transactor is what transact needs of a client.
type transactor struct {
	begin, commit, abort func() error
	send                 func(key, value []byte) (partition int32, offset int64, err error)
}

func transact(t transactor) {
	isOpen := false
	for key, value := range input() {
		if !isOpen {
			check(t.begin())
		}
		end, ends := map[string]func() error{"commit": t.commit, "abort": t.abort}[string(key)]
		isOpen = !ends
		if ends {
			check(end())
			fmt.Println("ended")
			continue
		}
		partition, offset, err := t.send(key, value)
		check(err)
		fmt.Println("acked", partition, offset)
	}
}

func franzTransact(j job) {
	ctx := context.Background()
	client := franzClient(j, kgo.DefaultProduceTopic(j.topic))
	defer client.Close()
	transact(transactor{
		begin:  client.BeginTransaction,
		commit: func() error { return client.EndTransaction(ctx, kgo.TryCommit) },
		abort:  func() error { return client.EndTransaction(ctx, kgo.TryAbort) },
		send: func(key, value []byte) (int32, int64, error) {
			record, err := client.ProduceSync(ctx, kgo.KeySliceRecord(key, value)).First()
			return record.Partition, record.Offset, err
		},
	})
}

func saramaTransact(j job) {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Producer.Transaction.ID = j.settings["transactional.id"]
	// sarama refuses to start without these.
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer(j.brokers, config)
	check(err)
	transact(transactor{
		begin:  producer.BeginTxn,
		commit: producer.CommitTxn,
		abort:  producer.AbortTxn,
		send: func(key, value []byte) (int32, int64, error) {
			return producer.SendMessage(&sarama.ProducerMessage{
				Topic: j.topic,
				Key:   sarama.ByteEncoder(key),
				Value: sarama.ByteEncoder(value),
			})
		},
	})
	check(producer.Close())
}

func franzCopy(j job) {
	ctx := context.Background()
	session, err := kgo.NewGroupTransactSession(franzOptions(j, kgo.ConsumeTopics(j.topic),
		kgo.ConsumerGroup(j.settings["group.id"]), kgo.DefaultProduceTopic(j.settings["to"]))...)
	check(err)
	defer session.Close()
	for ending := range input() {
		fetches := session.PollRecords(ctx, 1)
		check(fetches.Err())
		read := fetches.Records()[0]
		check(session.Begin())
		check(session.ProduceSync(ctx, kgo.KeySliceRecord(read.Key, read.Value)).FirstErr())
		commits := string(ending) == "commit"
		committed, err := session.End(ctx, kgo.TransactionEndTry(commits))
		check(err)
		if committed != commits {
			log.Fatal("the transaction was aborted instead")
		}
		fmt.Println("ended")
	}
}
