// Package meter is where a process records what happened to a function. It passes each event on to Prometheus, to the
// fleet's shared [stats] and to the log, so that the three agree. Metrics that concern only one package are defined there.
package meter

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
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
	lookups, retries           *prometheus.CounterVec
	scheduleRuns               *prometheus.CounterVec
	scheduleDelay              *prometheus.HistogramVec
	wait, run, coldStart       *prometheus.HistogramVec
	attemptsOpen, attemptsDone atomic.Int64

	mu     sync.Mutex
	counts map[string]*stats.Counts // since the last report
}

// New returns the meter of a process.
func New(registerer prometheus.Registerer, log *slog.Logger) *Meter {
	m := &Meter{Registerer: registerer, log: log, counts: map[string]*stats.Counts{}}
	counter := func(name, help, label string) *prometheus.CounterVec {
		metric := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"function", label})
		m.Labels.Bound(metric)
		return metric
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}
		metric := promauto.With(registerer).NewHistogramVec(opts, []string{"function"})
		m.Labels.Bound(metric)
		return metric
	}
	m.jobs = counter("fnfleet_jobs_total", "Jobs that this process ended, by state: succeeded, failed or cancelled.", "state")
	m.failures = counter("fnfleet_job_failures_total", "The failed ones among them, by reason.", "reason")
	m.starts = counter("fnfleet_pod_starts_total", "Pods that this process started, by result: ready or failed.", "result")
	m.lookups = counter("fnfleet_dispatcher_cache_total", "Calls to a function that has a cache, by result: hit or miss.", "result")
	m.retries = counter("fnfleet_job_retries_total", "Attempts after which spec.retry had a job run again, by cause: failure or not_now.", "cause")
	m.wait = histogram("fnfleet_job_wait_seconds", "From when a job was due to its last attempt, or to its end if it had none.")
	m.run = histogram("fnfleet_job_run_seconds", "The length of the attempt that a job ended in.")
	m.coldStart = histogram("fnfleet_cold_start_seconds", "From reserving a pod to when it took calls.")
	m.scheduleRuns = counter("fnfleet_schedule_runs_total", "Times of schedules, by outcome: succeeded, failed, cancelled, skipped, missed or refused.", "outcome")
	m.scheduleDelay = histogram("fnfleet_schedule_delay_seconds", "From a schedule's time to when its job was accepted.")
	return m
}

