package store

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Action is what a [Sweep] does to each job.
type Action string

// A sweep cancels and deletes jobs itself. For a retry, it only finds them.
const (
	CancelJobs Action = "cancel"
	RetryJobs  Action = "retry"
	DeleteJobs Action = "delete"
)

// sweepWindow bounds the jobs that one step looks at.
const sweepWindow = 500

// Sweep is a bulk change. It goes through the pools one by one, in steps that each select and change jobs in one script, so
// a job matches at the moment of its change. It never reaches a job that was submitted after it began.
type Sweep struct {
	store  *Store
	action Action
	dryRun bool
	query  Query
	pools  []string
	passes []pass
	at     sweepCursor
}

// pass is one way through an index of every pool, for the jobs in a state or, with "", for all.
type pass struct{ index, state string }

// sweepCursor is where a sweep stands. Times are microseconds.
type sweepCursor struct {
	// Request is a checksum of what was asked, so that a cursor cannot continue a wider change.
	Request uint32 `json:"r"`
	Began   int64  `json:"b"`
	// Span bounds the times of creation, inclusive. Left is the part that Pool has yet to go through in this Pass.
	Span [2]int64 `json:"s"`
	Left [2]int64 `json:"l"`
	Pass int      `json:"n"`
	Pool string   `json:"p"`
}

// NewSweep begins a sweep of the functions that are wanted, or continues the one of the query's cursor.
func (s *Store) NewSweep(ctx context.Context, action Action, dryRun bool, q Query, wanted func(function string) bool) (*Sweep, error) {
	w := &Sweep{store: s, action: action, dryRun: dryRun, query: q, passes: passesOf(action, dryRun, q.state())}
	request := crc32.ChecksumIEEE(fmt.Appendf(nil, "%s %t %q %s %q", action, dryRun, q.Function, q.state(), q.fields()))
	if q.Cursor == "" {
		now, err := s.rdb.Time(ctx).Result()
		if err != nil {
			return nil, fmt.Errorf("read the time in Redis: %w", err)
		}
		since, until := q.span()
		span := [2]int64{since, min(until-1, now.UnixMicro())}
		w.at = sweepCursor{Request: request, Began: now.UnixMicro(), Span: span, Left: span}
	} else {
		encoded, err := base64.RawURLEncoding.DecodeString(q.Cursor)
		if err != nil || json.Unmarshal(encoded, &w.at) != nil || w.at.Request != request || w.at.Pass < 0 {
			return nil, ErrBadCursor
		}
	}

	pools, err := s.Pools(ctx, q.Function)
	for _, p := range pools {
		if wanted(p.Function) {
			w.pools = append(w.pools, p.ID)
		}
	}
	slices.Sort(w.pools)
	w.seek(slices.BinarySearch(w.pools, w.at.Pool))
	return w, err
}

func passesOf(action Action, dryRun bool, state string) []pass {
	switch {
	case action == RetryJobs:
		return []pass{{index: "failed"}}
	case action == DeleteJobs && state != "":
		return []pass{{index: state}}
	case action == DeleteJobs:
		return []pass{{index: "succeeded"}, {index: "failed"}, {index: "cancelled"}}
	case state != "" || dryRun:
		return []pass{{"sync", state}, {"open", state}}
	}
	// Jobs that wait go first, or they would start in the slots of those that were cancelled. The last passes take any state,
	// as a job may have started, or gone back to the queue, meanwhile.
	return []pass{{"sync", "queued"}, {"open", "queued"}, {"sync", ""}, {"open", ""}}
}

// seek moves to the start of the pool with index i, or of the next pass, unless the sweep is there already.
func (w *Sweep) seek(i int, isThere bool) {
	switch {
	case isThere:
	case i < len(w.pools):
		w.at.Pool, w.at.Left = w.pools[i], w.at.Span
	case len(w.pools) > 0:
		w.at.Pass, w.at.Pool, w.at.Left = w.at.Pass+1, w.pools[0], w.at.Span
	default:
		w.at.Pass = len(w.passes)
	}
}

// Done reports whether no step is left.
func (w *Sweep) Done() bool { return w.at.Pass >= len(w.passes) }

// Began returns Redis's time at the start.
func (w *Sweep) Began() time.Time { return time.UnixMicro(w.at.Began) }

// Cursor returns what continues the sweep, or "" if it is done.
func (w *Sweep) Cursor() string {
	if w.Done() {
		return ""
	}
	encoded, _ := json.Marshal(w.at) // numbers and text always encode
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// Swept is what one step did.
type Swept struct {
	// Count is the jobs that it changed or found. Skipped counts failures whose input is not kept.
	Count   int64
	Skipped int32
	// Retryable has the jobs that it found for a retry, oldest first, unless this is a dry run.
	Retryable []KeptInput
}

// KeptInput is a failed job, and the bytes that its input takes.
type KeptInput struct {
	JobID string
	Size  int64
}

// Step goes on for about limit jobs at most.
func (w *Sweep) Step(ctx context.Context, limit int64) (Swept, error) {
	s, poolID, pass := w.store, w.at.Pool, w.passes[w.at.Pass]
	args := []any{string(w.action), w.dryRun, pass.index, w.at.Left[0], w.at.Left[1], w.at.Began, min(limit, stepSize), sweepWindow, pass.state}
	r, err := s.run(ctx, call{script: "sweep", pool: poolID, args: append(args, w.query.fields()...)})
	if r.has("reopen") {
		_ = s.reopen(ctx, poolID) // or else the pool is collected at the time that it had
	}
	if r.has("ended") {
		err = s.confirm(ctx, s.jobWrite(poolID+"-"+r["ended"], r)) // a replica that has one write of a script has them all
	}
	if err != nil {
		return Swept{}, err
	}

	if w.at.Left = [2]int64{r.int("first"), r.int("last")}; !r.has("first") {
		i, _ := slices.BinarySearch(w.pools, poolID)
		w.seek(i+1, false)
	}
	swept := Swept{Count: r.int("count"), Skipped: r.int32("skipped")}
	for pair := range slices.Chunk(strings.Fields(r["jobs"]), 2) {
		size, _ := strconv.ParseInt(pair[1], 10, 64) // the script wrote it
		swept.Retryable = append(swept.Retryable, KeptInput{poolID + "-" + pair[0], size})
	}
	return swept, nil
}
