package main

import (
	"fmt"
	"log"
	"sync"

	"github.com/IBM/sarama"
)

func saramaProduce(j job) {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	if codec, ok := j.settings["compression.type"]; ok {
		check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	}
	producer, err := sarama.NewAsyncProducer(j.brokers, config)
	check(err)
	var unanswered sync.WaitGroup
	go func() {
		// Closing can fail a message that is being retried, so it waits for the last answer.
		defer producer.AsyncClose()
		defer unanswered.Wait()
		for key, value := range input() {
			unanswered.Add(1)
			producer.Input() <- &sarama.ProducerMessage{
				Topic:   j.topic,
				Key:     sarama.ByteEncoder(key),
				Value:   sarama.ByteEncoder(value),
				Headers: []sarama.RecordHeader{{Key: []byte("tag"), Value: []byte("sample")}},
			}
		}
	}()
	go func() {
		for err := range producer.Errors() {
			log.Fatal(err)
		}
	}()
	for message := range producer.Successes() {
		fmt.Println("acked", message.Partition, message.Offset)
		unanswered.Done()
	}
}

func saramaConsume(j job) {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if j.settings["isolation.level"] == "read_committed" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	group, err := sarama.NewConsumerGroup(j.brokers, j.settings["group.id"], config)
	check(err)
	for ctx := untilInputEnds(); ctx.Err() == nil; {
		if err := group.Consume(ctx, []string{j.topic}, saramaHandler(j)); err != nil {
			log.Print(err)
		}
	}
	check(group.Close())
}

type saramaHandler job

func (h saramaHandler) Setup(session sarama.ConsumerGroupSession) error {
	report("assigned", session.Claims()[h.topic])
	return nil
}

func (h saramaHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	report("revoked", session.Claims()[h.topic])
	return nil
}

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		fmt.Println("record", m.Partition, m.Offset, string(m.Key), string(m.Value))
		session.MarkMessage(m, "")
	}
	return nil
}