func (m *Meter) count(function string, update func(*stats.Counts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.counts[function]
	if t == nil {
		if len(m.counts) == stats.MaxFunctions {
			return
		}
		t = &stats.Counts{}
		m.counts[function] = t
	}
	update(t)
}

// JobEnded counts a job, or a call that the cache answered without a job.
func (m *Meter) JobEnded(e store.Completion) {
	label, failed, waited := m.Labels.Of(e.Function), e.State == fnfleetv1.JobState_JOB_STATE_FAILED, !e.Cached && e.Wait >= 0
	// Prometheus sees no increase in a series' first value, so the series of failures is created before the first failure.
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

	m.count(e.Function, func(t *stats.Counts) {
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
	m.logCompletion(e)
}

// logCompletion leaves the job's message out, as that may quote its input.
func (m *Meter) logCompletion(e store.Completion) {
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

// JobRetried counts an attempt that has failed, and after which its job runs again.
func (m *Meter) JobRetried(function string, notNow bool) {
	cause := "failure"
	if notNow {
		cause = "not_now"
	}
	m.retries.WithLabelValues(m.Labels.Of(function), cause).Inc()
}

// ScheduleFired counts a job that a schedule has submitted.
func (m *Meter) ScheduleFired(function string, delay time.Duration) {
	m.scheduleDelay.WithLabelValues(m.Labels.Of(function)).Observe(max(0, delay).Seconds())
}

// RunOver counts a time of a schedule whose job has ended, or that gets none.
func (m *Meter) RunOver(function, outcome string) {
	label := m.Labels.Of(function)
	for _, bad := range []string{"failed", "missed", "refused"} { // as in JobEnded, so that the first one is an increase
		m.scheduleRuns.WithLabelValues(label, bad)
	}
	m.scheduleRuns.WithLabelValues(label, outcome).Inc()
}

// PodStarted counts a pod that has become ready.
func (m *Meter) PodStarted(function string, took time.Duration) {
	label := m.Labels.Of(function)
	m.starts.WithLabelValues(label, "ready").Inc()
	m.coldStart.WithLabelValues(label).Observe(took.Seconds())
	m.count(function, func(t *stats.Counts) { t.PodStart.Observe(took) })
}

// PodFailed counts a pod that did not become ready.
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
		m.count(function, func(t *stats.Counts) { t.Backlog = max(t.Backlog, jobs) })
	}
}

// AttemptBegan counts an attempt of this process's as running, until [Meter.AttemptEnded].
func (m *Meter) AttemptBegan() { m.attemptsOpen.Add(1) }

// AttemptEnded counts an attempt as done.
func (m *Meter) AttemptEnded() {
	m.attemptsOpen.Add(-1)
	m.attemptsDone.Add(1)
}

// reportEvery is also how long a report may take, so that an unreachable Redis delays an exit by no more than that.
const reportEvery = time.Second

// Report keeps the process in the list of members, and adds its counts to the shared ones, until stop is called. Once ctx
// ends, the process is listed as draining. Counts that Redis does not take are dropped, as they would later land
// in the wrong step.
func (m *Meter) Report(
	ctx context.Context, describe func() *fnfleetv1.Member, members *member.Directory, shared *stats.Store,
) (stop func()) {
	report := func(parent context.Context, updateMember func(context.Context) error) {
		bounded, cancel := context.WithTimeout(parent, reportEvery)
		defer cancel()
		if err := errors.Join(updateMember(bounded), shared.Add(bounded, store.NewToken(), m.takeCounts())); err != nil {
			m.log.Debug("cannot report", "error", err)
		}
	}
	detached := context.WithoutCancel(ctx)
	reportSelf := func(bounded context.Context) error {
		self := describe()
		self.Draining, self.Running, self.Done = ctx.Err() != nil, m.attemptsOpen.Load(), m.attemptsDone.Load()
		return members.Report(bounded, self)
	}
	report(detached, reportSelf)

	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(reportEvery); ; {
			select {
			case <-ticks:
				report(detached, reportSelf)
			case <-stopped:
				report(detached, func(bounded context.Context) error { return members.Leave(bounded, describe().GetName()) })
				return
			}
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}

func (m *Meter) takeCounts() map[string]*stats.Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := m.counts
	m.counts = map[string]*stats.Counts{}
	return counts
}

const (
	// MaxLabels bounds the values that the label "function" has in one process, beside Other.
	MaxLabels = 500
	// Other stands for every further function. None can have this name.
	Other = "(other)"
	// labelTTL is how long a value keeps its series unused, if another function needs its place.
	labelTTL = time.Hour
)

// series is a metric with the label "function".
type series interface{ DeletePartialMatch(prometheus.Labels) int }

// Labels bounds the label "function", whose values callers choose.
type Labels struct {
	mu     sync.Mutex
	used   map[string]time.Time
	swept  time.Time
	series []series
}

// Bound registers metrics, so that their series are deleted when a function's label value is evicted.
func (l *Labels) Bound(metrics ...series) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.series = append(l.series, metrics...)
}

// Of returns the value for a function. All tags and digests of an image share one.
func (l *Labels) Of(function string) string {
	function, _, _ = strings.Cut(function, "@")
	if i := strings.LastIndexAny(function, ":/"); i >= 0 && function[i] == ':' {
		function = function[:i]
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if _, known := l.used[function]; !known && !l.hasCapacity(now) {
		return Other
	}
	l.used[function] = now
	return function
}

// hasCapacity reports whether another value fits, after evicting those that have been unused for labelTTL.
func (l *Labels) hasCapacity(now time.Time) bool {
	if l.used == nil {
		l.used = map[string]time.Time{}
	}
	if len(l.used) == MaxLabels && now.Sub(l.swept) > time.Minute {
		l.swept = now
		for value, used := range l.used {
			if now.Sub(used) > labelTTL {
				delete(l.used, value)
				for _, metric := range l.series {
					metric.DeletePartialMatch(prometheus.Labels{"function": value})
				}
			}
		}
	}
	return len(l.used) < MaxLabels
}
