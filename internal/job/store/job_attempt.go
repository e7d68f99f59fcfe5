package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

const (
	// MaxTakeWait is the longest that [Store.TakeNext] waits.
	MaxTakeWait = 2 * time.Second
	// MaxTake is the most tokens that a take may have.
	MaxTake = maxBatch
)

// Attempt is one run of a job, and its lease on a slot of a pod.
type Attempt struct {
	Token string
	JobID string
	// TaskID and Message are the asynq task's id, and the dequeue's answer.
	TaskID, Message string
	// Input is empty if it is over 64 KiB, until [Store.FetchInput]. InputSize is what it takes in Redis, and once it is
	// unsealed, its own size.
	Input     []byte
	InputSize int64
	Timeout   time.Duration
	MaxOutput int64
	Pod       Endpoint
	// Slots and Burst are the pool's concurrency and burst.
	Slots, Burst int32
	// Trace and WholeLog are the submission's.
	Trace    string
	WholeLog bool
	// Alone says that no other job shares the pod with this attempt.
	Alone bool
	// MaxAttempts is the job's.
	MaxAttempts int32
	// Waited is known only for a job with a trace.
	Waited WaitTimes

	keyID string
	key   *seal.Key // set by [Store.Unseal]
	// These are the submission's digest, and its pool's limits then.
	digest    string
	cacheTTL  time.Duration
	cacheSize int64
}

// Endpoint is how to call a pod. A virtual pod has only a name.
type Endpoint struct {
	Name, Address, Secret string
}

// TakeResult is what a worker should do about a pool after a take.
type TakeResult struct {
	// More is how many attempts another take may begin. There may be slots for yet more.
	More int
	// Empty means that the take had the last job of the queue.
	Empty bool
	// Late means that the queue had no job.
	Late bool
	// Grow means that the pool needs a pod and is below its maximum.
	Grow bool
	// Wake is the time until [Store.Recover] has work or a start may be retried, or 0 for never.
	Wake time.Duration
}

// Take begins an attempt for each token, on the pool's next jobs, and leases the least loaded pod to each. It stops
// where there is no job or no free slot. After an error, a repeat with the same tokens returns the attempts that the
// first call may have begun.
func (s *Store) Take(ctx context.Context, poolID string, tokens []string, dequeue queue.Script) ([]*Attempt, TakeResult, error) {
	return decodeTake(s.send(ctx, s.takeCall(poolID, tokens, dequeue)))
}

// TakeNext is [Store.Take] as soon as the queue has a task, or after [MaxTakeWait]. The take waits
// inside Redis and runs right behind the submission, which spares the job the round trip of a notification.
// It holds one of the connections of waiting meanwhile, and closing that client interrupts it.
func (s *Store) TakeNext(ctx context.Context, waiting redis.UniversalClient, poolID string, tokens []string, dequeue queue.Script) ([]*Attempt, TakeResult, error) {
	pipe := waiting.Pipeline()
	pipe.Set(ctx, s.poolKey(poolID, "waiting"), "", MaxTakeWait)
	queue.AwaitTask(ctx, pipe, s.Queue(poolID), MaxTakeWait)
	pipe.Del(ctx, s.poolKey(poolID, "waiting"))
	replies := s.sendIn(ctx, pipe, s.takeCall(poolID, tokens, dequeue))
	_, _ = pipe.Exec(ctx) // the take holds its own error, and the wait's does not matter
	return decodeTake(replies())
}

// FetchInput reads an input that was too large to come with its attempt. It gives [ErrNotFound] if the job has ended.
func (s *Store) FetchInput(ctx context.Context, a *Attempt) (err error) {
	if int64(len(a.Input)) == a.InputSize {
		return nil
	}
	a.Input, err = s.rdb.Get(ctx, s.poolKey(poolOf(a.JobID), "in:"+a.JobID)).Bytes()
	if errors.Is(err, redis.Nil) {
		return ErrNotFound
	}
	return err
}

// Revoke withdraws a take that failed and will not be repeated. If it began attempts, their jobs are
// handed back, and need [Store.Recover] to issue their next tasks.
func (s *Store) Revoke(ctx context.Context, poolID string, tokens []string) error {
	_, err := s.run(ctx, call{script: "revoke", pool: poolID, args: tokensAnd(tokens, time.Minute.Milliseconds())})
	return err
}

