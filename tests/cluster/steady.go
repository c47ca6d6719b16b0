package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"tierlog/tests/internal/history"
	"tierlog/tests/internal/servers"
)

const (
	steadySamples     = 60
	shortestSteadyRun = 3 * time.Minute
)

// quantity is a kind of figure.
type quantity struct {
	name string
	// A rise of this much is within what the load's chance explains.
	slack float64
}

var (
	heap      = quantity{"heap MiB", 4}
	resident  = quantity{"RSS MiB", 8}
	openFiles = quantity{"files", 8}
	manifest  = quantity{"manifest KiB", 2}
	requests  = quantity{"requests/min", 60}
)

// figures are samples over time, as the columns of a table.
type figures struct {
	columns []*column
}

type column struct {
	owner string
	quantity
	sample  func() float64
	samples []float64
}

func (f *figures) add(owner string, q quantity, sample func() float64) {
	f.columns = append(f.columns, &column{owner: owner, quantity: q, sample: sample})
}

func (f *figures) addProcess(p *servers.Process) {
	f.add(p.Name(), heap, func() float64 { return p.Usage().HeapMiB })
	f.add(p.Name(), resident, func() float64 { return p.Usage().ResidentMiB })
	f.add(p.Name(), openFiles, func() float64 { return float64(p.Usage().OpenFiles) })
}

// runSteadily prints its samples when it is over.
func (e *everything) runSteadily(duration time.Duration, manifests *manifestSizes) *figures {
	e.chores.repeat(time.Minute, func() {
		fault{workload: e.workload, cluster: e.cluster, broker: e.anyBroker(), choice: rand.IntN(1 << 20)}.movePartitions()
	})
	f := &figures{}
	for number, b := range e.brokers {
		f.addProcess(&b.Process)
		f.add(fmt.Sprint("log ", number), manifest, func() float64 { return manifests.latestKiB(number) })
	}
	// Each broker's share changes with the partitions that it has.
	f.add("all brokers", requests, e.requestsAMinute())
	for _, copier := range e.workload.copiers {
		f.addProcess(copier)
	}
	interval := duration / steadySamples
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for range steadySamples {
		<-ticks.C
		for _, c := range f.columns {
			c.samples = append(c.samples, c.sample())
		}
	}
	f.print(interval)
	return f
}

// requestsAMinute returns what gives the rate of the brokers' requests to the bucket, since it was last called.
func (c *cluster) requestsAMinute() func() float64 {
	count := func() (total float64) {
		for _, b := range c.brokers {
			total += c.countRequests(b)
		}
		return total
	}
	counted := count()
	countedAt := time.Now()
	return func() float64 {
		now := count()
		rate := (now - counted) / time.Since(countedAt).Minutes()
		counted = now
		countedAt = time.Now()
		return rate
	}
}

func (c *cluster) countRequests(b *broker) (total float64) {
	metrics, err := b.Call(admin, http.MethodGet, "/metrics", "")
	c.run.Must(err)
	for line := range strings.Lines(string(metrics)) {
		if strings.HasPrefix(line, "tierlog_bucket_requests_total{") {
			var series string
			var value float64
			_, err := fmt.Sscan(line, &series, &value)
			c.run.Must(err)
			total += value
		}
	}
	if total == 0 {
		c.run.Fail("the metrics of broker %d count no request to the bucket", b.id)
	}
	return total
}

// print gives a row to each figure, with the mean of each tenth of the run.
func (f *figures) print(interval time.Duration) {
	const samplesPerCell = steadySamples / 10
	fmt.Printf("%-48s", "until minute")
	for end := samplesPerCell; end <= steadySamples; end += samplesPerCell {
		fmt.Printf("%8.1f", (time.Duration(end) * interval).Minutes())
	}
	for _, c := range f.columns {
		fmt.Printf("\n%-34s%-14s", c.owner, c.name)
		for start := 0; start < steadySamples; start += samplesPerCell {
			var sum float64
			for _, sample := range c.samples[start : start+samplesPerCell] {
				sum += sample
			}
			fmt.Printf("%8.1f", sum/samplesPerCell)
		}
	}
	fmt.Println()
}

func (f *figures) checkLevel() error {
	var violations []error
	for _, c := range f.columns {
		violations = append(violations, history.CheckLevel(c.name+" of "+c.owner, c.samples, c.slack))
	}
	return errors.Join(violations...)
}

// manifestSizes has that of the last manifest that was put for each log.
type manifestSizes struct {
	mutex sync.Mutex
	bytes [brokerCount]int64
}

func (m *manifestSizes) watch(bucket http.Handler) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		for log := range brokerCount {
			if request.Method == http.MethodPut && strings.Contains(request.URL.Path, fmt.Sprintf("/meta/%d/manifests/", log)) {
				m.mutex.Lock()
				m.bytes[log] = request.ContentLength
				m.mutex.Unlock()
			}
		}
		bucket.ServeHTTP(response, request)
	})
}

func (m *manifestSizes) latestKiB(log int) float64 {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return float64(m.bytes[log]) / 1024
}
