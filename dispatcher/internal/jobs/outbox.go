package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// followUp does all that follows from entries of the outbox. It is given each job at least once, and again in some
// seconds if it fails. A job that has been deleted comes as its record alone.
func (s *Service) followUp(ctx context.Context, jobs []*store.Job) error {
	if err := s.cfg.Store.ConfirmOutcomes(ctx, jobs); err != nil {
		return err
	}
	if err := s.followPipelines(ctx, jobs); err != nil {
		return err
	}
	jobs = slices.DeleteFunc(jobs, func(job *store.Job) bool { return !job.GetState().Ended() })
	if err := s.noteScheduledEnds(ctx, jobs); err != nil {
		return err
	}
	if err := s.callbacks.Enqueue(ctx, jobs); err != nil {
		return err
	}
	return s.cfg.Store.Acknowledge(ctx, jobs)
}

// groupOf names the jobs that are followed up together and in turn.
func groupOf(job *store.Job) string {
	if !job.GetState().Ended() {
		return job.GetId() // a parent, which so shares a group with its children
	}
	return cmp.Or(job.GetParent(), job.GetFunction())
}

const (
	// maxFollowUps bounds the groups that are followed up at once, and followUpTimeout one batch of a group.
	maxFollowUps, followUpTimeout = 64, time.Minute
	// maxFollowUpBatch bounds the jobs of a batch.
	maxFollowUpBatch = 500
	// maxPendingBytes bounds the jobs that wait for their turn, each of which counts as pendingBytes more than its output
	// and log. Nothing is claimed beyond claimBelow, so that claims do not lapse in this queue.
	maxPendingBytes, claimBelow, pendingBytes = 64 << 20, 2 << 20, 2 << 10
)

// outbox is this dispatcher's side of the pools' outboxes. Whatever it drops or fails at is due again in Redis.
type outbox struct {
	service *Service
	ctx     context.Context
	slots   *semaphore.Weighted
	// memory bounds the bytes of the inputs and outputs that pipelines are moved on with.
	memory  *semaphore.Weighted
	running sync.WaitGroup
	wakeUp  notify.Signal

	mu sync.Mutex
	// due holds the pools to claim from. A group is in pending for as long as a goroutine works on it.
	due     map[string]bool
	pending map[string][]*store.Job
	bytes   int
}

func newOutbox(ctx context.Context, s *Service) *outbox {
	return &outbox{
		service: s, ctx: ctx, slots: semaphore.NewWeighted(maxFollowUps), memory: semaphore.NewWeighted(2 * s.cfg.MaxPayload), wakeUp: notify.NewSignal(),
		due: map[string]bool{}, pending: map[string][]*store.Job{},
	}
}

// followOutboxes works until stop is called. That outlasts the drain, as a synchronous call may need it to end.
func (s *Service) followOutboxes(ctx context.Context) (stop func(), err error) {
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.outbox = newOutbox(running, s)
	listener, err := s.cfg.Store.OnOutbox(ctx, s.outbox.markDue, s.callbacks.Notify)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("listen for ended jobs in Redis: %w", err)
	}
	s.inbox.onChild(s.outbox.offer)
	s.callbacks.Notify() // for those from before the subscription
	s.outbox.running.Go(s.outbox.claim)
	return func() {
		listener.Close()
		s.outbox.mu.Lock()
		cancel()
		s.outbox.mu.Unlock()
		s.outbox.running.Wait()
	}, nil
}

func (o *outbox) markDue(poolID string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.due[poolID] = true
	o.wakeUp.Notify()
}

func (o *outbox) claim() {
	for o.wakeUp.Wait(o.ctx, nil) {
		o.mu.Lock()
		pools := o.due
		o.due = map[string]bool{}
		o.mu.Unlock()
		for poolID := range pools {
			for o.isBusy() {
				if !sleep.For(o.ctx, 10*time.Millisecond) {
					return
				}
			}
			jobs, more, err := o.service.cfg.Store.ClaimOutbox(o.ctx, poolID)
			if err != nil {
				o.service.cfg.Log.Debug("cannot claim ended jobs", "pool", poolID, "error", err)
			}
			if o.offer(jobs...); more {
				o.markDue(poolID) // after the other pools have had their turn
			}
		}
	}
}

func (o *outbox) isBusy() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes > claimBelow
}

func sizeOf(job *store.Job) int { return len(job.Output) + len(job.GetLog()) + pendingBytes }

// offer has jobs followed up. It does not block.
func (o *outbox) offer(jobs ...*store.Job) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, job := range jobs {
		if o.bytes > maxPendingBytes || o.ctx.Err() != nil {
			return
		}
		group := groupOf(job)
		if _, isWorkedOn := o.pending[group]; !isWorkedOn {
			o.running.Go(func() { o.work(group) })
		}
		o.pending[group], o.bytes = append(o.pending[group], job), o.bytes+sizeOf(job)
	}
}

func (o *outbox) work(group string) {
	for o.slots.Acquire(o.ctx, 1) == nil {
		jobs := o.nextBatch(group)
		if len(jobs) > 0 {
			ctx, cancel := context.WithTimeout(o.ctx, followUpTimeout)
			if err := o.service.followUp(ctx, jobs); err != nil && o.ctx.Err() == nil {
				o.service.cfg.Log.Warn("cannot follow a job up yet", "job", jobs[0].GetId(), "error", err)
			}
			cancel()
		}
		if o.slots.Release(1); len(jobs) == 0 {
			return
		}
	}
}

// nextBatch takes a group's next jobs. With none left, the caller must stop working on the group.
func (o *outbox) nextBatch(group string) []*store.Job {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := o.pending[group]
	n := min(len(all), maxFollowUpBatch)
	if o.pending[group] = all[n:]; n == 0 {
		delete(o.pending, group)
	}
	for _, job := range all[:n] {
		o.bytes -= sizeOf(job)
	}
	return all[:n:n]
}
