package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

const (
	// MaxTakeWait is the longest that [Store.TakeNext] waits. Its worker adopts no orphan meanwhile, so it is short.
	// finish.lua has the same time.
	MaxTakeWait = 400 * time.Millisecond
	// MaxTake is the most tokens that a take may have.
	MaxTake = maxBatch
)

// Attempt is one run of a job, and its lease on a slot of a pod.
type Attempt struct {
	// Token names the lease, and CallID the call in the pod. They are the same unless the attempt is Adopted.
	Token, CallID string
	JobID         string
	// Adopted says that another worker began the call. This one must attach to it, and not make it again.
	Adopted bool
	// Ended says that the job has ended meanwhile, so that all that is left is to stop the call.
	Ended bool
	// Input is empty if it is over 64 KiB, until [Store.FetchInput]. InputSize is what it takes in Redis, and once it is
	// unsealed, its own size.
	Input     []byte
	InputSize int64
	// InputBlob takes the place of a large Input, once that is unsealed.
	InputBlob *blob.Ref
	Timeout   time.Duration
	MaxOutput int64
	Streaming Streaming
	// NeedsBlobs says that the output of an earlier attempt could not be stored.
	NeedsBlobs bool
	Pod        Endpoint
	// Slots and Burst are the pool's concurrency and burst.
	Slots, Burst int32
	// Trace and WholeLog are the submission's.
	Trace    string
	WholeLog bool
	// Alone says that no other job shares the pod with this attempt.
	Alone bool
	// Number counts the job's attempts from 1, this one included. MaxAttempts is the job's.
	Number, MaxAttempts int32
	// Waited is known only for a job with a trace.
	Waited WaitTimes
	// Progress is set by the worker once the call has ended: the last line that reported progress, if its agent said so.
	Progress string

	keyID   string
	key     *seal.Key // set by [Store.Unseal]
	digest  string
	hasBlob bool
}

// IsCacheable reports whether the attempt's outcome may be given to other jobs, unless it has a blob.
func (a *Attempt) IsCacheable() bool { return a.digest != "" }

// Endpoint is how to call a pod. A virtual pod has only a name.
type Endpoint struct {
	Name, Address, Secret string
	// Attachable says that the pod's agent keeps a call when its worker goes, so that another can attach to it.
	Attachable bool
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
	// TakeIn is the time until a limit lets the next job start. Only one worker is told, and it must take again then.
	TakeIn time.Duration
	// Stale means that the pool runs another spec now, which the worker must read before it takes again.
	Stale bool
}

// TaskID returns the id of the job's asynq task.
func (a *Attempt) TaskID() string { return taskOf(a.JobID) }

// Take begins an attempt for each token: first on calls that have lost their worker, and then on the pool's next jobs,
// each with a lease on the least loaded pod. It stops where there is no job or no free slot.
// After an error, a repeat with the same tokens returns the attempts that the
// first call may have begun, and that no other worker has adopted. ref is the [pool.Pool.Ref] of the worker's copy of the pool.
func (s *Store) Take(ctx context.Context, ref string, tokens []string) ([]*Attempt, TakeResult, error) {
	return decodeTake(poolOf(ref), s.send(ctx, s.takeCall(ref, tokens)))
}

// TakeNext is [Store.Take] as soon as the queue has a task, or after [MaxTakeWait]. The take waits
// inside Redis and runs right behind the submission, which spares the job the round trip of a notification.
// It holds one of the connections of waiting meanwhile, and closing that client interrupts it.
func (s *Store) TakeNext(ctx context.Context, waiting redis.UniversalClient, ref string, tokens []string) ([]*Attempt, TakeResult, error) {
	pipe := waiting.Pipeline()
	queue.AwaitTask(ctx, pipe, s.Queue(poolOf(ref)), MaxTakeWait)
	replies := s.sendIn(ctx, pipe, s.takeCall(ref, tokens))
	_, _ = pipe.Exec(ctx) // the take holds its own error, and the wait's does not matter
	return decodeTake(poolOf(ref), replies())
}

