package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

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

// ownPods returns the pods that end with this process, each with the pool that the registry has it in: to its backend,
// one that was generic may still be so.
func (p *process) ownPods(ctx context.Context) []backend.Pod {
	own := p.tethered()
	if !slices.ContainsFunc(own, func(pod backend.Pod) bool { return pool.IsGeneric(pod.Function) }) {
		return own
	}
	known, _ := p.store.Pods(ctx, "") // without Redis there is no registry to keep
	for _, entry := range known {
		if i := slices.IndexFunc(own, func(pod backend.Pod) bool { return pod.Name == entry.GetName() }); i >= 0 {
			own[i].Pool = entry.GetPool()
		}
	}
	return own
}

// retirePods takes the pods that end with this process out of service, and reports whether all have
// drained. Other processes' workers may be using them too.
func (p *process) retirePods(ctx context.Context) bool {
	all := true
	for _, pod := range p.ownPods(ctx) {
		if drained, err := p.store.Evict(ctx, pod.Pool, pod.Name); err == nil && !drained {
			all = false
		}
	}
	return all
}

// deletePods deletes the pods that end with this process, once its roles have stopped.
func (p *process) deletePods() {
	ctx, cancel := context.WithTimeout(context.Background(), p.DrainTimeout+cleanupTimeout)
	defer cancel()
	// With no worker left, no call is in progress, whatever leases say. Without Redis no worker has work.
	last := false
	if p.TearDown {
		workers, _ := p.store.Workers(ctx)
		if last = workers == 0; last {
			p.tethered = p.allPods
		}
	}
	for began := time.Now(); !p.retirePods(ctx) && !last && time.Since(began) < p.DrainTimeout; {
		time.Sleep(drainPoll)
	}

	var deleting sync.WaitGroup
	for _, pod := range p.ownPods(ctx) {
		deleting.Go(func() {
			if err := errors.Join(p.backend.Delete(ctx, pod.Name), p.store.Remove(ctx, pod.Pool, pod.Name)); err != nil {
				p.Log.Warn("cannot delete a pod", "pod", pod.Name, "error", err)
			}
		})
	}
	if sparer, ok := p.backend.(backend.SpareKeeper); ok && (last || p.Redis == nil) {
		if err := sparer.KeepSpares(ctx, 0); err != nil {
			p.Log.Warn("cannot delete the spare pods", "error", err)
		}
	}
	deleting.Wait()
}
