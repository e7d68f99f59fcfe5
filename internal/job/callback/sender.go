// Package callback tells receivers that jobs have ended, with a signed POST in the form of Standard Webhooks. It decides where a
// callback may go (allow.go), sends it (post.go), and says when it is tried again. Package store keeps the queue, which all
// dispatchers share.
package callback

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

const (
	defaultTimeout = 15 * time.Second
	// The pause after a failed delivery doubles from firstPause to maxPause, until the callback is tryFor old.
	firstPause, maxPause, tryFor = 2 * time.Second, time.Hour, 24 * time.Hour
	// maxDeliveries is how many tries a job shows, and maxError how many characters of the error of each.
	maxDeliveries, maxError = 10, 250
	// maxOutput is the largest output that comes with a callback.
	maxOutput = 16 << 10

	// concurrency bounds the POSTs that a dispatcher has on their way, and takeSize those that one script takes or adds.
	concurrency, takeSize = 1024, 64
	// lookEvery bounds the time between two takes, while there are callbacks. A notification may have been lost.
	lookEvery = 5 * time.Second
	// stopWait is how long POSTs may go on once the dispatcher stops, and how long Redis then has to hear of them.
	stopWait = 2 * time.Second
)

// Config describes a [Sender].
type Config struct {
	Store *store.Store
	Allow Allowlist
	// MaxBytes returns the space of all pending callbacks.
	MaxBytes func() int64
	// Timeout bounds a POST. It defaults to 15 seconds.
	Timeout time.Duration
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Sender is one dispatcher's share in sending a fleet's callbacks.
type Sender struct {
	cfg       Config
	transport *http.Transport
	due       notify.Signal
	// load is what the last take saw.
	load atomic.Pointer[store.CallbackLoad]

	deliveries *prometheus.CounterVec
	durations  prometheus.Histogram
}

// NewSender returns a sender, which sends nothing until it is started.
func NewSender(cfg Config) *Sender {
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	s := &Sender{cfg: cfg, transport: newTransport(cfg.Allow, net.DefaultResolver), due: notify.NewSignal()}
	s.load.Store(&store.CallbackLoad{})

	metrics := promauto.With(cfg.Metrics)
	s.deliveries = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "fnfleet_callback_deliveries_total",
		Help: "This dispatcher's tries to deliver a callback, by the state that each left it in: delivered, pending or abandoned.",
	}, []string{"state"})
	for _, state := range []fnfleetv1.CallbackState{pending, delivered, abandoned} {
		s.deliveries.WithLabelValues(state.Word())
	}
	s.durations = metrics.NewHistogram(prometheus.HistogramOpts{Name: "fnfleet_callback_delivery_seconds", Help: "How long those tries took."})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_callbacks_pending", Help: "Callbacks of ended jobs that await delivery, in the whole fleet."},
		func() float64 { return float64(s.load.Load().Count) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_callbacks_pending_bytes", Help: "What those callbacks take in Redis."},
		func() float64 { return float64(s.load.Load().Bytes) })
	return s
}

const (
	pending   = fnfleetv1.CallbackState_CALLBACK_STATE_PENDING
	delivered = fnfleetv1.CallbackState_CALLBACK_STATE_DELIVERED
	abandoned = fnfleetv1.CallbackState_CALLBACK_STATE_ABANDONED
)

// Admit checks the callback of a job that is being submitted. The queue is bounded here, as a callback is never dropped for
// want of space once its job is accepted.
func (s *Sender) Admit(url string) (store.Target, error) {
	if url == "" {
		return store.Target{}, nil
	}
	receiver, err := s.cfg.Allow.Check(url)
	if err == nil && s.load.Load().IsFull(receiver) {
		err = problem.Errorf(problem.ResourceExhausted, "the callbacks that wait for %s have filled their space", receiver).
			WithFix("try again when that receiver has accepted some, or raise --max-pool-bytes")
	}
	return store.Target{URL: url, Receiver: receiver}, err
}

// Enqueue queues the callbacks of those among some ended jobs that have one. It is safe to repeat.
func (s *Sender) Enqueue(ctx context.Context, jobs []*store.Job) error {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job *store.Job) bool { return job.GetCallback().GetState() != pending })
	for some := range slices.Chunk(jobs, takeSize) {
		var (
			callbacks = make([]store.NewCallback, len(some))
			reading   sync.WaitGroup
		)
		for i, job := range some {
			reading.Go(func() { callbacks[i] = store.NewCallback{Job: job, Body: s.bodyOf(ctx, job)} })
		}
		reading.Wait()
		if err := s.cfg.Store.AddCallbacks(ctx, callbacks...); err != nil {
			return err
		}
		s.Notify()
	}
	return nil
}

// bodyOf returns what a job's receiver gets. The outbox has only a summary, which lacks the output and an HTTP function's status.
// A callback goes out even if those cannot be read.
func (s *Sender) bodyOf(ctx context.Context, job *store.Job) []byte {
	detail := store.WithOutput
	if job.GetOutputSize() > maxOutput || s.load.Load().IsFull(job.GetCallback().GetReceiver()) {
		detail = store.WithLog
	}
	// A job that was cut short has neither, and reading it would wait for its log.
	if reason := job.GetError().GetReason(); !job.GetOutputExpired() && reason != fnfleetv1.ReasonCancelled && reason != fnfleetv1.ReasonDeadlineExceeded {
		if whole, err := s.cfg.Store.Get(ctx, job.GetId(), detail, ""); err == nil {
			job = whole
		}
	}
	var output []byte
	if detail == store.WithOutput {
		output = job.Output
	}
	body, _ := json.Marshal(view.EventOf(job.Job, output)) // a view always encodes
	return body
}