// FetchInput reads an input that was too large to come with its attempt. It gives [ErrNotFound] if the job has ended.
func (s *Store) FetchInput(ctx context.Context, a *Attempt) (err error) {
	if int64(len(a.Input)) == a.InputSize {
		return nil
	}
	a.Input, err = s.rdb.Get(ctx, s.inputKey(a.JobID)).Bytes()
	if errors.Is(err, redis.Nil) {
		return ErrNotFound
	}
	return err
}

// Revoke withdraws a take that failed and will not be repeated. If it began attempts, their jobs are
// handed back.
func (s *Store) Revoke(ctx context.Context, poolID string, tokens []string) error {
	_, err := s.run(ctx, call{script: "revoke", pool: poolID, args: tokensAnd(tokens)})
	return err
}

func (s *Store) takeCall(ref string, tokens []string) batch {
	poolID, runs, _ := strings.Cut(ref, "/")
	return batch{{script: "take", pool: poolID, args: tokensAnd(tokens, s.cfg.Member, s.leaseTTL(false), s.leaseTTL(true), runs)}}
}

func tokensAnd(tokens []string, last ...any) []any {
	args := make([]any, 0, len(tokens)+len(last))
	for _, token := range tokens {
		args = append(args, token)
	}
	return append(args, last...)
}

func decodeTake(poolID string, replies []reply) ([]*Attempt, TakeResult, error) {
	last := replies[len(replies)-1]
	attempts, pods := make([]*Attempt, len(replies)-1), map[string]Endpoint{}
	for i := range attempts {
		r := replies[i].record
		f := strings.Split(r["attempt"], " ")
		number := func(i int) int64 {
			n, _ := strconv.ParseInt(f[i], 10, 64) // the script wrote it
			return n
		}
		pod, known := pods[f[6]]
		if !known {
			pod = Endpoint{Name: f[6], Address: r["address"], Secret: r["secret"], Attachable: r.has("attachable")}
			pods[pod.Name] = pod
		}
		attempts[i] = &Attempt{
			Token: f[0], CallID: cmp.Or(r["call"], f[0]), JobID: poolID + "-" + f[1], Pod: pod, Adopted: r.has("call"), Ended: r.has("outcome"),
			Input: []byte(r["input"]), InputSize: number(2), Timeout: time.Duration(number(3)) * time.Microsecond, MaxOutput: number(4),
			MaxAttempts: int32(number(5)), //nolint:gosec // it was an int32
			Number:      int32(number(8)), //nolint:gosec // the deadline bounds it
			Slots:       last.record.int32("slots"), Burst: last.record.int32("burst"),
			Trace: r["trace"], WholeLog: r.has("wholeLog"), Alone: r.has("alone"), keyID: f[7], digest: r["digest"],
			Streaming: r.streaming(), NeedsBlobs: r.has("needsBlobs"), hasBlob: r.has("inBlob"),
		}
		if r.has("trace") {
			attempts[i].Waited = r.waitTimes()
		}
	}
	r := last.record
	return attempts, TakeResult{
		More: int(r.int("more")), Empty: r.has("empty"), Late: r.has("late"), Grow: r.has("grow"), Wake: r.duration("wake"), TakeIn: r.duration("takeIn"),
		Stale: r.has("stale"),
	}, last.err
}

// Renewal names, by their tokens, the attempts that should end.
type Renewal struct {
	// Stop holds those whose calls are no longer wanted, because their job has ended or passed to another attempt.
	Stop []string
	// Adopted holds those whose calls another worker has. They must be left to run.
	Adopted []string
}

