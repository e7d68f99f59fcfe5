package jobs

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	// deadlineSlack puts a job's deadline just past its caller's, for the case that this dispatcher
	// dies and cannot cancel it.
	deadlineSlack = time.Second
	// cleanupTimeout bounds a write that no caller waits for.
	cleanupTimeout = 2 * time.Second
)

// Run implements [fnfleetv1.JobsServer].
func (s *Service) Run(ctx context.Context, req *fnfleetv1.RunRequest) (*fnfleetv1.RunResponse, error) {
	return s.RunWith(ctx, req.GetSpec(), Hints{})
}

// RunWith is [Service.Run] with hints.
func (s *Service) RunWith(ctx context.Context, spec *fnfleetv1.JobSpec, hints Hints) (*fnfleetv1.RunResponse, error) {
	result, err := s.run(ctx, spec, hints)
	if err != nil {
		return nil, err
	}
	output, err := s.inOnePiece(ctx, result)
	return &fnfleetv1.RunResponse{Job: result.Job, Output: output}, err
}

// RunFrom is [Service.Run] for a caller that streams. The output must be read before ctx ends.
func (s *Service) RunFrom(ctx context.Context, spec *fnfleetv1.JobSpec, body *Body) (*Payload, error) {
	return s.run(ctx, spec, Hints{Body: body})
}

// run submits a job like any other, and waits for its end.
func (s *Service) run(ctx context.Context, spec *fnfleetv1.JobSpec, hints Hints) (*Payload, error) {
	sub, err := s.admit(ctx, spec, hints, time.Now())
	if err != nil {
		s.countSubmission(err)
		return nil, err
	}
	if hints.OnlyOutput && sub.Digest != "" {
		// An error is ignored here: enqueue checks the cache again, and reports any failure of Redis.
		if output, found, _ := s.cfg.Store.Recall(ctx, sub); found && reserveForOutput(ctx, output) {
			s.countCache(sub, true)
			s.cfg.Meter.JobEnded(store.Completion{Function: sub.Pool.Spec.Function, State: fnfleetv1.JobState_JOB_STATE_SUCCEEDED, Cached: true})
			return &Payload{Job: &fnfleetv1.Job{State: fnfleetv1.JobState_JOB_STATE_SUCCEEDED, Cached: true}, inline: output}, nil
		}
	}
	// With a key, the caller may come back for the job, so the job does not depend on this call.
	owned := spec.GetIdempotencyKey() == ""
	sub.Inbox, sub.Priority = s.inbox.name, cmp.Or(sub.Priority, fnfleetv1.Priority_PRIORITY_HIGH)
	if owned {
		sub.Delivered, sub.Retry = true, ""
		if hints.Body == nil { // nobody could ever read a larger output
			sub.Streaming.Max = min(sub.Streaming.Max, s.cfg.MaxPayload)
		}
		if deadline, ok := ctx.Deadline(); ok {
			sub.Deadline = min(sub.Deadline, max(time.Until(deadline), sub.Delay)+deadlineSlack)
		}
	}

	waiter := s.inbox.expect(sub.ID)
	defer s.inbox.forget(waiter)
	defer func() {
		// The job may exist even if its submission was cut short.
		if owned && ctx.Err() != nil {
			s.abandon(ctx, sub.ID)
		}
	}()

	accepted := s.enqueue(ctx, sub)[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	sub.Input = nil // Redis has it, and no caller refers to it again
	inflight.Release(ctx)
	job, err := s.outcome(ctx, waiter, accepted.Job)
	if err == nil {
		err = checkOutputKept(job.Job)
	}
	if err != nil {
		return nil, err
	}
	// This comes first, as it keeps a blob until the caller has it.
	result, err := s.openOutput(ctx, job)
	if owned && sub.Callback.URL == "" { // a callback may yet need the output
		s.delivered.add(job.GetId())
	}
	return result, err
}

// outcome returns a synchronous job once it has ended, with its output. known is the job as its submission found it, or nil.
func (s *Service) outcome(ctx context.Context, w *waiter, known *store.Job) (*store.Job, error) {
	if known != nil {
		// A job that was deleted cannot be read again, so the submission's answer is the only one.
		if known.GetOutputExpired() || known.GetCached() && known.HasOutput && reserveForOutput(ctx, known.Output) {
			return known, nil
		}
		w.reread.Notify() // a job that existed before does not know this inbox
	}
	job, err := s.await(ctx, w, store.WithOutput, nil)
	if status.Code(err) == codes.NotFound {
		// To Porch and Crossplane, NotFound would mean that there is no such function.
		return nil, problem.Errorf(fnfleetv1.ReasonRedisUnavailable,
			"Redis has lost the job, as it does when it is emptied or fails over to a replica that lags, or the job was deleted as it ended").
			WithFix("call again")
	}
	return job, err
}

// reserveForOutput reserves memory for an output that came from the cache. If there is none, the output is dropped, and
// read again once there is.
func reserveForOutput(ctx context.Context, output []byte) bool {
	return inflight.Reserve(ctx, int64(len(output)), 0) == nil
}

// abandon cancels the job of a caller that has left.
func (s *Service) abandon(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := s.cfg.Store.Cancel(ctx, id, "its caller stopped waiting"); err != nil && !errors.Is(err, store.ErrNotFound) {
		s.cfg.Log.Warn("cannot cancel a job whose caller left", "job", id, "error", err)
	}
	s.delivered.add(id) // it may have ended first
}

// deliveries deletes the outputs that have gone to their callers. It does so in batches, a little
// later, to stay off the caller's path. An output that it misses expires with its job.
type deliveries struct {
	store *store.Store
	log   *slog.Logger

	mu       sync.Mutex
	ids      []string
	flushing sync.Mutex
}

const deliveryBatchDelay = 100 * time.Millisecond

func (d *deliveries) add(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ids = append(d.ids, id); len(d.ids) == 1 {
		time.AfterFunc(deliveryBatchDelay, d.flush)
	}
}

func (d *deliveries) flush() {
	d.flushing.Lock()
	defer d.flushing.Unlock()
	d.mu.Lock()
	ids := d.ids
	d.ids = nil
	d.mu.Unlock()
	if len(ids) == 0 {
		return
	}

	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if err := d.store.Discard(ctx, ids); err != nil {
		d.log.Debug("cannot delete delivered outputs", "error", err)
	}
}
