package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// ErrUnfinished means that a job has not ended.
var ErrUnfinished = errors.New("the job has not ended")

// Job is a job's record.
type Job struct {
	*fnfleetv1.Job
	// Output is valid if HasOutput is set: the job has ended, and the output was read with it.
	Output    []byte
	HasOutput bool
	// HasBlob says that the output is in the blob store. OutputBlob then takes the place of Output.
	HasBlob    bool
	OutputBlob *blob.Ref
	// Unconfirmed marks an outcome that a failover could still undo, or whose log is yet to come. [Store.Get] waits for both.
	Unconfirmed bool
	// InputSize is what the job's input takes, while that is kept.
	InputSize int64
	// KeyID names the key that the job is sealed with, and Correction is as in [Original].
	KeyID, Correction string
	// IsWhole says that the job came to an inbox with all its result, so that it need not be read again.
	IsWhole bool
	Lineage Lineage

	// stopping means that the job has ended while its call still runs, so its log is yet to come.
	stopping bool

	callbackURL sealedField
}

// Detail is how much of a job to read.
type Detail string

// Each detail includes those before it.
const (
	Summary    Detail = "summary"
	WithLog    Detail = "log"
	WithOutput Detail = "output"
)

var jobIDPattern = regexp.MustCompile(`^[0-9a-f]{` + strconv.Itoa(pool.IDLength) + `}-[0-9a-f]{20}$`)

// firstJobID sorts ahead of every other.
var firstJobID = fmt.Sprintf("%0*d-%020d", pool.IDLength, 0, 0)

// NewJobID returns an id that names its pool and cannot be guessed.
func NewJobID(poolID string) string { return poolID + "-" + NewToken() }

func poolOf(jobID string) string { return jobID[:pool.IDLength] }

// taskOf returns the id of a job's asynq task, by which scripts know the job.
func taskOf(jobID string) string { return jobID[pool.IDLength+1:] }

func (s *Store) recordKey(jobID string) string {
	return queue.TaskKey(s.Queue(poolOf(jobID)), taskOf(jobID))
}

func (s *Store) inputKey(jobID string) string { return s.poolKey(poolOf(jobID), "in:"+taskOf(jobID)) }

// Get returns a job, or [ErrNotFound]. With an inbox, a job that has not ended is sent there when it does.
//
// A cancelled job ends at once, and its log follows when its worker has stopped the call. Get waits a moment for that.
func (s *Store) Get(ctx context.Context, id string, detail Detail, inbox string) (*Job, error) {
	const pause = 10 * time.Millisecond
	for began := time.Now(); ; {
		job, err := s.runOnJob(ctx, "get", id, string(detail), inbox)
		if err != nil || !job.stopping || time.Since(began) >= s.logWait || !sleep.For(ctx, pause) {
			return job, err
		}
	}
}

// Cancel ends a job unless it has ended, and returns it.
func (s *Store) Cancel(ctx context.Context, id, message string) (*Job, error) {
	return s.runOnJob(ctx, "cancel", id, message)
}

// Delete removes a job that has ended, with all that it stored. It gives [ErrUnfinished] for any other. While an
// idempotency key is bound to the job, a repeat of its submission still finds its outcome.
func (s *Store) Delete(ctx context.Context, id string) error {
	r, err := s.runFor(ctx, "delete", id, NewToken())
	switch {
	case err != nil || r.has("deleted"):
		return err
	case r.has("id"):
		return ErrUnfinished
	}
	return ErrNotFound
}

func (s *Store) runFor(ctx context.Context, script, id string, args ...any) (record, error) {
	if !jobIDPattern.MatchString(id) {
		return nil, ErrNotFound
	}
	r, err := s.run(ctx, call{script: script, pool: poolOf(id), args: append([]any{taskOf(id)}, args...)})
	if r.has("reopen") {
		_ = s.reopen(ctx, poolOf(id)) // or else the pool is collected at the time that it had
	}
	return r, err
}

func (s *Store) runOnJob(ctx context.Context, script, id string, args ...any) (*Job, error) {
	r, err := s.runFor(ctx, script, id, args...)
	if err == nil && r.has("finished") {
		err = s.confirm(ctx, s.jobWrite(id, r))
	}
	switch {
	case err != nil:
		return nil, err
	case r["expired"] == "deleted":
		return nil, ErrNotFound
	}
	return s.decodeJob(r)
}