// Renew extends the leases of attempts.
func (s *Store) Renew(ctx context.Context, attempts []*Attempt) (renewal Renewal, err error) {
	const argsEach = 4
	byPool := map[string][]any{}
	for _, a := range attempts {
		byPool[poolOf(a.JobID)] = append(byPool[poolOf(a.JobID)], a.Token, a.CallID, a.TaskID(), s.leaseTTL(a.Pod.Attachable))
	}
	var calls []call
	for poolID, all := range byPool {
		for args := range slices.Chunk(all, argsEach*stepSize) {
			calls = append(calls, call{script: "renew", pool: poolID, args: args})
		}
	}
	for _, r := range s.runEach(ctx, calls) {
		err = cmp.Or(err, r.err)
		for token, what := range r.record {
			if what == "adopted" {
				renewal.Adopted = append(renewal.Adopted, token)
			} else {
				renewal.Stop = append(renewal.Stop, token)
			}
		}
	}
	return renewal, err
}

// Verdict is how an attempt ended.
type Verdict string

const (
	// Succeeded is final.
	Succeeded Verdict = "succeeded"
	// Failed is the function's own failure. It is final, unless [Outcome.Alone] puts it in doubt or [Outcome.Retry] applies.
	Failed Verdict = "failed"
	// Lost spends the attempt. The job is retried if it has another.
	Lost Verdict = "lost"
	// Returned gives the job back without spending the attempt. With a reason, the job shows that while it
	// waits, and a synchronous one fails with it, unless [Outcome.WaitsForBlobs] is set.
	Returned Verdict = "returned"
	// Detached leaves an attachable call running, for another worker to adopt.
	Detached Verdict = "detached"
)

// Scope is where a job must be the only one to run.
type Scope string

const (
	// InPod gives a job a pod to itself.
	InPod Scope = "pod"
	// InPool is for virtual pods that all stand for one server.
	InPool Scope = "pool"
)

// Next is what a worker does after a finish. It tells the store which notifications nobody needs.
type Next string

const (
	// TakesIfBacklog means that it takes the pool's next job itself, if one waits.
	TakesIfBacklog Next = "take"
	// Blocks means that it takes in any case, and so waits at an empty queue.
	Blocks Next = "block"
)

// RetryAdvice is what a failure says of running its job again. It counts only for a function with spec.retry.
type RetryAdvice struct {
	// NotNow spends no retry. After, unless it is 0, then replaces the backoff.
	NotNow bool
	After  time.Duration
	// Summary is the failure for the job's history, which is not sealed. It must not quote the input.
	Summary string
}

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
	// Next is what the worker does after the finish.
	Next Next
	// Began says that the call of a returned job had begun, and so belongs in its history.
	Began bool
	// Pause holds a returned job back.
	Pause time.Duration
	// WaitsForBlobs says that a returned job waits until its blobs can be streamed.
	WaitsForBlobs bool
	// OutputBlob takes the place of a large Output.
	OutputBlob *blob.Ref
	// Retry is nil for a failure that no retry can mend.
	Retry *RetryAdvice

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

// options returns, as JSON, the fields that most outcomes lack, or "" if this one has none of them.
func (o *Outcome) options(a *Attempt) string {
	type retry struct {
		NotNow  bool    `json:"notNow,omitempty"`
		After   int64   `json:"after,omitempty"`
		Summary string  `json:"summary"`
		Draw    float64 `json:"draw"`
	}
	type options struct {
		Evict         bool     `json:"evict,omitempty"`
		PodFull       bool     `json:"podFull,omitempty"`
		Unanswered    bool     `json:"unanswered,omitempty"`
		Began         bool     `json:"began,omitempty"`
		Alone         Scope    `json:"alone,omitempty"`
		Reason        string   `json:"reason,omitempty"`
		Signal        string   `json:"signal,omitempty"`
		Pause         int64    `json:"pause,omitempty"`
		MaxAge        string   `json:"maxAge,omitempty"`
		Retry         retry    `json:"retry,omitzero"`
		Progress      string   `json:"progress,omitempty"`
		Log           endedLog `json:"log,omitzero"`
		Blob          string   `json:"blob,omitempty"`
		WaitsForBlobs bool     `json:"waitsForBlobs,omitempty"`
	}
	set := options{o.Evict, o.PodFull, o.Unanswered, o.Began, o.Alone, o.Reason, o.Signal, o.Pause.Microseconds(), "", retry{}, a.lastProgress(o), a.endedLog(o), idOf(o.OutputBlob), o.WaitsForBlobs}
	if r := o.Retry; r != nil {
		// Redis's Lua has no usable randomness. The draw is over 0, so that the field is never omitted.
		set.Retry = retry{r.NotNow, r.After.Microseconds(), r.Summary, 1 - rand.Float64()} //nolint:gosec // it only spreads retries out
	}
	if o.MaxAge != nil {
		set.MaxAge = micros(*o.MaxAge)
	}
	if set == (options{}) {
		return ""
	}
	encoded, _ := json.Marshal(set) // none of its types can fail to encode
	return string(encoded)
}

