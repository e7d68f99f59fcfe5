package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

const (
	maxWait = 5 * time.Minute
	// outputWait is how long a call that waits for its job also waits for memory for the output. It is within the minute that a synchronous result is kept.
	outputWait = 30 * time.Second
	// retryPause is the time between two reads of a job while Redis does not answer.
	retryPause = 200 * time.Millisecond
)

// Get implements [fnfleetv1.JobsServer].
func (s *Service) Get(ctx context.Context, req *fnfleetv1.GetRequest) (*fnfleetv1.GetResponse, error) {
	job, err := s.get(ctx, req)
	if err != nil {
		return nil, err
	}
	output, err := s.wholeOutput(ctx, job, req.GetIncludeOutput())
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.GetResponse{Job: shown(ctx, job.Job), Output: output}, nil
}

func (s *Service) get(ctx context.Context, req *fnfleetv1.GetRequest) (*store.Job, error) {
	if err := mayReadData(ctx); err != nil && req.GetIncludeOutput() {
		return nil, err
	}
	job, err := s.read(ctx, req.GetId(), store.WithLog, "")
	if err != nil {
		return nil, err
	}
	if job, err = s.withOutput(ctx, job, detail(req.GetIncludeOutput()), inflight.ShortWait); err != nil {
		return nil, s.jobError(ctx, req.GetId(), err)
	}
	return job, nil
}

// Wait implements [fnfleetv1.JobsServer].
func (s *Service) Wait(ctx context.Context, req *fnfleetv1.WaitRequest) (*fnfleetv1.WaitResponse, error) {
	job, err := s.wait(ctx, req)
	if err != nil {
		return nil, err
	}
	output, err := s.wholeOutput(ctx, job, req.GetIncludeOutput())
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.WaitResponse{Job: shown(ctx, job.Job), Output: output}, nil
}

func (s *Service) wait(ctx context.Context, req *fnfleetv1.WaitRequest) (*store.Job, error) {
	if err := mayReadData(ctx); err != nil && req.GetIncludeOutput() {
		return nil, err
	}
	if err := checkDuration("wait", req.GetTimeout()); err != nil {
		return nil, err
	}
	waiter := s.inbox.expect(req.GetId())
	defer s.inbox.forget(waiter)

	wanted := detail(req.GetIncludeOutput())
	job, err := s.read(ctx, req.GetId(), store.WithLog, s.inbox.name)
	if err != nil {
		return nil, err
	}
	if !job.GetState().Ended() {
		return s.await(ctx, waiter, wanted, time.After(min(cmp.Or(req.GetTimeout().AsDuration(), maxWait), maxWait)))
	}
	if job, err = s.withOutput(ctx, job, wanted, outputWait); err != nil {
		return nil, s.jobError(ctx, req.GetId(), err)
	}
	return job, nil
}

// Cancel implements [fnfleetv1.JobsServer].
func (s *Service) Cancel(ctx context.Context, req *fnfleetv1.CancelRequest) (*fnfleetv1.CancelResponse, error) {
	if err := mayChange(ctx); err != nil {
		return nil, err
	}
	if _, err := s.read(ctx, req.GetId(), store.Summary, ""); err != nil {
		return nil, err
	}
	job, err := s.cfg.Store.Cancel(ctx, req.GetId(), "the job was cancelled")
	if err != nil {
		return nil, s.jobError(ctx, req.GetId(), err)
	}
	return &fnfleetv1.CancelResponse{Job: job.Job}, nil
}

func detail(includeOutput bool) store.Detail {
	if includeOutput {
		return store.WithOutput
	}
	return store.WithLog
}

// withOutput reads a job again with its output, if that is wanted, once there is memory for it.
func (s *Service) withOutput(ctx context.Context, job *store.Job, wanted store.Detail, maxWait time.Duration) (*store.Job, error) {
	if wanted != store.WithOutput || !job.GetState().Ended() || job.GetOutputExpired() {
		return job, nil
	}
	size := job.GetOutputSize()
	if job.HasBlob || size > s.cfg.MaxPayload { // the second is a blob that went to its caller
		size = 0
	}
	if err := inflight.Reserve(ctx, size, maxWait); err != nil {
		return nil, fmt.Errorf("job %s has ended, but %w", job.GetId(), err)
	}
	return s.cfg.Store.Get(ctx, job.GetId(), store.WithOutput, "")
}

// await returns the job once it has ended. If timeout is not nil, it returns the job as it is when timeout
// fires or the dispatcher drains. It outlasts an outage of Redis: the job was accepted, and will end.
func (s *Service) await(ctx context.Context, w *waiter, wanted store.Detail, timeout <-chan time.Time) (*store.Job, error) {
	var stopping <-chan struct{}
	if timeout != nil {
		stopping = s.stopping
	}
	var retry <-chan time.Time
	for ticks := time.Tick(s.cfg.Poll); ; {
		last := false
		select {
		case job := <-w.ended:
			if !job.Unconfirmed && (job.HasOutput || wanted != store.WithOutput) {
				return job, nil
			}
		case <-w.reread:
		case <-ticks:
		case <-retry:
		case <-timeout:
			last = true
		case <-stopping:
			last = true
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}

		job, err := s.cfg.Store.Get(ctx, w.id, store.WithLog, s.inbox.name)
		if err == nil {
			job, err = s.withOutput(ctx, job, wanted, outputWait)
		}
		switch {
		case err == nil && (last || job.GetState().Ended()):
			return job, nil
		case err != nil && (last || errors.Is(err, store.ErrNotFound) || errors.Is(err, seal.ErrUnreadable) || status.Code(err) == codes.ResourceExhausted):
			return nil, s.jobError(ctx, w.id, err)
		case err != nil:
			retry = time.After(retryPause)
		}
	}
}

// inbox is this dispatcher's one subscription to the ends of jobs. A job's record names the inboxes
// that wait for it, so a dispatcher hears of no others.
type inbox struct {
	name     string
	listener *notify.Listener

	mu      sync.Mutex
	waiters map[string][]*waiter
	// children is given the jobs of pipelines' steps.
	children func(...*store.Job)
}

// waiter is one call that waits for one job.
type waiter struct {
	id    string
	ended chan *store.Job
	// reread asks the waiter to read the job's record.
	reread notify.Signal
}

func openInbox(ctx context.Context, s *store.Store) (*inbox, error) {
	in := &inbox{name: store.NewToken(), waiters: map[string][]*waiter{}}
	var err error
	in.listener, err = s.OnEnd(ctx, in.name, in.deliver, in.wakeAll)
	return in, err
}

// expect registers a waiter. It must be called before the job's record names this inbox, or the end could be missed.
func (in *inbox) expect(id string) *waiter {
	w := &waiter{id: id, ended: make(chan *store.Job, 1), reread: notify.NewSignal()}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters[id] = append(in.waiters[id], w)
	return w
}

func (in *inbox) forget(w *waiter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if others := slices.DeleteFunc(in.waiters[w.id], func(other *waiter) bool { return other == w }); len(others) > 0 {
		in.waiters[w.id] = others
	} else {
		delete(in.waiters, w.id)
	}
}

func (in *inbox) onChild(follow func(...*store.Job)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.children = follow
}

func (in *inbox) deliver(job *store.Job) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if job.GetParent() != "" {
		in.children(job)
	}
	for _, w := range in.waiters[job.GetId()] {
		select {
		case w.ended <- job:
		default:
		}
	}
}

func (in *inbox) wakeAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, waiters := range in.waiters {
		for _, w := range waiters {
			w.reread.Notify()
		}
	}
}
