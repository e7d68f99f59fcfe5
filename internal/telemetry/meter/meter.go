// Package meter is where a process tells what happened to a function. It passes each event on to Prometheus, to the
// fleet's shared [stats] and to the log, so that the three agree.
package meter

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

var buckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800}

// Meter is safe for concurrent use, and none of its methods waits for the network.
type Meter struct {
	// Registerer takes the metrics that concern only one role.
	prometheus.Registerer
	Labels Labels

	log                        *slog.Logger
	jobs, failures, starts     *prometheus.CounterVec
	lookups                    *prometheus.CounterVec
	wait, run, coldStart       *prometheus.HistogramVec
	attemptsOpen, attemptsDone atomic.Int64

	mu      sync.Mutex
	tallies map[string]*stats.Counts // since the last report
}

// New returns the meter of a process.
func New(registerer prometheus.Registerer, log *slog.Logger) *Meter {
	m := &Meter{Registerer: registerer, log: log, tallies: map[string]*stats.Counts{}}
	counter := func(name, help, label string) *prometheus.CounterVec {
		metric := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"function", label})
		m.Labels.Bound(metric)
		return metric
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		metric := promauto.With(registerer).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"function"})
		m.Labels.Bound(metric)
		return metric
	}
	m.jobs = counter("fnfleet_jobs_total", "Jobs that this process ended, by state: succeeded, failed or cancelled.", "state")
	m.failures = counter("fnfleet_job_failures_total", "The failed ones among them, by reason.", "reason")
	m.starts = counter("fnfleet_pod_starts_total", "Pods that this process started, by result: ready or failed.", "result")
	m.lookups = counter("fnfleet_dispatcher_cache_total", "Calls to a function that has a cache, by result: hit or miss.", "result")
	m.wait = histogram("fnfleet_job_wait_seconds", "From when a job was due to its last attempt, or to its end if it had none.")
	m.run = histogram("fnfleet_job_run_seconds", "The length of the attempt that a job ended in.")
	m.coldStart = histogram("fnfleet_cold_start_seconds", "From reserving a pod to when it took calls.")
	return m
}

func (m *Meter) tally(function string, count func(*stats.Counts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tallies[function]
	if t == nil {
		if len(m.tallies) == stats.MaxFunctions {
			return
		}
		t = &stats.Counts{}
		m.tallies[function] = t
	}
	count(t)
}

// JobEnded counts a job, or a call that the cache answered with none.
func (m *Meter) JobEnded(e store.Completion) {
	label, failed, waited := m.Labels.Of(e.Function), e.State == fnfleetv1.JobState_JOB_STATE_FAILED, !e.Cached && e.Wait >= 0
	// Prometheus sees no increase in a series' first value, so that of failures is there before the first.
	if failures := m.jobs.WithLabelValues(label, "failed"); failed {
		failures.Inc()
		m.failures.WithLabelValues(label, e.Reason).Inc()
	} else {
		m.jobs.WithLabelValues(label, e.State.Word()).Inc()
	}
	if waited {
		m.wait.WithLabelValues(label).Observe(e.Wait.Seconds())
	}
	if e.Ran {
		m.run.WithLabelValues(label).Observe(e.Run.Seconds())
	}

	m.tally(e.Function, func(t *stats.Counts) {
		switch {
		case failed:
			t.Fail(e.Reason)
		case e.State == fnfleetv1.JobState_JOB_STATE_CANCELLED:
			t.Cancelled++
		default:
			t.Succeeded++
		}
		if e.Cached {
			t.Cached++
		}
		if waited {
			t.Wait.Observe(e.Wait)
		}
		if e.Ran {
			t.Run.Observe(e.Run)
		}
	})
	m.logEnding(e)
}

// logEnding leaves the job's message out, as that may quote its input.
func (m *Meter) logEnding(e store.Completion) {
	ctx, level := context.Background(), slog.LevelDebug
	if e.State == fnfleetv1.JobState_JOB_STATE_FAILED {
		level = slog.LevelInfo
	}
	if e.JobID == "" || !m.log.Enabled(ctx, level) {
		return
	}
	attrs := append(tracing.LogJob(e.JobID, e.Function, e.Trace), "waited", max(0, e.Wait), "ran", e.Run)
	if e.Reason != "" {
		attrs = append(attrs, "reason", e.Reason)
	}
	m.log.Log(ctx, level, "job "+e.State.Word(), attrs...)
}

// PodStarted counts a pod that has come to take calls.
func (m *Meter) PodStarted(function string, took time.Duration) {
	label := m.Labels.Of(function)
	m.starts.WithLabelValues(label, "ready").Inc()
	m.coldStart.WithLabelValues(label).Observe(took.Seconds())
	m.tally(function, func(t *stats.Counts) { t.PodStart.Observe(took) })
}

// PodFailed counts one that has not.
func (m *Meter) PodFailed(function string) {
	m.starts.WithLabelValues(m.Labels.Of(function), "failed").Inc()
}

// CacheAsked counts a call to a function that has a cache.
func (m *Meter) CacheAsked(function string, hit bool) {
	result := "miss"
	if hit {
		result = "hit"
	}
	m.lookups.WithLabelValues(m.Labels.Of(function), result).Inc()
}

// Backlog notes how many of a function's jobs are due.
func (m *Meter) Backlog(function string, jobs int64) {
	if jobs > 0 {
		m.tally(function, func(t *stats.Counts) { t.Backlog = max(t.Backlog, jobs) })
	}
}

// AttemptBegan counts an attempt of this process's as running, until [Meter.AttemptEnded].
func (m *Meter) AttemptBegan() { m.attemptsOpen.Add(1) }

// AttemptEnded counts it as done.
func (m *Meter) AttemptEnded() {
	m.attemptsOpen.Add(-1)
	m.attemptsDone.Add(1)
}
