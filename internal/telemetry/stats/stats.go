// Package stats keeps the last minutes of what each function did, summed over the fleet, so that the page and the
// command line need no Prometheus. It only stores and sums: each process's meter does the counting, off the path of any job.
//
// Each step of time is a hash, "fnfleet:{FLEET}:stats:STEP", of function to [Counts]. It expires with the window. Only
// the step that Redis's clock is in is written to, so an earlier one never changes.
package stats

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

const (
	// Window is how far back the counts go.
	Window = 10 * time.Minute
	// Step is their resolution in time.
	Step = 5 * time.Second
	// MaxFunctions bounds the functions of one step. Further ones are not counted in it.
	MaxFunctions = 500
	recent       = time.Minute
	// batchSize bounds the functions of one script, and so how long it holds Redis.
	batchSize = 50
)

var (
	//go:embed add.lua
	addSource string
	addScript = redis.NewScript(addSource)
	// In a Cluster, this reads the clock of the server that has the keys.
	clockScript = redis.NewScript(`local t = redis.call('TIME') return t[1] * 1000 + math.floor(t[2] / 1000)`)
)

// Store is a fleet's counts. It is safe for concurrent use.
type Store struct {
	rdb redis.UniversalClient
	key string

	mu sync.Mutex
	// closed caches the steps that were over when they were read.
	closed map[int64]map[string]*Counts
}

// New returns the store of a fleet.
func New(rdb redis.UniversalClient, fleet string) *Store {
	return &Store{rdb: rdb, key: "fnfleet:{" + fleet + "}:stats", closed: map[int64]map[string]*Counts{}}
}

// Add adds counts, by function, to the present step. Sent again under the same token, they count once.
func (s *Store) Add(ctx context.Context, token string, counts map[string]*Counts) error {
	for functions := range slices.Chunk(slices.Sorted(maps.Keys(counts)), batchSize) {
		args := []any{token + functions[0], int(Step.Seconds()), int((Window + Step).Seconds()), MaxFunctions}
		for _, function := range functions {
			encoded, _ := json.Marshal(counts[function]) // it holds only numbers
			args = append(args, function, encoded)
		}
		if err := addScript.Run(ctx, s.rdb, []string{s.key}, args...).Err(); err != nil {
			return fmt.Errorf("add counts in Redis: %w", err)
		}
	}
	return nil
}

// Read sums up the functions that are wanted, and also lists their single steps for the last stepsFor.
func (s *Store) Read(ctx context.Context, wanted func(function string) bool, stepsFor time.Duration) (*fnfleetv1.GetStatsResponse, error) {
	millis, err := clockScript.Run(ctx, s.rdb, []string{s.key}).Int64()
	if err != nil {
		return nil, fmt.Errorf("read the time in Redis: %w", err)
	}
	last := millis / Step.Milliseconds()
	since := func(d time.Duration) int64 { return last + 1 - int64((d+Step-1)/Step) }
	steps, err := s.steps(ctx, since(Window), last)
	if err != nil {
		return nil, err
	}

	type sums struct {
		total, recent Counts
		steps         []*fnfleetv1.Tally
	}
	byFunction := map[string]*sums{}
	for n := since(Window); n <= last; n++ {
		for function, counts := range steps[n] {
			if byFunction[function] == nil {
				byFunction[function] = &sums{}
			}
			sum := byFunction[function]
			sum.total.add(counts)
			if n >= since(recent) {
				sum.recent.add(counts)
			}
			if n >= since(stepsFor) {
				sum.steps = append(sum.steps, counts.summary(startOf(n)))
			}
		}
	}
	resp := &fnfleetv1.GetStatsResponse{
		Now: timestamppb.New(time.UnixMilli(millis)), Window: durationpb.New(Window), Step: durationpb.New(Step),
	}
	for _, function := range slices.Sorted(maps.Keys(byFunction)) {
		if sum := byFunction[function]; wanted(function) {
			resp.Functions = append(resp.Functions, &fnfleetv1.FunctionStats{
				Name: function, Total: sum.total.summary(startOf(since(Window))), Recent: sum.recent.summary(startOf(since(recent))), Steps: sum.steps,
			})
		}
	}
	return resp, nil
}

func startOf(step int64) time.Time { return time.UnixMilli(step * Step.Milliseconds()) }

// steps returns the steps from first to last, which is the present one. They are cached, so the caller must not change them.
func (s *Store) steps(ctx context.Context, first, last int64) (map[int64]map[string]*Counts, error) {
	s.mu.Lock()
	maps.DeleteFunc(s.closed, func(n int64, _ map[string]*Counts) bool { return n < first })
	steps := maps.Clone(s.closed)
	s.mu.Unlock()

	pipe, reads := s.rdb.Pipeline(), map[int64]*redis.MapStringStringCmd{}
	for n := first; n <= last; n++ {
		if steps[n] == nil {
			reads[n] = pipe.HGetAll(ctx, s.key+":"+strconv.FormatInt(n, 10))
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("read counts in Redis: %w", err)
	}
	for n, read := range reads {
		steps[n] = map[string]*Counts{}
		for function, encoded := range read.Val() {
			steps[n][function] = &Counts{}
			if err := json.Unmarshal([]byte(encoded), steps[n][function]); err != nil {
				return nil, fmt.Errorf("counts of %s: %w", function, err)
			}
		}
		if n < last {
			s.mu.Lock()
			s.closed[n] = steps[n]
			s.mu.Unlock()
		}
	}
	return steps, nil
}

// Counts counts what a function did in a period. Its JSON is stored, and add.lua sums whatever fields it has.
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
func (c *Counts) Fail(reason string) { addTo(&c.Failed, reason, 1) }

func (c *Counts) add(u *Counts) {
	c.Succeeded += u.Succeeded
	c.Cancelled += u.Cancelled
	c.Cached += u.Cached
	c.Backlog = max(c.Backlog, u.Backlog)
	addAll(&c.Failed, u.Failed)
	addAll(&c.Wait, u.Wait)
	addAll(&c.Run, u.Run)
	addAll(&c.PodStart, u.PodStart)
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

func (c *Counts) summary(from time.Time) *fnfleetv1.Tally {
	return &fnfleetv1.Tally{
		From: timestamppb.New(from), Succeeded: c.Succeeded, Failed: sum(c.Failed), Cancelled: c.Cancelled, Cached: c.Cached, Reasons: c.Failed,
		Backlog: c.Backlog, Wait: c.Wait.summary(), Run: c.Run.summary(), PodStart: c.PodStart.summary(),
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
