package worker

import (
	"log/slog"
	"slices"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

// take is the first step of a job on a worker. It asks Redis for as many jobs as it expects free slots for, each
// together with a lease on a slot, and returns a task for each. again says that another take may succeed at once.
func (r *runner) take(capacity int) (tasks []queue.Task, again bool, err error) {
	if !r.runsInWorker() {
		time.Sleep(r.pollBackoff.pause(time.Now()))
	}
	if r.pending == nil {
		if capacity = min(capacity, r.callCapacity()); capacity == 0 || r.skipRemaining() > 0 {
			r.recoverTimer.Reset(retryPause)
			return nil, false, nil
		}
		expected := max(1, r.knownSlots+int(r.freedSlots.Swap(0)))
		for range min(expected, capacity, store.MaxTake) {
			r.pending = append(r.pending, r.leases.open(r.calls))
		}
	}

	attempts, result, err := r.takeOrWait()
	r.knownSlots, r.emptiedQueue = result.More, result.Empty
	r.pollBackoff.record(result.Late, time.Now())
	if err != nil {
		return nil, false, err
	}
	if result.Stale {
		r.stale.Notify()
	}
	if result.Grow {
		r.needsPod.Notify()
	}
	if result.Wake > 0 {
		r.recoverTimer.Reset(result.Wake)
	}

	if result.TakeIn > 0 {
		r.limitTimer.Reset(result.TakeIn)
	}

	for _, l := range r.pending {
		if i := slices.IndexFunc(attempts, func(a *store.Attempt) bool { return a.Token == l.token }); i >= 0 {
			tasks = append(tasks, r.begin(l, attempts[i], result.Empty))
		} else {
			r.leases.close(l)
		}
	}
	if r.pending = nil; r.runsInWorker() && len(tasks) > 0 {
		r.knownSlots = 0
	}
	return tasks, result.More > 0, nil
}

// begin counts an attempt as in progress, and returns the task that runs the rest of it: the call, and then the finish.
func (r *runner) begin(l *lease, a *store.Attempt, wasLast bool) queue.Task {
	l.attempt.Store(a)
	if a.Ended {
		l.stop(errStopped)
	}
	r.attempts.Add(1)
	r.used.Store(true)
	r.lastTake.Store(int64(time.Since(r.started)))

	return queue.Task{ID: a.TaskID(), Run: func() (takeAgain bool) {
		defer r.attempts.Add(-1)
		defer r.leases.close(l)
		r.Meter.AttemptBegan()
		defer r.Meter.AttemptEnded()
		if r.Log.Enabled(l.ctx, slog.LevelDebug) {
			r.logOf(a).Debug("attempt began")
		}
		ctx, account := membudget.Open(l.ctx)
		defer account.Close() // after the finish, which holds the output

		outcome := r.callWithinBudget(ctx, account, a)
		backlog := r.finish(a, outcome, wasLast)

		if backlog && !r.runsInWorker() {
			r.freedSlots.Add(1)
		}
		// The blocking take for the next job is sent only now, as it would compete with the call for processor time.
		return backlog || wasLast
	}}
}

// runsInWorker reports whether the pool's jobs use this worker's own processors. Such jobs must spread over the workers,
// so a worker takes one at a time, notifies the others when a slot frees, and does not back off.
func (r *runner) runsInWorker() bool {
	return r.Launcher.Virtual(r.pool.Spec) && r.pool.Spec.Endpoint == nil
}

// takeOrWait sends the take. The worker that took a pool's last job blocks at the queue for the next one, which is
// quicker than a notification. If none comes, or another worker gets it, it goes back to notifications.
func (r *runner) takeOrWait() ([]*store.Attempt, store.TakeResult, error) {
	if r.emptiedQueue {
		select {
		case r.waiting <- struct{}{}:
			defer func() { <-r.waiting }()
			return r.Store.TakeNext(r.calls, r.Waiting, r.pool.Ref(), r.pendingTokens())
		default:
		}
	}
	return r.Store.Take(r.calls, r.pool.Ref(), r.pendingTokens())
}

func (r *runner) pendingTokens() []string {
	tokens := make([]string, len(r.pending))
	for i, l := range r.pending {
		tokens[i] = l.token
	}
	return tokens
}

// revoke withdraws a take that was cut short, so that it costs no job an attempt.
func (r *runner) revoke() {
	_ = r.Store.Revoke(r.writes, r.poolID, r.pendingTokens()) // or else its leases lapse
	for _, l := range r.pending {
		r.leases.close(l)
	}
}

// A worker makes up to maxCalls calls at once, or what poolsAtFullConcurrency pools may have, if that is more.
const maxCalls, poolsAtFullConcurrency = 1024, 4

// callCapacity returns how many more calls the worker's memory allows the pool. Even a call with a small input and
// output takes some, so all pools share a limit. A pool with no call always gets one, so that slow pools stop no other.
func (r *runner) callCapacity() int {
	capacity := max(0, max(maxCalls, poolsAtFullConcurrency*r.Concurrency)-int(r.leases.count.Load()))
	if r.attempts.Load() == 0 {
		return max(1, capacity)
	}
	return capacity
}

const (
	// lateLimit is how many takes in a row must find no job before a worker backs off.
	lateLimit = 3
	// backoffPause is then the least time between its takes, and so the most that backing off can delay a job.
	backoffPause = 25 * time.Millisecond
	// lateMemory is how long a take that found no job counts.
	lateMemory = 4 * backoffPause
)

// pollBackoff spares Redis the takes of workers that are not needed. A notification wakes every worker, and one gets
// the job. A worker whose takes keep finding nothing takes less often, until it finds a job again.
type pollBackoff struct {
	late int
	last time.Time
}

// record notes whether a take came too late to find a job.
func (b *pollBackoff) record(late bool, now time.Time) {
	if !late || now.Sub(b.last) > lateMemory {
		b.late = 0
	}
	if late {
		b.late, b.last = b.late+1, now
	}
}

// pause returns how long the next take should wait.
func (b *pollBackoff) pause(now time.Time) time.Duration {
	if b.late < lateLimit {
		return 0
	}
	return max(0, backoffPause-now.Sub(b.last))
}