// Discard deletes the output of jobs that have ended.
func (s *Store) Discard(ctx context.Context, ids []string) error {
	var calls []call
	open := map[string]int{} // each pool's call that is not full
	for _, id := range ids {
		i, ok := open[poolOf(id)]
		if !ok || len(calls[i].args) == stepSize {
			i = len(calls)
			open[poolOf(id)] = i
			calls = append(calls, call{script: "discard", pool: poolOf(id)})
		}
		calls[i].args = append(calls[i].args, taskOf(id))
	}
	_, err := s.runAll(ctx, calls)
	return err
}

func (s *Store) decodeJob(r record) (*Job, error) {
	if len(r) == 0 {
		return nil, ErrNotFound
	}
	job := &fnfleetv1.Job{
		Id:            r["id"],
		Function:      r["function"],
		Image:         r["image"],
		Builtin:       r["builtin"],
		State:         r.state(),
		Attempts:      r.int32("attempts"),
		Pod:           r["pod"],
		Signal:        r["signal"],
		Cached:        r.has("cached"),
		Owner:         r["owner"],
		Retryable:     r.has("inputSize") && !r.has("parent"),
		RetryOf:       r["retryOf"],
		RetriedAs:     r["retriedAs"],
		Schedule:      r["schedule"],
		ScheduledFor:  r.timestamp("scheduledFor"),
		TraceId:       tracing.IDOf(r["trace"]),
		Error:         r.cause(),
		OutputExpired: r.has("expired"),
		OutputSize:    r.int("outputSize"),
		CreatedAt:     r.timestamp("created"),
		NotBefore:     r.timestamp("notBefore"),
		StartedAt:     r.timestamp("started"),
		FinishedAt:    r.timestamp("finished"),
		Deadline:      r.timestamp("deadline"),
		ExpiresAt:     r.timestamp("expires"),
		Priority:      r.priority(),
		Key:           cmp.Or(r["fairKey"], r["owner"]),
		Labels:        r.labels(),
		Retries:       r.int32("retries"),
		Revision:      r.int32("revision"),
	}
	job.Progress = s.progress(r)
	if r["state"] == "scheduled" && !r.has("outcome") {
		job.NextAttemptAt = r.timestamp("nextAttempt")
	}
	if r.has("exitCode") {
		job.ExitCode = new(r.int32("exitCode"))
	}
	// A function's failure may quote its input. A listing must not fail for want of a key.
	if job.Error != nil && r.has("ran") {
		message, err := s.unsealed(r, "message")
		if job.Error.Message = string(message); err != nil {
			job.Error.Message = err.Error()
		}
	}
	job.History = r.history(job)
	showCallback(job, r["receiver"], r["deliveries"])
	output, noOutput := s.unsealed(r, "output")
	results, noResults := s.unsealed(r, "results")
	log, noLog := s.unsealed(r, "log")
	output, outputBlob, noBlob := splitBlob(output, r.has("outBlob"))
	if err := cmp.Or(noOutput, noResults, noLog, noBlob); err != nil {
		return nil, err
	}
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(results, job); err != nil {
		return nil, fmt.Errorf("results of job %s: %w", job.GetId(), err)
	}
	job.Log = log
	hasOutput := job.GetState().Ended() && !job.GetOutputExpired() && (outputBlob != nil || int64(len(output)) == job.GetOutputSize())
	r.addSteps(job)
	return &Job{
		Job: job, Output: output, HasOutput: hasOutput, InputSize: r.inputSize(), KeyID: r["sealKey"], Correction: r["correction"],
		Lineage: Lineage{Parent: r["parent"], Token: r["parentToken"], Element: int(r.int("element"))}, stopping: r.has("stopping"),
		callbackURL: r.callbackURL(), HasBlob: r.has("outBlob"), OutputBlob: outputBlob,
	}, nil
}

func (r record) state() fnfleetv1.JobState {
	switch {
	case r.has("outcome"):
		return fnfleetv1.ParseJobState(r["outcome"])
	case r["state"] == "active":
		return fnfleetv1.JobState_JOB_STATE_RUNNING
	}
	return fnfleetv1.JobState_JOB_STATE_QUEUED
}

func (r record) inputSize() int64 {
	if r.has("outcome") {
		return r.int("inputSize")
	}
	return r.int("size")
}

func (r record) priority() fnfleetv1.Priority {
	return fnfleetv1.ParsePriority(cmp.Or(r["priority"], "normal"))
}

// encodeLabels gives a line of NAME=VALUE for each label. A line break also comes first, so that a script finds a label by plain search.
func encodeLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		lines.WriteString("\n" + name + "=" + labels[name])
	}
	return lines.String() + "\n"
}

