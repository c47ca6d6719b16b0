package servers

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// The transport is a new one because the default would use a proxy from the environment.
var httpClient = http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{}}

// Settings are a broker's settings, by the names that --set takes.
type Settings map[string]any

func (s Settings) flags() []string {
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		flags = append(flags, fmt.Sprintf("--set=%s=%v", name, s[name]))
	}
	return flags
}

// Broker is a `tierlog serve` process. It keeps its addresses and its disk when it is started again.
type Broker struct {
	Process
	kafkaAddress string
	httpAddress  string
	disk         string
}

// NewBroker prepares a broker on the run's bucket, and does not start it. The given settings override its own.
func (r *Run) NewBroker(name string, overrides Settings) *Broker {
	b := &Broker{
		kafkaAddress: r.FreeAddress(),
		httpAddress:  r.FreeAddress(),
		disk:         filepath.Join(r.directory, name),
	}
	settings := r.bucketSettings()
	settings["kafka.listen"] = b.kafkaAddress
	settings["http.listen"] = b.httpAddress
	settings["storage.data_dir"] = b.disk
	maps.Copy(settings, overrides)
	b.Process = Process{
		run:         r,
		name:        name,
		command:     append([]string{r.options.binary, "serve"}, settings.flags()...),
		environment: r.bucketKeys(),
	}
	return b
}

// NewReadOnlyBroker prepares a broker that follows the run's bucket, and does not start it.
func (r *Run) NewReadOnlyBroker(name string) *Broker {
	b := r.NewBroker(name, nil)
	b.command = append(b.command, "--read-only")
	return b
}

// FoundBucketWith has another binary create the run's bucket, which is then in that binary's format.
func (r *Run) FoundBucketWith(binary string) {
	founder := r.NewBroker("founder", nil)
	founder.command[0] = binary
	founder.Start()
	r.Await(founder.CheckReady)
	r.Must(founder.Terminate())
}

// KafkaAddress is where Kafka clients reach the broker.
func (b *Broker) KafkaAddress() string {
	return b.kafkaAddress
}

// WipeDisk deletes the data directory of a broker that is not running.
func (b *Broker) WipeDisk() {
	b.run.Must(os.RemoveAll(b.disk))
}

// Command runs a `tierlog` command, such as `topic create`, against this broker.
func (b *Broker) Command(arguments ...string) error {
	return b.run.tierlog([]string{"TIERLOG_SERVER=http://" + b.httpAddress}, arguments)
}

func (r *Run) tierlog(environment, arguments []string) error {
	command := exec.Command(r.options.binary, arguments...)
	command.Env = environment
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("tierlog %v: %w: %s", arguments, err, output)
	}
	return nil
}

// CheckReady returns an error unless the broker serves reads and writes.
func (b *Broker) CheckReady() error {
	return b.Get("/readyz", nil)
}

// Get calls a route of the HTTP API, and decodes its JSON into the answer, unless that is nil.
func (b *Broker) Get(path string, answer any) error {
	response, err := httpClient.Get("http://" + b.httpAddress + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s with %s", b.name, path, response.Status)
	}
	if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}
