package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
)

const (
	// idleRunner is how long a pool's runner may go without work. Each costs a heartbeat.
	idleRunner = 30 * time.Second
	// retryPause is the time between tries while Redis does not answer.
	retryPause = 200 * time.Millisecond
)

// runner serves one pool for as long as it has work. It owns the pool's asynq server, starts pods when a take asks for
// one, and fires the pool's timers.
type runner struct {
	*worker
	poolID   string
	pool     *pool.Pool
	children *agent.Agent
	child    childServer
	started  time.Time

	consumer *queue.Consumer // guarded by worker.mu, and nil while the runner starts
	attempts atomic.Int32    // those in progress
	// used says that the runner was notified or took a job since the last check for idleness.
	used atomic.Bool
	// lastTake is when it last took a job, as the time since started.
	lastTake atomic.Int64
	// skipUntil, unless it is nil, is how long the pool's jobs are left to workers that can unseal them.
	skipUntil atomic.Pointer[time.Time]
	// freedSlots counts the slots that this runner has freed for waiting jobs since its last take.
	freedSlots atomic.Int32

	// Only take uses these, and takes never overlap.
	pending      []*lease // the leases for the next take; a failed take keeps them, as it may have succeeded in Redis
	knownSlots   int      // how many slots the last take left free
	emptiedQueue bool     // whether the last take emptied the queue
	pollBackoff  pollBackoff

	recoverTimer  *time.Timer // fires when the pool's first timer in Redis is due
	limitTimer    *time.Timer // fires when a limit lets the next job start, if this worker was told to wait for that
	timersChanged notify.Signal
	needsPod      notify.Signal
	evicted       notify.Signal // the worker has given this runner's place to another pool
	stale         notify.Signal // a rollback has given the pool another spec
	deleting      sync.WaitGroup
}

func (r *runner) run() {
	defer r.retire(true)
	defer r.children.Close()
	defer r.child.close()
	consumer, err := r.start()
	if err != nil {
		// A fleet of the same name in another database of this Redis notifies us of pools that are not ours.
		if !errors.Is(err, store.ErrNotFound) && r.stopping.Err() == nil {
			r.Log.Warn("cannot serve pool", "pool", r.poolID, "error", err)
		}
		return
	}
	defer func() {
		consumer.Stop()
		if r.pending != nil {
			r.revoke()
		}
		consumer.Close()
		r.deleting.Wait()
	}()

	for idle := time.Tick(idleRunner); ; {
		select {
		case <-r.needsPod:
			if err := r.Launcher.Grow(r.calls, r.pool, store.Demand); err != nil {
				r.Log.Warn("cannot start a pod", "error", err)
				r.recoverTimer.Reset(retryPause)
			}
		case <-r.timersChanged:
			r.recover(r.stopping)
		case <-r.recoverTimer.C:
			// While recovery fails its timer stays due, and a take would only report that again at once.
			if r.recover(r.stopping) {
				consumer.Notify()
			}
		case <-r.limitTimer.C:
			if int(r.attempts.Load()) >= r.Concurrency || r.callCapacity() == 0 || r.skipRemaining() > 0 {
				r.recover(r.stopping) // which notifies the other workers
			}
			consumer.Notify()
		case <-idle:
			if r.retire(false) {
				return
			}
		case <-r.stale:
			// Another runner reads the new spec. This one sees its calls to their end.
			r.retire(true)
			r.notify(r.poolID)
			return
		case <-r.evicted:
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

// skipRemaining is how much longer the runner takes no job.
func (r *runner) skipRemaining() time.Duration {
	if until := r.skipUntil.Load(); until != nil {
		return time.Until(*until)
	}
	return 0
}

// retire removes the runner from its worker if it is idle, or with force. A later notification starts another.
func (r *runner) retire(force bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !force && (r.used.Swap(false) || r.attempts.Load() > 0) {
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
		r.recoverTimer.Reset(wake)
	}
	return err == nil
}

func (r *runner) logOf(a *store.Attempt) *slog.Logger {
	return r.Log.With(append(tracing.LogJob(a.JobID, r.pool.Spec.Function, a.Trace), "pod", a.Pod.Name)...)
}
