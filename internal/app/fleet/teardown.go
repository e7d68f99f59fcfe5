package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// This file deletes the pods that end with a process: its own, or with --tear-down all of them.

const (
	cleanupTimeout = 10 * time.Second
	drainPoll      = 20 * time.Millisecond
)

func (p *process) allPods() []backend.Pod {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	pods, err := p.backend.List(ctx)
	if err != nil {
		p.Log.Warn("cannot list the pods to delete", "error", err)
	}
	return pods
}

// ownPods returns the pods that end with this process. The registry says which pool each is in, because a backend may still list a
// specialised pod under the generic pool in which it started.
func (p *process) ownPods(ctx context.Context) []backend.Pod {
	own := p.listOwnPods()
	if !slices.ContainsFunc(own, func(pod backend.Pod) bool { return pool.IsGeneric(pod.Function) }) {
		return own
	}
	known, _ := p.store.Pods(ctx, "") // if Redis is gone, there is no registry to update
	for _, entry := range known {
		if i := slices.IndexFunc(own, func(pod backend.Pod) bool { return pod.Name == entry.GetName() }); i >= 0 {
			own[i].Pool = entry.GetPool()
		}
	}
	return own
}

// evictOwnPods takes the pods that end with this process out of service, and reports whether all have drained. Workers of other
// processes may be using them too.
func (p *process) evictOwnPods(ctx context.Context) bool {
	all := true
	for _, pod := range p.ownPods(ctx) {
		if drained, err := p.store.Evict(ctx, pod.Pool, pod.Name); err == nil && !drained {
			all = false
		}
	}
	return all
}

// deleteOwnPods deletes the pods that end with this process, once its roles have stopped.
func (p *process) deleteOwnPods() {
	noWorker, patience := p.TearDown && p.hasNoWorker(), p.DrainTimeout
	if noWorker { // pods then drain only as their leases lapse
		p.listOwnPods, patience = p.allPods, store.DefaultLeaseTTL
	}
	ctx, cancel := context.WithTimeout(context.Background(), p.DrainTimeout+cleanupTimeout)
	defer cancel()
	for began := time.Now(); !p.evictOwnPods(ctx) && time.Since(began) < patience; time.Sleep(drainPoll) {
		if noWorker && p.handBackCalls(ctx) != nil {
			break
		}
	}

	var deleting sync.WaitGroup
	for _, pod := range p.ownPods(ctx) {
		deleting.Go(func() {
			if err := errors.Join(p.backend.Delete(ctx, pod.Name), p.store.Remove(ctx, pod.Pool, pod.Name)); err != nil {
				p.Log.Warn("cannot delete a pod", "pod", pod.Name, "error", err)
			}
		})
	}
	if spares, ok := p.backend.(backend.SpareKeeper); ok && (noWorker || p.Redis == nil) {
		if err := spares.KeepSpares(ctx, 0); err != nil {
			p.Log.Warn("cannot delete the spare pods", "error", err)
		}
	}
	deleting.Wait()
}

// hasNoWorker reports whether the fleet's last worker has gone. A worker that has stalled, or whose connection has broken, does
// not listen for work for a moment, but is still a member. If Redis stays away, no worker has work either.
func (p *process) hasNoWorker() bool {
	ctx, cancel := context.WithTimeout(context.Background(), member.Silence+time.Second)
	defer cancel()
	for isListed := false; ; {
		listening, uncounted := p.store.Workers(ctx)
		members, unlisted := p.members.List(ctx)
		switch {
		case listening > 0:
			return false
		case uncounted != nil || unlisted != nil:
		case !slices.ContainsFunc(members, func(m *fnfleetv1.Member) bool {
			return slices.Contains(m.GetRoles(), member.Worker) && !m.GetDraining()
		}):
			return true
		case !isListed:
			isListed = true
			p.Log.Info("a worker is silent; the pods stay if it comes back")
		}
		if !sleep.For(ctx, 5*drainPoll) {
			return !isListed
		}
	}
}

// handBackCalls requeues the jobs whose calls the last workers have left in pods that are about to be deleted. The next
// worker would otherwise find those pods lost, and spend an attempt. As the pods are evicted, a take begins no new job.
func (p *process) handBackCalls(ctx context.Context) error {
	pools := map[string]bool{}
	for _, pod := range p.ownPods(ctx) {
		pools[pod.Pool] = true
	}
	for poolID := range pools {
		current, err := p.store.Pool(ctx, poolID) // a take names the spec that the pool runs, which a rollback changes
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err == nil {
			_, err = p.store.Recover(ctx, poolID)
		}
		for more := true; more && err == nil; {
			var taken []*store.Attempt
			taken, _, err = p.store.Take(ctx, current.Ref(), []string{store.NewToken()})
			if more = len(taken) > 0 && taken[0].Adopted; len(taken) > 0 {
				_, err = p.store.Finish(ctx, taken[0], store.Outcome{Verdict: store.Returned, Began: taken[0].Adopted})
			}
		}
		if err != nil {
			p.Log.Warn("cannot hand back the jobs of the pods to delete", "pool", poolID, "error", err)
			return err
		}
	}
	return nil
}
