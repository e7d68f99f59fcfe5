package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// Refusals of a submission.
var (
	ErrQueueFull    = errors.New("the queue is full")
	ErrKeyQueueFull = errors.New("the queue of the job's key is full")
	ErrTooManyBytes = errors.New("the pool holds too many bytes")
	ErrTooManyPools = errors.New("the fleet has too many pools")
)

// unlessRefusal returns the error of a submission only if its job may exist all the same.
func unlessRefusal(err error) error {
	for _, refusal := range []error{ErrQueueFull, ErrKeyQueueFull, ErrTooManyBytes, ErrTooManyPools} {
		if errors.Is(err, refusal) {
			return nil
		}
	}
	return err
}

// Submission is a job to record.
type Submission struct {
	// ID comes from [NewJobID]. Submitting it again returns the job that exists.
	ID    string
	Pool  *pool.Pool
	Input []byte
	// InputBlob takes the place of a large Input.
	InputBlob *blob.Ref
	Streaming Streaming
	// Timeout bounds an attempt. Delay and Deadline count from now, and Delay is the shorter.
	Timeout, Delay, Deadline time.Duration
	// At is the time that Delay was worked out from, if there is one. Jobs that share it start in the order of their submission.
	At        time.Time
	MaxOutput int64
	// Retention becomes that of all the pool's jobs.
	Retention Retention
	// BoundFor is how long an idempotency key may name the job. Its record stays that long, so that it never runs again.
	BoundFor time.Duration
	// Binding is that key's. It is undone if the pool refuses the job.
	Binding Binding
	// Delivered says that only the waiting caller wants the result, so a success is kept for a minute at most.
	Delivered bool
	// Inbox marks the job as synchronous, and is where it is sent when it ends.
	Inbox string
	// Trace is handed to each attempt as it is.
	Trace string
	// WholeLog keeps a long log of a success uncut, for as long as the output.
	WholeLog bool
	// Key seals the job, unless it is nil.
	Key *seal.Key
	// Digest is set if the pool has a cache. Jobs that have the same one may be given each other's outcome.
	Digest string
	// Owner names the caller.
	Owner string
	// Priority, and FairKey or else Owner, choose the job's lane. No priority means normal.
	Priority fnfleetv1.Priority
	FairKey  string
	// Labels have no line break, and no "=" in a name.
	Labels map[string]string
	// FollowUp has the job entered in its pool's outbox when it ends.
	FollowUp bool
	// Listener is an inbox that the job is sent to when it ends, although no caller waits for it.
	Listener string
	// Parent is set for a pipeline's job, and Lineage for the job of a step.
	Parent  Parent
	Lineage Lineage
	// Retry says whether the job can be retried if it fails, and RetryOf names the one that it retries.
	Retry   Retry
	RetryOf string
	// Schedule names the schedule that submits the job, and ScheduledFor is the time that the job is for.
	Schedule     string
	ScheduledFor time.Time
	// Callback may be empty. Otherwise it implies FollowUp.
	Callback Target
}

// Accepted is a recorded job, or why it was refused.
type Accepted struct {
	// Job is nil for a synchronous job that was recorded just now, and comes to the inbox when it ends. One that
	// the cache answered is here, with its output.
	Job *Job
	// Repeat says that the job had been recorded before.
	Repeat bool
	Err    error
}

// Submit records jobs and enqueues their tasks, in one round trip if their pools are open. Each is
// accepted or refused by itself.
func (s *Store) Submit(ctx context.Context, submissions ...Submission) []Accepted {
	accepted := make([]Accepted, len(submissions))
	var (
		calls   = make([]call, 0, len(submissions))
		waiting = make([]int, 0, len(submissions)) // the submission of each call
		writes  []write
		refused []Binding
	)
	for i, sub := range submissions {
		if stepBlob := sub.Parent.resumes["stepBlob"]; sub.InputBlob != nil || stepBlob != "" {
			shared, err := s.share(ctx, sub.ID, idOf(sub.InputBlob), stepBlob)
			if accepted[i].Err = err; err != nil {
				continue
			}
			defer func() { shared(unlessRefusal(accepted[i].Err)) }()
		}
		waiting, calls = append(waiting, i), append(calls, call{script: "submit", pool: sub.Pool.ID, args: []any{
			taskOf(sub.ID), sub.Pool.Revision, sub.Retention.encode(), sub.Key.Seal(inlineOr(sub.InputBlob, sub.Input), place(sub.ID, "", "input")),
			sub.Timeout.Microseconds(), sub.Pool.Limits.MaxAttempts, sub.MaxOutput, sub.Key.ID(), string(sub.Retry),
			sub.Delay.Microseconds(), sub.Deadline.Microseconds(), sub.BoundFor.Microseconds(), sub.Inbox, sub.extras(),
		}})
	}

	for round := 1; len(calls) > 0; round++ {
		opened := map[string]error{}
		again := 0
		for n, r := range s.runEach(ctx, calls) {
			i := waiting[n]
			if accepted[i] = s.decodeAccepted(&submissions[i], r); accepted[i].Err == nil && s.cfg.Replicas > 0 {
				writes = append(writes, s.jobWrite(submissions[i].ID, r.record))
			}
			if r.record.has("unbind") && submissions[i].Binding.key != "" {
				refused = append(refused, submissions[i].Binding)
			}
			if !errors.Is(accepted[i].Err, errClosed) || round == openRounds {
				continue
			}
			p := submissions[i].Pool
			if _, tried := opened[p.ID]; !tried {
				opened[p.ID] = s.Open(ctx, p)
			}
			if accepted[i].Err = opened[p.ID]; accepted[i].Err == nil {
				calls[again], waiting[again] = calls[n], i
				again++
			}
		}
		calls = calls[:again]
	}
	if len(refused) > 0 {
		s.unbind(ctx, refused)
	}
	if err := s.confirm(ctx, writes...); err != nil {
		for i := range accepted {
			accepted[i] = Accepted{Err: cmp.Or(accepted[i].Err, err)}
		}
	}
	return accepted
}

