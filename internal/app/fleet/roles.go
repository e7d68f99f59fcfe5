package fleet

import (
	"cmp"

	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/scheduler"
	"github.com/fnfleet/fnfleet/worker"
)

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
			Members:         p.roll,
			Stats:           p.book,
			Catalog:         p.catalog,
			Resolver:        p.resolver,
			Artifacts:       p.artifacts,
			RedisHealth:     p.redisHealth,
			RedisEviction:   p.redisEviction,
			AccessFaults:    p.guards.api.Callers.Faults,
			DevToken:        p.guards.devToken,
			MaxPayload:      p.MaxPayload,
			MaxPoolBytes:    p.MaxPoolBytes,
			DefaultDeadline: p.DefaultDeadline,
			ResultTTL:       p.ResultTTL,
			Poll:            p.Poll,
			AllowCommands:   p.AllowCommands,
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
		Members:        p.roll,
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
	}
}

func (p *process) schedulerConfig() scheduler.Config {
	return scheduler.Config{
		Store: p.store, Catalog: p.catalog, Resolver: p.resolver, Launcher: p.launcher(nil), Secrets: p.secrets,
		Spares: p.Spares, Tick: p.Tick, DrainTimeout: p.DrainTimeout, Meter: p.meter, Log: p.Log,
	}
}
