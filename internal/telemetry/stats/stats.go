// Package stats keeps the last minutes of what each function did, summed over the fleet, so that the page and the
// command line need no Prometheus. Every process adds its own counts, off the path of any job.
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
	// Step is the finest stretch of time that they tell apart.
	Step = 5 * time.Second
	// MaxFunctions bounds those of one step. Further ones are not counted in it.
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
	// closed holds the steps that were over when they were read.
	closed map[int64]map[string]*Counts
}

// New returns the book of a fleet.
func New(rdb redis.UniversalClient, fleet string) *Store {
	return &Store{rdb: rdb, key: "fnfleet:{" + fleet + "}:stats", closed: map[int64]map[string]*Counts{}}
}

// Add adds tallies, by function, to the present step. Sent again under the same token, they count once.
func (b *Store) Add(ctx context.Context, token string, tallies map[string]*Counts) error {
	for functions := range slices.Chunk(slices.Sorted(maps.Keys(tallies)), batchSize) {
		args := []any{token + functions[0], int(Step.Seconds()), int((Window + Step).Seconds()), MaxFunctions}
		for _, function := range functions {
			encoded, _ := json.Marshal(tallies[function]) // it holds only numbers
			args = append(args, function, encoded)
		}
		if err := addScript.Run(ctx, b.rdb, []string{b.key}, args...).Err(); err != nil {
			return fmt.Errorf("add counts in Redis: %w", err)
		}
	}
	return nil
}

// Read sums up the functions that are wanted, with their steps in the last stretch of the window.
func (b *Store) Read(ctx context.Context, wanted func(function string) bool, stretch time.Duration) (*fnfleetv1.GetStatsResponse, error) {
	millis, err := clockScript.Run(ctx, b.rdb, []string{b.key}).Int64()
	if err != nil {
		return nil, fmt.Errorf("read the time in Redis: %w", err)
	}
	last := millis / Step.Milliseconds()
	since := func(d time.Duration) int64 { return last + 1 - int64((d+Step-1)/Step) }
	steps, err := b.steps(ctx, since(Window), last)
	if err != nil {
		return nil, err
	}

	type sums struct {
		total, recent Counts
		steps         []*fnfleetv1.Tally
	}
	byFunction := map[string]*sums{}
	for n := since(Window); n <= last; n++ {
		for function, tally := range steps[n] {
			if byFunction[function] == nil {
				byFunction[function] = &sums{}
			}
			s := byFunction[function]
			if s.total.add(tally); n >= since(recent) {
				s.recent.add(tally)
			}
			if n >= since(stretch) {
				s.steps = append(s.steps, tally.summary(startOf(n)))
			}
		}
	}
	resp := &fnfleetv1.GetStatsResponse{Now: timestamppb.New(time.UnixMilli(millis)), Window: durationpb.New(Window), Step: durationpb.New(Step)}
	for _, function := range slices.Sorted(maps.Keys(byFunction)) {
		if s := byFunction[function]; wanted(function) {
			resp.Functions = append(resp.Functions, &fnfleetv1.FunctionStats{
				Name: function, Total: s.total.summary(startOf(since(Window))), Recent: s.recent.summary(startOf(since(recent))), Steps: s.steps,
			})
		}
	}
	return resp, nil
}

func startOf(step int64) time.Time { return time.UnixMilli(step * Step.Milliseconds()) }

// steps returns those from first to last, which is the present one. They must not be changed.
func (b *Store) steps(ctx context.Context, first, last int64) (map[int64]map[string]*Counts, error) {
	b.mu.Lock()
	maps.DeleteFunc(b.closed, func(n int64, _ map[string]*Counts) bool { return n < first })
	steps := maps.Clone(b.closed)
	b.mu.Unlock()

	pipe, reads := b.rdb.Pipeline(), map[int64]*redis.MapStringStringCmd{}
	for n := first; n <= last; n++ {
		if steps[n] == nil {
			reads[n] = pipe.HGetAll(ctx, b.key+":"+strconv.FormatInt(n, 10))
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
			b.mu.Lock()
			b.closed[n] = steps[n]
			b.mu.Unlock()
		}
	}
	return steps, nil
}
