package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/notify"
	"github.com/fnfleet/fnfleet/internal/pool"
	"github.com/fnfleet/fnfleet/internal/queue"
	"github.com/fnfleet/fnfleet/internal/store"
)

const (
	// idleRunner is how long a pool's runner may go without work. Each costs a Redis connection and a heartbeat.
	idleRunner = 30 * time.Second
	// retryPause is the time between tries while Redis does not answer.
	retryPause = 200 * time.Millisecond
)

// runner serves one pool for as long as it has work.
type runner struct {
	*worker
	poolID   string
	pool     *pool.Pool
	children *agent.Agent
	child    childServer

	// These are guarded by worker.mu.
	consumer *queue.Consumer // nil while the runner starts
	rung     bool            // since the last check for idleness

	// These belong to the takes.
	next    *lease // the lease of the next take; it survives a failed one, which may have succeeded in Redis
	tookAll bool   // the last take emptied the queue

	wake         *time.Timer
	grow, timers notify.Bell
	attempts     atomic.Int32
	deleting     sync.WaitGroup
}

func (r *runner) run() {
	defer r.retire(true)
	defer r.children.Close()
	defer r.child.close()
	consumer, err := r.start()
	if err != nil {
		// A fleet of the same name in another database of this Redis rings for pools that are not ours.
		if !errors.Is(err, store.ErrNotFound) && r.stopping.Err() == nil {
			r.Log.Warn("cannot serve pool", "pool", r.poolID, "error", err)
		}
		return
	}
	defer func() {
		consumer.Stop()
		if r.next != nil {
			r.revoke(r.next)
		}
		consumer.Close()
		r.deleting.Wait()
	}()

	for idle := time.Tick(idleRunner); ; {
		select {
		case <-r.grow:
			if err := r.Launcher.Grow(r.calls, r.pool, store.Demand); err != nil {
				r.Log.Warn("cannot start a pod", "error", err)
				r.wake.Reset(retryPause)
			}
		case <-r.timers:
			r.recover(r.stopping)
		case <-r.wake.C:
			// While recovery fails its timer stays due, and a take would only report that again at once.
			if r.recover(r.stopping) {
				consumer.Ring()
			}
		case <-idle:
			if r.retire(false) {
				return
			}
		case <-r.stopping.Done():
			return
		}
	}
}

func (r *runner) start() (*queue.Consumer, error) {
	var err error
	if r.pool, err = r.Store.Pool(r.stopping, r.poolID); err != nil {
		return nil, err
	}
	if err := r.Store.Reindex(r.stopping, r.pool); err != nil {
		r.Log.Warn("cannot check that a pool is in the index", "pool", r.poolID, "error", err)
	}
	consumer, err := queue.Consume(r.Store.Redis(), r.Store.Queue(r.poolID), r.Concurrency, r.take, r.Log)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.consumer = consumer
	consumer.Ring()
	return consumer, nil
}

// retire removes the runner from its worker, if it is idle or must go. A later ring starts another.
func (r *runner) retire(force bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !force && (r.rung || r.attempts.Load() > 0) {
		r.rung = false
		return false
	}
	if r.runners[r.poolID] == r {
		delete(r.runners, r.poolID)
	}
	return true
}

// recover fires the pool's timers. The scheduler does too, but only at its next tick.
func (r *runner) recover(ctx context.Context) (ok bool) {
	wake, err := r.Store.Recover(ctx, r.poolID)
	if err != nil {
		r.Log.Debug("cannot recover", "pool", r.poolID, "error", err)
		wake = retryPause
	}
	if wake > 0 {
		r.wake.Reset(wake)
	}
	return err == nil
}

func (r *runner) take(dequeue queue.Op) (queue.Taken, error) {
	if r.next == nil {
		r.next = r.leases.open(r.calls)
	}
	attempt, advice, err := r.takeOrWait(dequeue)
	r.tookAll = advice.Empty
	if err != nil {
		return queue.Taken{}, err
	}
	if advice.Grow {
		r.grow.Ring()
	}
	if advice.Wake > 0 {
		r.wake.Reset(advice.Wake)
	}

	l := r.next
	r.next = nil
	if attempt == nil {
		r.leases.close(l)
		return queue.Taken{Again: advice.Again}, nil
	}
	l.attempt.Store(attempt)
	r.attempts.Add(1)
	return queue.Taken{Ticket: attempt.Ticket, Message: attempt.Message, Again: advice.Again, Run: func() {
		defer r.attempts.Add(-1)
		defer r.leases.close(l)
		r.finish(attempt, r.attempt(l.ctx, attempt))
		if advice.Empty {
			r.ring(r.poolID) // to wait at the queue; doing so earlier would compete with the call
		}
	}}, nil
}

// takeOrWait has the worker that took a pool's last job wait at the queue for the next, which is
// quicker than the doorbell. If none comes, or another worker gets it, the doorbell takes over.
func (r *runner) takeOrWait(dequeue queue.Op) (*store.Attempt, store.Advice, error) {
	if r.tookAll {
		select {
		case r.waiting <- struct{}{}:
			defer func() { <-r.waiting }()
			return r.Store.TakeNext(r.calls, r.Waiting, r.poolID, r.next.token, dequeue)
		default:
		}
	}
	return r.Store.Take(r.calls, r.poolID, r.next.token, dequeue)
}

// revoke makes sure that a take which was cut short costs no job an attempt.
func (r *runner) revoke(l *lease) {
	defer r.leases.close(l)
	if r.Store.Revoke(r.writes, r.poolID, l.token) == nil {
		r.recover(r.writes)
	}
}

// finish stores an outcome, for as long as it takes Redis to answer.
func (r *runner) finish(a *store.Attempt, outcome store.Outcome) {
	ctx := r.writes
	after, err := r.Store.Finish(ctx, a, outcome)
	if err != nil {
		r.Log.Warn("cannot store an outcome yet", "job", a.JobID, "error", err)
	}
	for err != nil {
		select {
		case <-time.After(retryPause):
			after, err = r.Store.Finish(ctx, a, outcome)
		case <-ctx.Done():
			return // the lease expires, and another worker takes the job
		}
	}
	r.verdicts.WithLabelValues(string(outcome.Verdict)).Inc()

	if after.Held {
		r.recover(ctx)
	}
	if after.Drained {
		// Until the pod is gone it takes the place of its successor, so this does not wait for the scheduler.
		r.deleting.Go(func() {
			if err := r.Launcher.Delete(r.calls, r.poolID, a.Pod.Name); err != nil && r.calls.Err() == nil {
				r.Log.Warn("cannot delete a pod; the scheduler will", "pod", a.Pod.Name, "error", err)
			}
		})
	}
}
