package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
)

const (
	// idleRunner is how long a pool's runner may go without work. Each costs a heartbeat.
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

	consumer *queue.Consumer // guarded by worker.mu, and nil while the runner starts
	// wanted says that the runner was rung or took a job, since the last check for idleness.
	wanted atomic.Bool

	// asideUntil, unless it is nil, is how long the pool's jobs are left to workers that can unseal them.
	asideUntil atomic.Pointer[time.Time]

	// These belong to the takes.
	next    []*lease // the leases of the next take; they survive a failed one, which may have succeeded in Redis
	more    int      // what the last take left
	tookAll bool     // it emptied the queue
	rivalry rivalry
	// freed counts the slots that were freed for a backlog since the last take.
	freed atomic.Int32

	wake         *time.Timer
	grow, timers notify.Signal
	started      time.Time
	lastTicket   atomic.Int64  // when it last took a job, as the time since started
	leave        notify.Signal // rung once another pool has its place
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
			r.revoke()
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
				consumer.Notify()
			}
		case <-idle:
			if r.retire(false) {
				return
			}
		case <-r.leave:
			return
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
	consumer.Notify()
	return consumer, nil
}

// timeAside is how much longer the runner takes no job.
func (r *runner) timeAside() time.Duration {
	if until := r.asideUntil.Load(); until != nil {
		return time.Until(*until)
	}
	return 0
}

// retire removes the runner from its worker, if it is idle or must go. A later ring starts another.
func (r *runner) retire(force bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !force && (r.wanted.Swap(false) || r.attempts.Load() > 0) {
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

// finish stores an outcome, for as long as it takes Redis to answer. It says whether jobs wait for the slot.
func (r *runner) finish(a *store.Attempt, outcome store.Outcome) (backlog bool) {
	outcome.KeepsSlot = !r.runsItself() && r.timeAside() <= 0 && r.stopping.Err() == nil
	ctx := r.writes
	after, err := r.Store.Finish(ctx, a, outcome)
	if err != nil {
		r.logOf(a).Warn("cannot store an outcome yet", "error", err)
	}
	for err != nil {
		if !sleep.For(ctx, retryPause) {
			return false // the lease expires, and another worker takes the job
		}
		after, err = r.Store.Finish(ctx, a, outcome)
	}
	r.verdicts.WithLabelValues(string(outcome.Verdict)).Inc()

	// Recovery also rings for the slot that a worker kept just before it was told to stop.
	if after.Held || after.Backlog && outcome.KeepsSlot && r.stopping.Err() != nil {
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
	return after.Backlog
}