func (s *Store) takeCall(poolID string, tokens []string, dequeue queue.Script) batch {
	return batch{{script: "take", pool: poolID, op: dequeue, args: tokensAnd(tokens, s.cfg.Member, s.cfg.LeaseTTL.Microseconds())}}
}

func tokensAnd(tokens []string, last ...any) []any {
	args := make([]any, 0, len(tokens)+len(last))
	for _, token := range tokens {
		args = append(args, token)
	}
	return append(args, last...)
}

func decodeTake(replies []reply) ([]*Attempt, TakeResult, error) {
	last := replies[len(replies)-1]
	attempts := make([]*Attempt, len(replies)-1)
	for i := range attempts {
		r := replies[i].record
		attempts[i] = &Attempt{
			Token:       r["token"],
			JobID:       r["id"],
			TaskID:      r["id"] + "." + r["generation"],
			Message:     r["message"],
			Input:       []byte(r["input"]),
			InputSize:   r.int("size"),
			Timeout:     r.duration("timeout"),
			MaxOutput:   r.int("maxOutput"),
			Pod:         Endpoint{Name: r["pod"], Address: r["address"], Secret: r["secret"]},
			Slots:       last.record.int32("slots"),
			Burst:       last.record.int32("burst"),
			Trace:       r["trace"],
			WholeLog:    r.has("wholeLog"),
			Alone:       r.has("alone"),
			MaxAttempts: r.int32("maxAttempts"),
			keyID:       r["key"],
			digest:      r["digest"],
			cacheTTL:    r.duration("cacheTTL"),
			cacheSize:   r.int("cacheSize"),
		}
		if r.has("trace") {
			attempts[i].Waited = r.waitTimes()
		}
	}
	r := last.record
	return attempts, TakeResult{More: int(r.int("more")), Empty: r.has("empty"), Late: r.has("late"), Grow: r.has("grow"), Wake: r.duration("wake")}, last.err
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
		for batch := range slices.Chunk(all, stepSize) {
			calls = append(calls, call{script: "renew", pool: poolID, args: append([]any{s.cfg.LeaseTTL.Microseconds()}, batch...)})
		}
	}
	for _, r := range s.runEach(ctx, calls) {
		stop, err = slices.AppendSeq(stop, maps.Keys(r.record)), cmp.Or(err, r.err)
	}
	return stop, err
}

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
	// PodFull says that the pod had no memory for the call. It gets no more calls than it has now, until it is idle.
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
	// Scheduled means that the job will run again, and needs [Store.Recover] to enqueue its next task.
	Scheduled bool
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
	r := s.runBatched(ctx, call{script: "finish", pool: poolOf(a.JobID), args: []any{
		a.Token, a.JobID, a.Pod.Name, string(o.Verdict), o.Evict, o.Pause.Microseconds(), o.Reason, message, exitCode, o.Signal,
		sealed("output", o.Output), len(o.Output), sealed("log", o.Log), sealed("results", results), sealed("log", o.WholeLog),
		a.digest, ttl.Microseconds(), a.cacheSize, o.KeepsSlot, string(o.Alone), o.PodFull, o.Unanswered,
	}})
	return FinishResult{Scheduled: r.record.has("scheduled"), Drained: r.record.has("drained"), Backlog: r.record.has("backlog")}, r.err
}

// Recover fires a pool's due timers: it fails jobs past their deadline, takes back what dead workers
// held, and issues tasks to jobs that are due and have none. Anyone may call it at any time. It
// returns the time until the next timer, or 0 if there is none.
func (s *Store) Recover(ctx context.Context, poolID string) (time.Duration, error) {
	for {
		r, err := s.run(ctx, call{script: "recover", pool: poolID, args: []any{stepSize, s.outageGrace.Microseconds()}})
		if err != nil {
			return 0, err
		}
		tasks := r.words("issue")
		if len(tasks) == 0 && !r.has("more") {
			return r.duration("wake"), nil
		}
		if err := s.issue(ctx, poolID, tasks); err != nil {
			return 0, err
		}
	}
}

func (s *Store) issue(ctx context.Context, poolID string, tasks []string) error {
	calls := make([]call, len(tasks))
	for i, task := range tasks {
		op, err := queue.EnqueueScript(ctx, s.Queue(poolID), task)
		if err != nil {
			return err
		}
		id, generation, _ := strings.Cut(task, ".")
		calls[i] = call{script: "issue", pool: poolID, op: op, args: []any{id, generation}}
	}
	_, err := s.runAll(ctx, calls)
	return err
}