func (r record) labels() map[string]string {
	if !r.has("labels") {
		return nil
	}
	labels := map[string]string{}
	for line := range strings.SplitSeq(strings.Trim(r["labels"], "\n"), "\n") {
		name, value, _ := strings.Cut(line, "=")
		labels[name] = value
	}
	return labels
}

func (r record) cause() *fnfleetv1.Error {
	if !r.has("reason") {
		return nil
	}
	return &fnfleetv1.Error{Reason: r["reason"], Message: r["message"], TimedOut: r["timedOut"] == "1"}
}

func (r record) timestamp(name string) *timestamppb.Timestamp {
	if !r.has(name) {
		return nil
	}
	return timestamppb.New(r.time(name))
}

// earlier returns the attempts that ended and left the job waiting. A job runs whether or not they can be read.
func (r record) earlier() (attempts []record) {
	if r.has("earlier") {
		_ = json.Unmarshal([]byte(r["earlier"]), &attempts)
	}
	return attempts
}

// history lists a job's attempts. The last one is in the record's own fields.
func (r record) history(job *fnfleetv1.Job) (history []*fnfleetv1.Attempt) {
	noted, due := "", r.due()
	add := func(a record, cause *fnfleetv1.Error) {
		attempt := &fnfleetv1.Attempt{
			Pod: a["pod"], Worker: a["worker"], StartedAt: a.timestamp("started"), FinishedAt: a.timestamp("finished"), Error: cause, NotNow: a.has("notNow"),
		}
		if a.int("podReady") > due {
			attempt.PodCreatedAt, attempt.PodReadyAt = a.timestamp("podCreated"), a.timestamp("podReady")
		}
		history, noted, due = append(history, attempt), a["started"], a.int("finished")
	}
	for _, a := range r.earlier() {
		add(a, a.cause())
	}
	if r.has("started") && r["started"] != noted && job.GetState() != fnfleetv1.JobState_JOB_STATE_QUEUED {
		add(r, job.GetError())
	}
	return history
}

func (r record) due() int64 { return max(r.int("created"), r.int("notBefore")) }

// WaitTimes says how long before an attempt's start each event was. They are durations, as a worker's clock need not
// agree with Redis's.
type WaitTimes struct {
	// Due is when the job was, or its previous attempt ended.
	Due time.Duration
	// PodCreated and PodReady bound the part of the pod's start that came after that. Both are 0 if none did.
	PodCreated, PodReady time.Duration
}

func (r record) waitTimes() WaitTimes {
	due := r.due()
	for _, a := range r.earlier() {
		due = max(due, a.int("finished"))
	}
	before := func(t int64) time.Duration { return time.Duration(max(0, r.int("started")-t)) * time.Microsecond }
	if r.int("podReady") <= due {
		return WaitTimes{Due: before(due)}
	}
	return WaitTimes{Due: before(due), PodCreated: before(max(due, r.int("podCreated"))), PodReady: before(r.int("podReady"))}
}

// Completion is the event that a job has ended. Any role's script can end one, as a deadline or a failed start does
// too. Only the process that ran the script gets the event, and not if the script's reply is lost.
type Completion struct {
	JobID, Function string
	State           fnfleetv1.JobState
	Reason          string
	Cached          bool
	// Wait is from when the job was due to its last attempt, or to its end if that came first. It is negative
	// for a job that ended before it was due.
	Wait time.Duration
	// Run is the length of the last attempt, if Ran says that the job ended in one.
	Run time.Duration
	Ran bool
	// Trace is the submission's.
	Trace string
}

// reportCompletions reads the lines that finalize writes, in jobs.lua.
func (s *Store) reportCompletions(poolID string, answer any) {
	lines, _ := answer.([]any)
	for i := range len(lines) - 1 {
		text, _ := lines[i].(string)
		function, _ := lines[len(lines)-1].(string)
		f := strings.SplitN(text, "\n", 8)
		micros := func(i int) time.Duration {
			n, _ := strconv.ParseInt(f[i], 10, 64) // the script wrote it
			return time.Duration(n) * time.Microsecond
		}
		e := Completion{
			JobID: poolID + "-" + f[0], Function: function, State: fnfleetv1.ParseJobState(f[1]), Reason: f[2], Cached: f[3] != "", Ran: f[5] != "", Trace: f[7],
		}
		if e.Wait = micros(6) - micros(4); e.Ran {
			e.Run = max(0, micros(6)-micros(5))
			e.Wait = max(0, e.Wait-e.Run)
		}
		s.cfg.OnCompletion(e)
	}
}
