package meter

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/telemetry/space"
)

// loadTTL is how long the gauges are cached, so that many scrapers cost Redis no more than one. A read may take twice that.
const loadTTL = time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	redisUp    = describe("fnfleet_redis_up", "1 if this dispatcher could read the fleet's gauges from Redis. Otherwise they are absent.")
	workers    = describe("fnfleet_workers", "Workers that listen for work.")
	backlog    = describe("fnfleet_backlog_jobs", "Jobs that are due and wait for a slot.", "function")
	backlogAge = describe("fnfleet_backlog_age_seconds", "How long the first of them in line has waited.", "function")
	limited    = describe("fnfleet_limited_jobs", "Jobs that are due, and that spec.rate or spec.perKey holds back.", "function")
	delayed    = describe("fnfleet_delayed_jobs",
		"Queued jobs that are not due: delayed ones, and those that wait for a retry or follow an identical job.", "function")
	pods       = describe("fnfleet_pods", "Pods, by state: starting, ready or draining.", "function", "state")
	leases     = describe("fnfleet_leases", "Slots of pods that are in use.", "function")
	paused     = describe("fnfleet_paused", "1 if the function is paused.", "function")
	startError = describe("fnfleet_start_failing", "1 if the function has no ready pod, and its last one did not start.", "function")

	storedBytes = describe("fnfleet_stored_bytes", "What unfinished jobs and results take in Redis, and failures beyond their budget.", "function")
	failedBytes = describe("fnfleet_failed_bytes", "What failed jobs and their inputs take in Redis.", "function")
	spaceUsed   = describe("fnfleet_space_used_ratio", "The stored bytes as a share of --max-pool-bytes. New jobs are refused at 1.", "function")
	resultsFull = describe("fnfleet_results_full", "1 if due jobs wait because results fill the function's space.", "function")
)

// load is the gauges of the whole fleet. They come from Redis, so every dispatcher has the same.
type load struct {
	store  *store.Store
	labels *Labels

	mu      sync.Mutex
	read    time.Time
	metrics []prometheus.Metric
}

// ExportLoad adds the gauges of the functions that have pods or jobs, or are paused.
func (m *Meter) ExportLoad(s *store.Store) { m.MustRegister(&load{store: s, labels: &m.Labels}) }

func (*load) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		redisUp, workers, backlog, backlogAge, limited, delayed, pods, leases, paused, startError, storedBytes, failedBytes, spaceUsed, resultsFull,
	} {
		to <- desc
	}
}

func (l *load) Collect(to chan<- prometheus.Metric) {
	for _, metric := range l.current() {
		to <- metric
	}
}

func (l *load) current() []prometheus.Metric {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.read) < loadTTL {
		return l.metrics
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*loadTTL)
	defer cancel()
	values, err := l.measure(ctx)
	l.metrics, l.read = nil, time.Now()
	if err != nil {
		values = map[gauge]float64{{desc: redisUp}: 0}
	}
	for g, value := range values {
		l.metrics = append(l.metrics, prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, g.labels()...))
	}
	return l.metrics
}

// gauge is one series. It has the labels that are not empty.
type gauge struct {
	desc            *prometheus.Desc
	function, state string
}

func (g gauge) labels() []string {
	switch {
	case g.function == "":
		return nil
	case g.state == "":
		return []string{g.function}
	}
	return []string{g.function, g.state}
}

func (l *load) measure(ctx context.Context) (map[gauge]float64, error) {
	pools, spaces, err := space.Read(ctx, l.store, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	pauses, err := l.store.Pauses(ctx)
	if err != nil {
		return nil, err
	}
	listening, err := l.store.Workers(ctx)

	values := map[gauge]float64{{desc: redisUp}: 1, {desc: workers}: float64(listening)}
	for _, p := range pools {
		if p.InUse {
			addPool(values, l.labels.Of(p.Function), p.Status)
		}
	}
	for function, s := range spaces {
		addSpace(values, l.labels.Of(function), s)
	}
	for function := range pauses {
		values[gauge{desc: paused, function: l.labels.Of(function)}] = 1
	}
	return values, err
}

// addSpace adds to the gauges of a label, which several functions may share. The fullest of those gives the ratio.
func addSpace(values map[gauge]float64, function string, s *fnfleetv1.Space) {
	of := func(desc *prometheus.Desc) gauge { return gauge{desc: desc, function: function} }
	values[of(storedBytes)] += float64(s.GetBytes())
	values[of(failedBytes)] += float64(s.GetFailedBytes())
	values[of(spaceUsed)] = max(values[of(spaceUsed)], float64(s.GetBytes())/float64(s.GetMaxBytes()))
	values[of(resultsFull)] += 0
	if s.GetJobsWait() {
		values[of(resultsFull)] = 1
	}
}

// addPool adds to the gauges of a function, which may have several pools.
func addPool(values map[gauge]float64, function string, status store.Status) {
	add := func(desc *prometheus.Desc, state string, n int64) { values[gauge{desc, function, state}] += float64(n) }
	raise := func(desc *prometheus.Desc, n float64) {
		values[gauge{desc, function, ""}] = max(values[gauge{desc, function, ""}], n)
	}
	add(backlog, "", status.Backlog)
	add(limited, "", status.Limited)
	add(delayed, "", status.Queued-status.Backlog-status.Limited)
	add(leases, "", 0)
	add(pods, fnfleetv1.PodState_POD_STATE_READY.Word(), 0)
	for _, pod := range status.Pods {
		add(pods, pod.GetState().Word(), 1)
		add(leases, "", int64(pod.GetLeases()))
	}
	raise(backlogAge, status.BacklogAge.Seconds())
	raise(paused, 0)
	raise(startError, 0)
	if status.StartError != nil {
		raise(startError, 1)
	}
}