// extras returns, as JSON, the fields of the record that most jobs lack, or "" if this one has none of them.
func (sub *Submission) extras() string {
	fields := record{}
	for name, value := range map[string]string{
		"owner": sub.Owner, "retryOf": sub.RetryOf, "trace": sub.Trace, "digest": sub.Digest, "fairKey": sub.FairKey, "labels": encodeLabels(sub.Labels),
	} {
		if value != "" {
			fields[name] = value
		}
	}
	if priority := sub.priority(); priority != fnfleetv1.Priority_PRIORITY_NORMAL {
		fields["priority"] = priority.Word()
	}
	if !sub.At.IsZero() {
		fields["notBefore"] = strconv.FormatInt(sub.At.UnixMicro(), 10)
	}
	if sub.Digest != "" {
		fields["cacheTTL"], fields["cacheSize"] = micros(sub.Pool.Limits.CacheTTL), strconv.FormatInt(sub.Pool.Limits.CacheSize, 10)
	}
	sub.addPipelineFields(fields)
	sub.addBlobFields(fields)
	if sub.Schedule != "" {
		fields["schedule"], fields["scheduledFor"] = sub.Schedule, strconv.FormatInt(sub.ScheduledFor.UnixMicro(), 10)
	}
	if sub.Callback.URL != "" {
		fields["callback"], fields["receiver"] = sub.sealedURL(), sub.Callback.Receiver
	}
	if sub.WholeLog {
		fields["wholeLog"] = "1"
	}
	if sub.FollowUp || sub.Callback.URL != "" {
		fields["followUp"] = "1"
	}
	if sub.Delivered {
		fields["delivered"] = "1"
	}
	if len(fields) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(fields) // strings always encode
	return string(encoded)
}

func (sub *Submission) priority() fnfleetv1.Priority {
	return cmp.Or(sub.Priority, fnfleetv1.Priority_PRIORITY_NORMAL)
}

func micros(d time.Duration) string { return strconv.FormatInt(d.Microseconds(), 10) }

func (s *Store) decodeAccepted(sub *Submission, r reply) Accepted {
	if r.err != nil {
		return Accepted{Err: r.err}
	}
	switch r.record["refused"] {
	case "closed":
		return Accepted{Err: errClosed}
	case "full":
		return Accepted{Err: fmt.Errorf("%w at %d jobs", ErrQueueFull, r.record.int("limit"))}
	case "keyFull":
		return Accepted{Err: fmt.Errorf("%w at %d jobs", ErrKeyQueueFull, r.record.int("limit"))}
	case "bytes":
		return Accepted{Err: ErrTooManyBytes}
	}
	switch {
	case r.record.has("id"):
		job, err := s.decodeJob(r.record)
		return Accepted{Job: job, Repeat: r.record.has("repeat"), Err: err}
	case sub.Inbox != "":
		return Accepted{}
	}
	// Of a new job, the script says only what the submission does not.
	created := r.record.time("created")
	job := &fnfleetv1.Job{
		Id: sub.ID, Function: sub.Pool.Spec.Function, Image: sub.Pool.Spec.Image(), Builtin: sub.Pool.Spec.StandIn(),
		State: fnfleetv1.JobState_JOB_STATE_QUEUED, Owner: sub.Owner, RetryOf: sub.RetryOf, TraceId: tracing.IDOf(sub.Trace), Error: r.record.cause(),
		CreatedAt: timestamppb.New(created), Deadline: timestamppb.New(created.Add(sub.Deadline.Truncate(time.Microsecond))),
		NotBefore: r.record.timestamp("notBefore"), Priority: sub.priority(), Key: cmp.Or(sub.FairKey, sub.Owner), Labels: sub.Labels,
	}
	if sub.Schedule != "" {
		job.Schedule, job.ScheduledFor = sub.Schedule, timestamppb.New(sub.ScheduledFor)
	}
	showCallback(job, sub.Callback.Receiver, "")
	return Accepted{Job: &Job{Job: job}}
}

// Recall returns the cached output for a submission, without recording a job. It only reads, and so takes a
// fraction of the time of a submission that the cache answers.
func (s *Store) Recall(ctx context.Context, sub Submission) (output []byte, found bool, err error) {
	values, err := s.rdb.HMGet(ctx, s.poolKey(sub.Pool.ID, "cache:"+sub.Digest), "size", "output").Result()
	if err != nil {
		return nil, false, fmt.Errorf("read the cache in Redis: %w", err)
	}
	sealed, _ := values[1].(string)
	if output, err = sub.Key.Open([]byte(sealed), place("", sub.Digest, "output")); err != nil {
		return nil, false, fmt.Errorf("the cached result %w", err)
	}
	return output, values[0] != nil, nil
}
