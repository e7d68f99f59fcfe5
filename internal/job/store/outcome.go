package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Verdict is how an attempt ended.
type Verdict string

const (
	// Succeeded is final.
	Succeeded Verdict = "succeeded"
	// Failed is the function's own failure, and is final unless [Outcome.Alone] puts that in doubt.
	Failed Verdict = "failed"
	// Lost spends the attempt. The job is retried if it has another.
	Lost Verdict = "lost"
	// Returned gives the job back without spending the attempt. With a reason, the job shows that while it
	// waits, and a synchronous one fails with it.
	Returned Verdict = "returned"
)

// Scope is where a job must be the only one to run.
type Scope string

const (
	// InPod gives a job a pod to itself.
	InPod Scope = "pod"
	// InPool is for virtual pods that all stand for one server.
	InPool Scope = "pool"
)

// Outcome is what came of an attempt.
type Outcome struct {
	Verdict Verdict
	// Evict takes the pod out of service in the same step, so that no retry can lease it.
	Evict bool
	// Alone says that another call may have caused this loss or failure. The job's further attempts run alone, and
	// a failure is final only if the job ran alone already, or has no attempt left.
	Alone Scope
	// PodFull says that the pod had no room for the call. It gets no more calls than it has now, until it is idle.
	PodFull bool
	// Unanswered says that a server let the call time out. See [Status.Unanswered].
	Unanswered bool
	// KeepsSlot says that the worker will take the pool's next job itself, so no other is woken for it.
	KeepsSlot bool
	// Pause holds a returned job back.
	Pause time.Duration

	Reason, Message string
	ExitCode        *int32
	Signal          string
	Output, Log     []byte
	Results         []*fnfleetv1.Result
	HTTP            *fnfleetv1.HTTPResponse
	// WholeLog is read in place of a Log that is cut, for as long as the output is kept.
	WholeLog []byte
	// MaxAge is the longest that a success may be cached, if the function says so itself.
	MaxAge *time.Duration
}

// FinishResult is what is left to do after an attempt.
type FinishResult struct {
	// Held means that the job needs [Store.Recover] to issue its next ticket.
	Held bool
	// Drained means that the pod has served its last call and should be deleted.
	Drained bool
	// Backlog means that jobs wait for a slot.
	Backlog bool
}

// Finish ends an attempt and releases its lease. The outcome counts only if the attempt is still the
// job's current one. A job that was cancelled during the attempt keeps the outcome's log.
func (s *Store) Finish(ctx context.Context, a *Attempt, o Outcome) (FinishResult, error) {
	var exitCode string
	if o.ExitCode != nil {
		exitCode = strconv.Itoa(int(*o.ExitCode))
	}
	results, err := proto.Marshal(&fnfleetv1.Job{Results: o.Results, Http: o.HTTP})
	if err != nil {
		return FinishResult{}, fmt.Errorf("encode results: %w", err)
	}
	sealed := func(field string, plain []byte) []byte { return a.key.Seal(plain, place(a.JobID, a.digest, field)) }
	message := []byte(o.Message)
	if o.Verdict == Failed {
		message = sealed("message", message)
	}
	ttl := a.cacheTTL
	if o.MaxAge != nil {
		ttl = min(ttl, *o.MaxAge)
	}
	r := s.runShared(ctx, call{script: "finish", pool: poolOf(a.JobID), args: []any{
		a.Token, a.JobID, a.Pod.Name, string(o.Verdict), o.Evict, o.Pause.Microseconds(), o.Reason, message, exitCode, o.Signal,
		sealed("output", o.Output), len(o.Output), sealed("log", o.Log), sealed("results", results), sealed("log", o.WholeLog),
		a.digest, ttl.Microseconds(), a.cacheSize, o.KeepsSlot, string(o.Alone), o.PodFull, o.Unanswered,
	}})
	return FinishResult{Held: r.record.has("held"), Drained: r.record.has("drained"), Backlog: r.record.has("backlog")}, r.err
}
