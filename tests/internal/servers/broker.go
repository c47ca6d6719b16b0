package servers

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// Login is a user and its password. The zero value stands for none.
type Login struct {
	User     string
	Password string
}

// Broker is a `tierlog serve` process. It keeps its addresses and its disk when it is started again.
type Broker struct {
	Process
	// The login of Command and Get.
	Admin Login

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
		environment: r.BucketKeys(),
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
	founder.UseBinary(binary)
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

// Disk is the broker's data directory.
func (b *Broker) Disk() string {
	return b.disk
}

// UseBinary takes effect at the next start.
func (b *Broker) UseBinary(binary string) {
	b.command[0] = binary
}

// Environment points a `tierlog` command at this broker.
func (b *Broker) Environment() []string {
	environment := []string{"TIERLOG_SERVER=http://" + b.httpAddress}
	if b.Admin != (Login{}) {
		environment = append(environment, "TIERLOG_USER="+b.Admin.User, "TIERLOG_PASSWORD="+b.Admin.Password)
	}
	return environment
}

// Command runs a `tierlog` command, such as `topic create`, against this broker.
func (b *Broker) Command(arguments ...string) error {
	return b.run.Tierlog(b.Environment(), arguments...)
}

// CheckReady returns an error unless the broker serves reads and writes.
func (b *Broker) CheckReady() error {
	return b.Get("/readyz", nil)
}

// Get calls a route of the HTTP API, and decodes its JSON into the answer, unless that is nil.
func (b *Broker) Get(path string, answer any) error {
	body, err := b.Call(b.Admin, http.MethodGet, path, "")
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(body, answer)
}

// Refusal is an answer of the HTTP API that is no success.
type Refusal struct {
	Status int
	text   string
}

func (r *Refusal) Error() string {
	return r.text
}

// Call makes one attempt at a route of the HTTP API, and returns the answer's body.
func (b *Broker) Call(login Login, method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://"+b.httpAddress+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if login != (Login{}) {
		request.SetBasicAuth(login.User, login.Password)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		text := fmt.Sprintf("%s answers %s with %s: %s", b.name, path, response.Status, answer)
		return nil, &Refusal{Status: response.StatusCode, text: text}
	}
	return answer, err
}
