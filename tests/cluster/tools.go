package main

import (
	"os"
	"path/filepath"
	"slices"

	"tierlog/tests/internal/remote"
	"tierlog/tests/internal/servers"
)

// tools finds the programs that -everything needs beside the binary under test. The script `run` installs them.
type tools struct {
	root     string
	released string
	exporter string
}

func findTools() tools {
	return tools{
		root:     servers.RequireVariable("TIERLOG_TEST_ROOT"),
		released: servers.RequireVariable("TIERLOG_RELEASED_BIN"),
		exporter: servers.RequireVariable("TIERLOG_EXPORT_BIN"),
	}
}

func (t tools) driver(name string) string {
	return filepath.Join(t.root, "tests/cluster/drivers", name)
}

func (t tools) python(script string, arguments ...string) []string {
	return append([]string{filepath.Join(t.root, "target/python/venv/bin/python"), t.driver(script)}, arguments...)
}

// java has the jars of Apache Kafka, and the options that take the least CPU.
func (t tools) java(run *servers.Run, arguments ...string) []string {
	jars, err := os.ReadFile(filepath.Join(t.root, "target/clients/kafka.classpath"))
	run.Must(err)
	options := []string{
		"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-cp", string(jars),
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}
	return append(options, arguments...)
}

func (t tools) startLibraries(run *servers.Run) []*remote.Library {
	return []*remote.Library{
		remote.Start(run, run.NewProcess("java", nil, t.java(run, t.driver("Remote.java"))...)),
		remote.Start(run, run.NewProcess("librdkafka", nil, t.python("remote_confluent.py")...)),
	}
}

// askBucket runs drivers/bucket.py.
func (t tools) askBucket(run *servers.Run, arguments ...string) ([]byte, error) {
	environment := append(run.BucketKeys(), "AWS_EC2_METADATA_DISABLED=true")
	arguments = slices.Insert(arguments, 0, "http://"+run.S3Address())
	return run.Output(environment, "", t.python("bucket.py", arguments...)...)
}
