package servers

import (
	"flag"
	"fmt"
	"log"
	"os"
)

const environmentHelp = `TIERLOG_BIN names the binary. The S3 server's keys are TIERLOG_TEST_S3_ACCESS_KEY and TIERLOG_TEST_S3_SECRET_KEY.
It must be a server for tests: each run leaves its buckets behind.`

// Options are what every run takes from the command line and the environment.
type Options struct {
	binary    string
	s3Address string
	accessKey string
	secretKey string
	ports     portRange
}

// ParseOptions parses the command line, with the flags that the program has defined. The description opens -help.
func ParseOptions(description string) Options {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	options := Options{ports: defaultPorts}
	flag.StringVar(&options.s3Address, "s3", "127.0.0.1:9000", "the S3 server, as host:port")
	flag.Var(&options.ports, "ports", "servers listen on free ports in this `range`")
	flag.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "%s\n\n%s\n\n", description, environmentHelp)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; -help lists the flags", flag.Arg(0))
	}
	options.binary = RequireVariable("TIERLOG_BIN")
	options.accessKey = RequireVariable("TIERLOG_TEST_S3_ACCESS_KEY")
	options.secretKey = RequireVariable("TIERLOG_TEST_S3_SECRET_KEY")
	return options
}

// RequireVariable ends the program if the environment lacks it.
func RequireVariable(name string) string {
	value := os.Getenv(name)
	if value == "" {
		log.Fatalf("set %s", name)
	}
	return value
}
