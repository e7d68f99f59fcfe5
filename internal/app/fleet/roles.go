package fleet

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/server/httpserve"
	"github.com/fnfleet/fnfleet/scheduler"
	"github.com/fnfleet/fnfleet/scheduler/controller"
	"github.com/fnfleet/fnfleet/worker"
)

// runRoles starts the roles, the background tasks and the probes, and returns when all have stopped.
func (p *process) runRoles(ctx context.Context, ready func()) error {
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
		context.AfterFunc(ctx, started) // a role that fails never reports that it has started
	}

	// A dispatcher's last callers need the workers of its process, so those stop after it.
	afterDispatcher := ctx
	if p.Roles.Dispatcher {
		var dispatcherStopped context.CancelFunc
		afterDispatcher, dispatcherStopped = context.WithCancel(context.WithoutCancel(ctx))
		start(func(ready func()) error {
			defer dispatcherStopped()
			defer p.evictOwnPods(afterDispatcher) // so that no job which the worker hands back lands on them again
			return dispatcher.Run(ctx, p.dispatcherConfig(), ready)
		})
	}
	if p.Roles.Worker {
		start(func(ready func()) error { return worker.Run(afterDispatcher, p.workerConfig(), ready) })
	}
	if p.Roles.Scheduler {
		start(func(ready func()) error { return scheduler.Run(afterDispatcher, p.schedulerConfig(), ready) })
	}

	for _, task := range p.background {
		working.Go(func() { task(ctx) })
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

	starting.Wait()
	if ctx.Err() == nil {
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

func (p *process) launcher(endpoints *remote.Endpoints) *launch.Launcher {
	return launch.NewLauncher(launch.Config{
		Store: p.store, Backend: p.backend, Endpoints: endpoints, Containers: p.resolver.Containers,
		Artifacts: p.artifacts, Namespace: cmp.Or(p.namespace, "default"),
		StartTimeout: p.StartTimeout, MaxPods: p.MaxPods, Meter: p.meter, Log: p.Log,
	})
}

func (p *process) dispatcherConfig() dispatcher.Config {
	return dispatcher.Config{
		Jobs: dispatcher.JobsConfig{
			Fleet:           p.Name,
			Store:           p.store,
			Members:         p.members,
			Stats:           p.stats,
			Catalog:         p.catalog,
			Resolver:        p.resolver,
			Schedules:       p.schedules,
			Artifacts:       p.artifacts,
			RedisHealth:     p.redisHealth,
			RedisEviction:   p.redisEviction,
			AccessFaults:    p.guards.api.Callers.Faults,
			DevToken:        p.guards.devToken,
			MaxPayload:      p.maxWhole(),
			MaxStreamed:     p.MaxPayload,
			MaxPoolBytes:    p.MaxPoolBytes,
			DefaultDeadline: p.DefaultDeadline,
			ResultTTL:       p.ResultTTL,
			Poll:            p.Poll,
			AllowCommands:   p.AllowCommands,
			AllowCallbacks:  p.AllowCallbacks,
			Formats:         Formats(p.Porch.Runner),
			Meter:           p.meter,
			Log:             p.Log,
		},
		Limits:       p.Limits,
		Porch:        dispatcher.PorchConfig{MaxMessage: p.Porch.MaxMessage, Namespace: p.namespace},
		Crossplane:   dispatcher.CrossplaneConfig{Ports: p.Crossplane.Ports, Guard: p.guards.crossplane},
		Tracer:       p.tracer,
		Guard:        p.guards.api,
		GRPC:         p.GRPC,
		PorchPort:    p.Porch.Listener,
		HTTP:         p.HTTP,
		Mux:          p.mux,
		DrainTimeout: p.DrainTimeout,
	}
}

func (p *process) workerConfig() worker.Config {
	return worker.Config{
		Store:          p.store,
		Members:        p.members,
		Launcher:       p.launcher(remote.NewEndpoints(p.meter)),
		Waiting:        p.redis.ForBlocking(worker.MaxWaiting, store.MaxTakeWait),
		Secrets:        p.secrets,
		PackageSecrets: p.Source.PackageSecrets,
		Concurrency:    p.Concurrency,
		Poll:           p.Poll,
		DrainTimeout:   p.DrainTimeout,
		Meter:          p.meter,
		Tracer:         p.tracer,
		Log:            p.Log,

		PodsEndWithWorker: p.podsEndWithProcess(),
	}
}

// podsEndWithProcess reports whether this process has pods of its own, which it deletes as it exits.
func (p *process) podsEndWithProcess() bool {
	if backendNamed(p.Backend).containers {
		return p.Redis == nil
	}
	return p.Roles == AllRoles
}

func (p *process) schedulerConfig() scheduler.Config {
	return scheduler.Config{
		Store: p.store, Catalog: p.catalog, Resolver: p.resolver, Launcher: p.launcher(nil), Secrets: p.secrets,
		Schedules: p.schedules, NoSchedules: p.NoSchedules, Spares: p.Spares, Tick: p.Tick, DrainTimeout: p.DrainTimeout, Meter: p.meter, Log: p.Log,
	}
}
