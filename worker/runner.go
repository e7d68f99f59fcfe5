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

const (
	// A worker serves leastRunners pools at once, or spareRunners more than the fleet may have pods. Each runner takes
	// over 100 KiB.
	leastRunners, spareRunners = 600, 100
	// A runner keeps its place for shortTurn after its start or its last job, so that a busy pool does not lose it between
	// two calls. After longTurn it may, so that busy pools do not keep the others out for ever.
	shortTurn, longTurn = time.Second, 30 * time.Second
	// maxLooks bounds the search for an idle runner.
	maxLooks = 64
)

// makeRoomForRunner reports whether the worker may start another runner. At its limit, it retires one that has no call in
// progress. The caller holds w.mu.
func (w *worker) makeRoomForRunner() bool {
	if len(w.runners) < max(leastRunners, w.Launcher.MaxPods+spareRunners) {
		return true
	}
	looks := 0
	for poolID, r := range w.runners { // from a random place
		turn := min(time.Duration(r.lastTicket.Load())+shortTurn, longTurn)
		if r.consumer != nil && r.attempts.Load() == 0 && time.Since(r.started) >= turn {
			delete(w.runners, poolID)
			r.leave.Notify()
			return true
		}
		if looks++; looks == maxLooks {
			break
		}
	}
	return false
}
