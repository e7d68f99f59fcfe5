package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/queue"
)

// Attempt is one run of a job, and its lease on a slot of a pod.
type Attempt struct {
	Token string
	JobID string
	// Ticket and Message are the asynq task's id, and the dequeue's answer.
	Ticket, Message string
	Input           []byte
	Timeout         time.Duration
	MaxOutput       int64
	Pod             Endpoint
	// Slots is the pool's concurrency.
	Slots int32
}

// Endpoint is how to call a pod. A virtual pod has only a name.
type Endpoint struct {
	Name, Address, Secret string
}

// Advice is what a worker should do about a pool after a take.
type Advice struct {
	// Again means that another take may succeed.
	Again bool
	// Grow means that the pool needs a pod and has room for one.
	Grow bool
	// Wake is the time until [Store.Recover] has work or a start may be retried, or 0 for never.
	Wake time.Duration
}

// Take begins an attempt on the pool's next job and leases the least loaded pod to it. If there is
// no job or no free slot, it returns no attempt and the queue stays as it was. After an error, a
// repeat with the same token returns the attempt that the first call may have begun.
func (s *Store) Take(ctx context.Context, poolID, token string, dequeue queue.Op) (*Attempt, Advice, error) {
	r, err := s.run(ctx, call{script: "take", pool: poolID, op: dequeue, args: []any{token, s.cfg.LeaseTTL.Microseconds()}})
	if err != nil {
		return nil, Advice{}, err
	}
	advice := Advice{Again: r.has("again"), Grow: r.has("grow"), Wake: r.duration("wake")}
	if !r.has("id") {
		return nil, advice, nil
	}
	return &Attempt{
		Token:     token,
		JobID:     r["id"],
		Ticket:    r["ticket"],
		Message:   r["message"],
		Input:     []byte(r["input"]),
		Timeout:   r.duration("timeout"),
		MaxOutput: r.int("maxOutput"),
		Pod:       Endpoint{Name: r["pod"], Address: r["address"], Secret: r["secret"]},
		Slots:     r.int32("slots"),
	}, advice, nil
}

// Renew extends the leases of attempts. It returns the tokens of those that should stop, because
// their job has ended or passed to another attempt.
func (s *Store) Renew(ctx context.Context, attempts []*Attempt) (stop []string, err error) {
	tokens := map[string][]any{}
	for _, a := range attempts {
		tokens[poolOf(a.JobID)] = append(tokens[poolOf(a.JobID)], a.Token)
	}
	var calls []call
	for poolID, all := range tokens {
		for batch := range slices.Chunk(all, batchSize) {
			calls = append(calls, call{script: "renew", pool: poolID, args: append([]any{s.cfg.LeaseTTL.Microseconds()}, batch...)})
		}
	}
	records, err := s.runAll(ctx, calls)
	for _, r := range records {
		stop = slices.AppendSeq(stop, maps.Keys(r))
	}
	return stop, err
}

// Verdict is how an attempt ended.
type Verdict string

const (
	// Succeeded is final.
	Succeeded Verdict = "succeeded"
	// Failed is the function's own failure, and is final.
	Failed Verdict = "failed"
	// Lost spends the attempt. The job is retried if it has another.
	Lost Verdict = "lost"
	// Returned gives the job back without spending the attempt.
	Returned Verdict = "returned"
)

// Outcome is what came of an attempt.
type Outcome struct {
	Verdict Verdict
	// Evict takes the pod out of service in the same step, so that no retry can lease it.
	Evict bool
	// Pause holds a returned job back.
	Pause time.Duration

	Reason, Message string
	ExitCode        *int32
	Signal          string
	Output, Log     []byte
	Results         []*fnfleetv1.Result
}

// Aftermath is what is left to do after an attempt.
type Aftermath struct {
	// Held means that the job needs [Store.Recover] to issue its next ticket.
	Held bool
	// Drained means that the pod has served its last call and should be deleted.
	Drained bool
}

// Finish ends an attempt and releases its lease. The outcome counts only if the attempt is still the
// job's current one.
func (s *Store) Finish(ctx context.Context, a *Attempt, o Outcome) (Aftermath, error) {
	var exitCode string
	if o.ExitCode != nil {
		exitCode = strconv.Itoa(int(*o.ExitCode))
	}
	var results []byte
	if len(o.Results) > 0 {
		var err error
		if results, err = json.Marshal(o.Results); err != nil {
			return Aftermath{}, fmt.Errorf("encode results: %w", err)
		}
	}
	r, err := s.run(ctx, call{script: "finish", pool: poolOf(a.JobID), args: []any{
		a.Token, a.JobID, a.Pod.Name, string(o.Verdict), o.Evict, o.Pause.Microseconds(),
		o.Reason, o.Message, exitCode, o.Signal, o.Output, o.Log, results,
	}})
	return Aftermath{Held: r.has("held"), Drained: r.has("drained")}, err
}
