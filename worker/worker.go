// Package worker runs jobs in three steps: it takes a job together with a slot of a pod (take.go), calls the function
// (call.go), and stores the outcome (finish.go). It does not decide which job or pod is next, or whether a job is
// retried: the store's scripts do. A worker holds no state that matters, so any number may run, and any may die.
package worker

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
)

// MaxWaiting bounds the pools at whose queues a worker blocks at once. The rest rely on notifications.
const MaxWaiting = 128

// finishGrace is how long a worker keeps trying to store outcomes after its drain.
const finishGrace = 5 * time.Second

// Config describes a worker.
type Config struct {
	Store    *store.Store
	Members  *member.Directory
	Launcher *launch.Launcher
	// Waiting is a client of the store's Redis with [MaxWaiting] connections. The worker closes it.
	Waiting redis.UniversalClient
	// The keys of the first of PackageSecrets that exists are files in each build's home folder.
	Secrets        secrets.Reader
	PackageSecrets []string
	// Concurrency bounds the calls that this worker makes at once for each pool. It is not shared
	// between pools, so a slow one cannot hold up another.
	Concurrency int
	// Poll is how often to look for work that no notification announced. With 0, the worker never polls.
	Poll time.Duration
	// DrainTimeout is how long running jobs have to end once the worker is told to stop.
	DrainTimeout time.Duration
	// PodsEndWithWorker says that this process deletes its pods as it exits, so that it can leave no call to another.
	PodsEndWithWorker bool
	Meter             *meter.Meter
	Tracer            trace.Tracer
	Log               *slog.Logger
}

type worker struct {
	Config
	// These end in this order: stopping when the worker is told to stop, calls when the drain is over, and writes
	// when it gives up on storing outcomes.
	stopping, calls, writes context.Context

	leases   leases
	conns    conns[*grpc.ClientConn] // to agents
	servers  conns[*remote.Conn]
	releaser releaser
	stalls   stallDetector
	waiting  chan struct{} // a semaphore
	uploads  chan struct{} // another, for outputs on their way to the blob store
	verdicts *prometheus.CounterVec
	// liveLogBytes counts what is copied of the logs of running calls.
	liveLogBytes prometheus.Counter

	mu      sync.Mutex
	runners map[string]*runner
	running sync.WaitGroup // the runners, and releases on their way
}

// Run works until ctx ends, and then drains: it takes no more jobs, and leaves those that have
// not ended in time to other workers. It calls ready once it listens for notifications.
func Run(ctx context.Context, cfg Config, ready func()) error {
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer endCalls()
	writes, endWrites := context.WithCancel(context.WithoutCancel(ctx))
	defer endWrites()
	w := &worker{
		Config:   cfg,
		stopping: ctx,
		calls:    calls,
		waiting:  make(chan struct{}, MaxWaiting),
		uploads:  make(chan struct{}, maxUploads),
		writes:   writes,
		runners:  map[string]*runner{},
		verdicts: promauto.With(cfg.Meter).NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_worker_attempts_total",
			Help: "Attempts that ended on this worker, by verdict: succeeded, failed, lost, returned or detached.",
		}, []string{"verdict"}),
		liveLogBytes: promauto.With(cfg.Meter).NewCounter(prometheus.CounterOpts{
			Name: "fnfleet_worker_live_log_bytes_total",
			Help: "Bytes of log that this worker has written to Redis while their jobs ran.",
		}),
	}
	defer w.conns.close()
	defer w.servers.close()
	defer cfg.Launcher.Endpoints.Close()
	stopWaiting := func() { _ = cfg.Waiting.Close() }
	defer stopWaiting()
	defer context.AfterFunc(ctx, stopWaiting)()

	pollNow := notify.NewSignal()
	listener, err := cfg.Store.OnWork(ctx, w.notify, w.resetTimer, func(token string) { w.leases.end(token, errStopped) }, pollNow.Notify)
	if err != nil {
		return fmt.Errorf("listen for work in Redis: %w", err)
	}
	defer listener.Close()

	var background sync.WaitGroup
	background.Go(func() { w.renew(writes) })
	background.Go(func() { w.stalls.run(writes) })
	background.Go(func() { w.closeIdleEndpoints(writes) })

	ready()
	pollNow.Notify()
	for ticks := time.Tick(cfg.Poll); pollNow.Wait(ctx, ticks); {
		w.poll(ctx)
	}

	// A notification that holds the lock may still add a runner; any later one sees that ctx has ended.
	w.mu.Lock()
	defer time.AfterFunc(cfg.DrainTimeout, endCalls).Stop()
	defer time.AfterFunc(cfg.DrainTimeout+finishGrace, endWrites).Stop()
	w.mu.Unlock()
	w.running.Wait()
	cfg.Launcher.Close(calls)
	endWrites()
	background.Wait()
	return nil
}

func (w *worker) poll(ctx context.Context) {
	ids, err := w.Store.Backlogged(ctx)
	if err != nil && ctx.Err() == nil {
		w.Log.Warn("cannot look for work", "error", err)
	}
	// With more pools than runners, shuffling gives every pool the same chance of a runner.
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for _, id := range ids {
		w.notify(id)
	}
}