// FinishResult is what is left to do after an attempt.
type FinishResult struct {
	// Drained means that the pod has served its last call and should be deleted.
	Drained bool
	// Backlog means that jobs wait for a slot.
	Backlog bool
	// Adopted means that the call is, or will be, another worker's. Its agent must keep the outcome.
	Adopted bool
	// Wake is as in [TakeResult]. It is set for a job that waits again after a pause.
	Wake time.Duration
	// Retried means that the job will run again under spec.retry.
	Retried bool
}

// Finish ends an attempt and releases its lease. The outcome counts only if the attempt still holds the
// lease. A job that was cancelled during the attempt keeps the outcome's log.
func (s *Store) Finish(ctx context.Context, a *Attempt, o Outcome) (FinishResult, error) {
	results, err := proto.Marshal(&fnfleetv1.Job{Results: o.Results, Http: o.HTTP})
	if err != nil {
		return FinishResult{}, fmt.Errorf("encode results: %w", err)
	}
	shared, err := s.share(ctx, a.JobID, idOf(o.OutputBlob))
	if errors.Is(err, ErrBlobGone) {
		o = Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonWorkerLost, Message: "its output was collected before it could be recorded", Log: o.Log, Next: o.Next}
	} else if err != nil {
		return FinishResult{}, err
	}
	reply := s.runBatched(ctx, s.finishCall(a, &o, results))
	shared(reply.err)
	r := reply.record
	return FinishResult{
		Drained: r.has("drained"), Backlog: r.has("backlog"), Adopted: r.has("adopted"), Wake: r.duration("wake"), Retried: r.has("retried"),
	}, reply.err
}

func (s *Store) finishCall(a *Attempt, o *Outcome, results []byte) call {
	var exitCode string
	if o.ExitCode != nil {
		exitCode = strconv.Itoa(int(*o.ExitCode))
	}
	sealed := func(field string, plain []byte) []byte { return a.key.Seal(plain, place(a.JobID, a.digest, field)) }
	message, outputSize := []byte(o.Message), int64(len(o.Output))
	if o.OutputBlob != nil {
		outputSize = o.OutputBlob.Size
	}
	if o.Verdict == Failed {
		message = sealed("message", message)
	}
	return call{script: "finish", pool: poolOf(a.JobID), args: []any{
		a.Token, a.CallID, a.TaskID(), a.Pod.Name, string(o.Verdict), exitCode, sealed("output", inlineOr(o.OutputBlob, o.Output)), outputSize,
		sealed("log", o.Log), sealed("results", results), sealed("log", o.WholeLog), message, string(o.Next), o.options(a),
	}}
}

// Recover fires a pool's due timers: it fails jobs past their deadline, enqueues delayed ones that are due, and sees to
// the leases and reservations of workers that have gone silent. Anyone may call it at any time. It returns the time
// until the next timer, or 0 if there is none or the pool is inactive.
func (s *Store) Recover(ctx context.Context, poolID string) (time.Duration, error) {
	c := call{script: "recover", pool: poolID, args: []any{stepSize, s.outageGrace.Microseconds(), s.stallGrace.Microseconds(), lookahead.Microseconds()}}
	for {
		r, err := s.run(ctx, c)
		if r.has("reopen") {
			err = s.reopen(ctx, poolID)
		} else if !r.has("more") {
			return r.duration("wake"), err
		}
		if err != nil {
			return 0, err
		}
	}
}
