package worker

import (
	"log/slog"
	"slices"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

// take asks for as many jobs as it has reason to expect slots for.
func (r *runner) take(dequeue queue.Script, room int) ([]queue.Ticket, bool, error) {
	if !r.runsItself() {
		time.Sleep(r.rivalry.pause(time.Now()))
	}
	if r.next == nil {
		if room = min(room, r.roomForCalls()); room == 0 || r.timeAside() > 0 {
			r.wake.Reset(retryPause)
			return nil, false, nil
		}
		for range min(max(1, r.more+int(r.freed.Swap(0))), room, store.MaxTake) {
			r.next = append(r.next, r.leases.open(r.calls))
		}
	}
	attempts, advice, err := r.takeOrWait(dequeue)
	r.more, r.tookAll = advice.More, advice.Empty
	r.rivalry.record(advice.Late, time.Now())
	if err != nil {
		return nil, false, err
	}
	if advice.Grow {
		r.grow.Notify()
	}
	if advice.Wake > 0 {
		r.wake.Reset(advice.Wake)
	}

	var tickets []queue.Ticket
	for _, l := range r.next {
		i := slices.IndexFunc(attempts, func(a *store.Attempt) bool { return a.Token == l.token })
		if i < 0 {
			r.leases.close(l)
			continue
		}
		tickets = append(tickets, r.ticket(l, attempts[i], advice.Empty))
		if r.runsItself() {
			r.more = 0
		}
	}
	r.next = nil
	return tickets, advice.More > 0, nil
}

// runsItself reports whether the pool's jobs spend this worker's own processors. Such jobs are taken one at a time,
// and every worker hears of them and of their slots at once, so that they spread.
func (r *runner) runsItself() bool {
	return r.Launcher.Virtual(r.pool.Spec) && r.pool.Spec.Endpoint == nil
}

func (r *runner) ticket(l *lease, a *store.Attempt, last bool) queue.Ticket {
	l.attempt.Store(a)
	r.attempts.Add(1)
	r.allAttempts.Add(1)
	r.wanted.Store(true)
	r.lastTicket.Store(int64(time.Since(r.started)))
	return queue.Ticket{ID: a.TaskID, Message: a.Message, Run: func() bool {
		defer r.attempts.Add(-1)
		defer r.allAttempts.Add(-1)
		defer r.leases.close(l)
		r.Meter.AttemptBegan()
		defer r.Meter.AttemptEnded()
		if r.Log.Enabled(l.ctx, slog.LevelDebug) {
			r.logOf(a).Debug("attempt began")
		}
		ctx, account := membudget.Open(l.ctx)
		defer account.Close() // after the finish, which holds the output
		backlog := r.finish(a, r.evaluateInBudget(ctx, account, a))
		if backlog && !r.runsItself() {
			r.freed.Add(1)
		}
		// After the last job, the next take waits at the queue. Sent earlier, it would compete with the call.
		return backlog || last
	}}
}

// takeOrWait has the worker that took a pool's last job wait at the queue for the next, which is
// quicker than the doorbell. If none comes, or another worker gets it, the doorbell takes over.
func (r *runner) takeOrWait(dequeue queue.Script) ([]*store.Attempt, store.TakeResult, error) {
	if r.tookAll {
		select {
		case r.waiting <- struct{}{}:
			defer func() { <-r.waiting }()
			return r.Store.TakeNext(r.calls, r.Waiting, r.poolID, r.tokens(), dequeue)
		default:
		}
	}
	return r.Store.Take(r.calls, r.poolID, r.tokens(), dequeue)
}

func (r *runner) tokens() []string {
	tokens := make([]string, len(r.next))
	for i, l := range r.next {
		tokens[i] = l.token
	}
	return tokens
}

// revoke makes sure that a take which was cut short costs no job an attempt.
func (r *runner) revoke() {
	if r.Store.Revoke(r.writes, r.poolID, r.tokens()) == nil {
		r.recover(r.writes)
	}
	for _, l := range r.next {
		r.leases.close(l)
	}
}

// The doorbell wakes every worker, and one gets the job. A worker that keeps coming too late is not needed, so it
// answers less often. The one that wins never holds back, and any other stops once it finds a job waiting.
const (
	// lateLimit is how often in a row a worker comes too late before it holds back.
	lateLimit = 3
	// holdBack is then the least time between its takes, and so the most that this can delay a job.
	holdBack = 25 * time.Millisecond
	// lateMemory is how long a take that came too late counts.
	lateMemory = 4 * holdBack
)

// rivalry knows how a runner's last takes fared against those of other workers.
type rivalry struct {
	late int
	last time.Time
}

func (r *rivalry) record(late bool, now time.Time) {
	if !late || now.Sub(r.last) > lateMemory {
		r.late = 0
	}
	if late {
		r.late, r.last = r.late+1, now
	}
}

// pause is how long the next take should wait.
func (r *rivalry) pause(now time.Time) time.Duration {
	if r.late < lateLimit {
		return 0
	}
	return max(0, holdBack-now.Sub(r.last))
}

// A worker makes up to maxCalls calls at once, or as many as fullPools pools may have, if that is more.
const maxCalls, fullPools = 1024, 4

// roomForCalls returns how many more calls the worker's memory allows the pool. Even a call with a small input and
// output takes some, so all pools share a limit. A pool with no call always gets one, so that slow pools stop no other.
func (r *runner) roomForCalls() int {
	room := max(0, max(maxCalls, fullPools*r.Concurrency)-int(r.allAttempts.Load()))
	if r.attempts.Load() == 0 {
		return max(1, room)
	}
	return room
}
