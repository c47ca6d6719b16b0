// Command driver drives franz-go or sarama, named by its first argument.
// harness/clients.py has the contract.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"strings"
)

type job struct {
	brokers  []string
	topic    string
	settings map[string]string
}

func main() {
	j := job{brokers: strings.Split(os.Args[3], ","), topic: os.Args[4], settings: map[string]string{}}
	for _, setting := range os.Args[5:] {
		name, value, _ := strings.Cut(setting, "=")
		j.settings[name] = value
	}
	map[string]func(job){
		"franz-go produce":  franzProduce,
		"franz-go consume":  franzConsume,
		"franz-go transact": franzTransact,
		"franz-go copy":     franzCopy,
		"sarama produce":    saramaProduce,
		"sarama consume":    saramaConsume,
		"sarama transact":   saramaTransact,
	}[os.Args[1]+" "+os.Args[2]](j)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// input yields the key and value of each line of standard input.
func input() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			key, value, _ := strings.Cut(lines.Text(), " ")
			if !yield([]byte(key), []byte(value)) {
				return
			}
		}
	}
}

func untilInputEnds() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		check(err)
	}()
	return ctx
}

func report(event string, partitions []int32) {
	for _, partition := range partitions {
		fmt.Println(event, partition)
	}
}