// notify has a pool's runner look at its queue.
func (w *worker) notify(poolID string) {
	w.withRunner(poolID, func(r *runner) {
		if r.consumer != nil {
			r.consumer.Notify()
		}
	})
}

// resetTimer has a pool's runner find out when the first timer is due.
func (w *worker) resetTimer(poolID string) {
	w.withRunner(poolID, func(r *runner) { r.timersChanged.Notify() })
}

// withRunner starts a runner for a pool that has none, and keeps it from retiring.
func (w *worker) withRunner(poolID string, do func(*runner)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopping.Err() != nil {
		return
	}
	r := w.runners[poolID]
	if r == nil {
		if !w.freeRunnerSlot() {
			return // the next poll tries again
		}
		r = &runner{
			worker: w, poolID: poolID, children: newChildren(), started: time.Now(),
			needsPod: notify.NewSignal(), timersChanged: notify.NewSignal(), evicted: notify.NewSignal(), recoverTimer: time.NewTimer(idleRunner),
			limitTimer: time.NewTimer(math.MaxInt64), stale: notify.NewSignal(),
		}
		w.runners[poolID] = r
		w.running.Go(r.run)
	}
	r.used.Store(true)
	do(r)
}

// renew keeps the leases of this worker's attempts alive, and stops those that Redis no longer wants. It tries more
// often while Redis is away, as leases get only a short grace when it is back.
func (w *worker) renew(ctx context.Context) {
	for pause := w.Store.RenewInterval(); sleep.For(ctx, pause); {
		renewal, err := w.Store.Renew(ctx, w.leases.attempts())
		if err != nil && ctx.Err() == nil && pause == w.Store.RenewInterval() {
			w.Log.Warn("cannot renew leases", "error", err)
		}
		if pause = w.Store.RenewInterval(); err != nil {
			pause /= 3
		}
		for _, token := range renewal.Stop {
			w.leases.end(token, errStopped)
		}
		for _, token := range renewal.Adopted {
			w.leases.end(token, errAdopted)
		}
	}
}

// closeIdleEndpoints closes the connection to an endpoint once its pool has no pod: it has idled, or its function has changed or gone.
func (w *worker) closeIdleEndpoints(ctx context.Context) {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		w.Launcher.Endpoints.Sweep(func(poolIDs []string) []string {
			podless, _ := w.Store.PoolsWithoutPods(ctx, poolIDs) // while Redis is away, none is closed
			return podless
		})
	}
}

const (
	// A worker serves minRunners pools at once, or extraRunners more than the fleet may have pods. Each runner takes
	// over 100 KiB.
	minRunners, extraRunners = 600, 100
	// A runner is not evicted within runnerIdleGrace of its start or its last job, so that a busy pool keeps it between
	// two calls. After runnerTimeSlice it may be, so that busy pools do not keep the others out for ever.
	runnerIdleGrace, runnerTimeSlice = time.Second, 30 * time.Second
	// maxRunnersChecked bounds the search for an idle runner.
	maxRunnersChecked = 64
)

// freeRunnerSlot reports whether the worker may start another runner. At its limit, it retires one that has no call in
// progress. The caller holds w.mu.
func (w *worker) freeRunnerSlot() bool {
	if len(w.runners) < max(minRunners, w.Launcher.MaxPods+extraRunners) {
		return true
	}
	checked := 0
	for poolID, r := range w.runners { // from a random place
		protected := min(time.Duration(r.lastTake.Load())+runnerIdleGrace, runnerTimeSlice)
		if r.consumer != nil && r.attempts.Load() == 0 && time.Since(r.started) >= protected {
			delete(w.runners, poolID)
			r.evicted.Notify()
			return true
		}
		if checked++; checked == maxRunnersChecked {
			break
		}
	}
	return false
}

// lease is this worker's side of an attempt. It exists from before the take, so that a notification to
// stop cannot arrive ahead of it.
type lease struct {
	token   string
	ctx     context.Context
	stop    context.CancelCauseFunc
	attempt atomic.Pointer[store.Attempt] // nil until a take has succeeded
}

// leases finds leases by token.
type leases struct {
	byToken sync.Map
	// count includes those of takes that are on their way, so that the takes of many pools cannot each claim all the worker's capacity.
	count atomic.Int32
}

func (ls *leases) open(parent context.Context) *lease {
	l := &lease{token: store.NewToken()}
	l.ctx, l.stop = context.WithCancelCause(parent)
	ls.byToken.Store(l.token, l)
	ls.count.Add(1)
	return l
}

func (ls *leases) close(l *lease) {
	l.stop(nil)
	ls.byToken.Delete(l.token)
	ls.count.Add(-1)
}

// end ends an attempt, if it is this worker's.
func (ls *leases) end(token string, cause error) {
	if l, ok := ls.byToken.Load(token); ok {
		l.(*lease).stop(cause)
	}
}

func (ls *leases) attempts() []*store.Attempt {
	var attempts []*store.Attempt
	for _, l := range ls.byToken.Range {
		if a := l.(*lease).attempt.Load(); a != nil {
			attempts = append(attempts, a)
		}
	}
	return attempts
}