// Notify says that a callback may be due. It is for [store.Store.OnOutbox], and does not block.
func (s *Sender) Notify() { s.due.Notify() }

// Start sends callbacks, from the first [Sender.Notify] until ctx ends or stop is called. stop waits for the POSTs on their
// way, or hands them back.
//
// asynq's server sends a heartbeat, so it runs only while there are callbacks. Otherwise Redis gets no command.
func (s *Sender) Start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		defer s.transport.CloseIdleConnections()
		for s.due.Wait(ctx, nil) {
			some, err := s.cfg.Store.HasCallbacks(ctx)
			if some {
				err = s.serve(ctx)
			}
			if err != nil && sleep.For(ctx, time.Second) {
				s.cfg.Log.Debug("cannot send callbacks yet", "error", err)
				s.Notify()
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// serve runs an asynq server until the queue has been empty for a while.
func (s *Sender) serve(ctx context.Context) error {
	name, rdb := s.cfg.Store.CallbackQueue(), s.cfg.Store.Redis()
	if err := queue.Register(ctx, rdb, name); err != nil {
		return err
	}
	sending, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	took := notify.NewSignal()
	consumer, err := queue.Consume(rdb, name, concurrency, func(capacity int) ([]queue.Task, bool, error) {
		tasks, again, err := s.take(sending, min(capacity, takeSize))
		if err == nil {
			took.Notify()
		}
		return tasks, again, err
	}, s.cfg.Log)
	if err != nil {
		return err
	}
	defer func() {
		defer time.AfterFunc(stopWait, abort).Stop()
		consumer.Close()
	}()

	consumer.Notify()
	timer := time.NewTimer(lookEvery)
	defer timer.Stop()
	for wasEmpty := false; ; {
		select {
		case <-s.due:
			wasEmpty = false
			consumer.Notify()
		case <-took:
			if load := s.load.Load(); load.Count == 0 && wasEmpty {
				s.Notify() // for what a take on its way may yet find
				return nil
			} else if load.Wait > 0 {
				timer.Reset(min(load.Wait, lookEvery))
			}
		case <-timer.C:
			wasEmpty = s.load.Load().Count == 0
			timer.Reset(lookEvery)
			consumer.Notify()
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Sender) take(ctx context.Context, limit int) (tasks []queue.Task, again bool, err error) {
	// A POST ends by its timeout, so a lease needs no renewal.
	callbacks, load, err := s.cfg.Store.TakeCallbacks(ctx, limit, s.cfg.Timeout*4/3, s.cfg.MaxBytes())
	if err != nil {
		return nil, false, err
	}
	s.load.Store(load)
	for _, c := range callbacks {
		tasks = append(tasks, queue.Task{ID: c.JobID, Run: func() bool {
			if err := s.deliver(ctx, c); err != nil {
				s.cfg.Log.Warn("cannot record a delivery, so the callback will be sent again", "job", c.JobID, "error", err)
			}
			return true // its receiver has room for another
		}})
	}
	return tasks, load.Wait == 0, nil
}

// deliver makes one try, and records it.
func (s *Sender) deliver(ctx context.Context, c *store.Callback) error {
	began := time.Now()
	a := s.post(ctx, c)
	aborted := ctx.Err() != nil && a.status == 0
	// A try that is not recorded is repeated, so a slow Redis is waited for, unless the dispatcher is stopping.
	recording, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.cfg.Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopWait, cancel) })()
	if aborted {
		return s.cfg.Store.ReturnCallback(recording, c)
	}

	try := &fnfleetv1.Delivery{Number: 1, StartedAt: timestamppb.New(began), FinishedAt: timestamppb.Now(), Status: int32(a.status)} //nolint:gosec // three digits
	if n := len(c.Deliveries); n > 0 {
		try.Number += c.Deliveries[n-1].GetNumber()
	}
	c.Deliveries = append(c.Deliveries[max(0, len(c.Deliveries)+1-maxDeliveries):], try)
	state, pause := nextStep(a, try.GetNumber(), c.Age)
	shown := &fnfleetv1.Callback{State: state}
	if state == pending {
		shown.NextDeliveryAt = timestamppb.New(time.Now().Add(pause))
	}
	if a.err != nil {
		try.Error = string([]rune(fmt.Sprintf("%.*s", maxError, a.err))) // as valid UTF-8
	}

	s.deliveries.WithLabelValues(state.Word()).Inc()
	s.durations.Observe(time.Since(began).Seconds())
	level := slog.LevelDebug
	if state == abandoned {
		level = slog.LevelWarn
	}
	s.cfg.Log.Log(ctx, level, "callback "+state.Word(), "job", c.JobID, "receiver", a.receiver, "tries", try.GetNumber(), "error", try.GetError())
	return s.cfg.Store.SettleCallback(recording, c, shown, pause)
}

// nextStep says what a callback of some age is after a number of tries, and how long it waits if it is still pending.
func nextStep(a answer, tries int32, age time.Duration) (state fnfleetv1.CallbackState, pause time.Duration) {
	switch {
	case a.err == nil:
		return delivered, 0
	case a.status == http.StatusGone, age >= tryFor:
		return abandoned, 0
	}
	pause = min(firstPause<<min(tries-1, 20), maxPause)
	pause -= rand.N(pause / 4) //nolint:gosec // it only spreads the callbacks that failed together
	return pending, min(max(pause, min(a.retryAfter, maxPause)), tryFor-age)
}
