package fleet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/server/httpserve"
	"github.com/fnfleet/fnfleet/scheduler"
	"github.com/fnfleet/fnfleet/scheduler/controller"
	"github.com/fnfleet/fnfleet/worker"
)

func (p *process) play(ctx context.Context, ready func()) error {
	group, ctx := errgroup.WithContext(ctx)
	var serving atomic.Bool
	p.mux = httpserve.NewMux(p.alive, func(probe context.Context) error {
		if !serving.Load() || ctx.Err() != nil {
			return errors.New("starting or draining")
		}
		if p.Roles.Dispatcher && p.Porch.InPlace {
			return controller.ConfigsLoaded(probe, p.catalog, p.namespace)
		}
		return p.rdb.Ping(probe).Err()
	}, p.metrics)

	var starting, working sync.WaitGroup
	start := func(run func(ready func()) error) {
		starting.Add(1)
		working.Add(1)
		started := sync.OnceFunc(starting.Done)
		group.Go(func() error {
			defer working.Done()
			return run(started)
		})
		context.AfterFunc(ctx, started) // a role that fails never says so itself
	}

	// A dispatcher's last callers need the workers of its process, so those stop after it.
	behind := ctx
	if p.Roles.Dispatcher {
		var stopBehind context.CancelFunc
		behind, stopBehind = context.WithCancel(context.WithoutCancel(ctx))
		start(func(ready func()) error {
			defer stopBehind()
			defer p.retirePods(behind) // no job that the worker hands back may land on them again
			return dispatcher.Run(ctx, p.dispatcherConfig(), ready)
		})
	}
	if p.Roles.Worker {
		start(func(ready func()) error { return worker.Run(behind, p.workerConfig(), ready) })
	}
	if p.Roles.Scheduler {
		start(func(ready func()) error { return scheduler.Run(behind, p.schedulerConfig(), ready) })
	}

	for _, chore := range p.chores {
		working.Go(func() { chore(ctx) })
	}

	// Probes are answered for as long as a role drains.
	probing, stopProbing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopProbing()
	if p.HTTP != nil && !p.Roles.Dispatcher {
		group.Go(func() error {
			return httpserve.Run(probing, p.HTTP, p.guards.monitor, httpserve.Brief(p.mux), time.Second)
		})
	}
	if p.Metrics != nil {
		group.Go(func() error {
			return httpserve.Run(probing, p.Metrics, p.guards.monitor, httpserve.Brief(httpserve.Metrics(p.metrics)), time.Second)
		})
	}

	if starting.Wait(); ctx.Err() == nil {
		serving.Store(true)
		ready()
	}
	working.Wait()
	stopProbing()
	return group.Wait()
}

func (p *process) alive() (err error) {
	for _, c := range p.controllers {
		err = errors.Join(err, c.Alive())
	}
	return err
}
