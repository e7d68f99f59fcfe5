package stats

import (
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Counts counts what a function did in a stretch of time. Its JSON is stored, and add.lua sums whatever fields it has.
type Counts struct {
	Succeeded int64 `json:"succeeded,omitempty"`
	Cancelled int64 `json:"cancelled,omitempty"`
	Cached    int64 `json:"cached,omitempty"`
	// Failed is by reason.
	Failed map[string]int64 `json:"failed,omitempty"`
	// Backlog is a largest value, where the others are sums.
	Backlog  int64     `json:"backlog,omitempty"`
	Wait     Histogram `json:"wait,omitempty"`
	Run      Histogram `json:"run,omitempty"`
	PodStart Histogram `json:"podStart,omitempty"`
}

// Fail counts a job that failed.
func (t *Counts) Fail(reason string) { addTo(&t.Failed, reason, 1) }

func (t *Counts) add(u *Counts) {
	t.Succeeded += u.Succeeded
	t.Cancelled += u.Cancelled
	t.Cached += u.Cached
	t.Backlog = max(t.Backlog, u.Backlog)
	addAll(&t.Failed, u.Failed)
	addAll(&t.Wait, u.Wait)
	addAll(&t.Run, u.Run)
	addAll(&t.PodStart, u.PodStart)
}

func addTo[M ~map[K]int64, K comparable](to *M, key K, n int64) {
	if *to == nil {
		*to = M{}
	}
	(*to)[key] += n
}

func addAll[M ~map[K]int64, K comparable](to *M, from M) {
	for key, n := range from {
		addTo(to, key, n)
	}
}

func sum[K comparable](counts map[K]int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

func (t *Counts) summary(from time.Time) *fnfleetv1.Tally {
	return &fnfleetv1.Tally{
		From: timestamppb.New(from), Succeeded: t.Succeeded, Failed: sum(t.Failed), Cancelled: t.Cancelled, Cached: t.Cached, Reasons: t.Failed,
		Backlog: t.Backlog, Wait: t.Wait.summary(), Run: t.Run.summary(), PodStart: t.PodStart.summary(),
	}
}

// Histogram counts durations by the logarithm of their microseconds.
type Histogram map[int]int64

// binsPerDoubling puts every duration within 9% of the middle of its bin.
const binsPerDoubling = 4

// Observe counts a duration.
func (h *Histogram) Observe(d time.Duration) {
	addTo(h, int(binsPerDoubling*math.Log2(float64(max(1, d.Microseconds())))), 1)
}

func (h Histogram) summary() *fnfleetv1.Latency {
	count := sum(h)
	if count == 0 {
		return nil
	}
	bins := slices.Sorted(maps.Keys(h))
	percentile := func(p int64) *durationpb.Duration {
		i := 0
		for seen := h[bins[0]]; 100*seen < p*count; seen += h[bins[i]] {
			i++
		}
		return durationpb.New(time.Duration(math.Round(math.Exp2((float64(bins[i])+0.5)/binsPerDoubling))) * time.Microsecond)
	}
	return &fnfleetv1.Latency{Count: count, P50: percentile(50), P95: percentile(95), P99: percentile(99)}
}
