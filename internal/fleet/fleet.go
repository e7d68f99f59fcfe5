// Package fleet assembles a process from its roles. It is the one package that knows them all.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/backend"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/httpserve"
	"github.com/fnfleet/fnfleet/internal/pods"
	"github.com/fnfleet/fnfleet/internal/redisconn"
	"github.com/fnfleet/fnfleet/internal/store"
	"github.com/fnfleet/fnfleet/scheduler"
	"github.com/fnfleet/fnfleet/worker"
)

// reloadEvery is how often definition files are read again.
const reloadEvery = 2 * time.Second

// process is what the roles of one process share.
type process struct {
	*Options
	rdb     *redis.Client
	store   *store.Store
	catalog *catalog.Catalog
	backend backend.Backend
	// tethered lists the pods that end with this process.
	tethered func() []backend.Pod
	metrics  *prometheus.Registry
	mux      *http.ServeMux
}

// Run plays the roles until ctx ends or one fails, and returns when they have drained. It calls ready
// once all are at work.
func Run(ctx context.Context, o *Options, ready func()) error {
	rdb, disconnect, err := connect(ctx, o.Redis)
	if err != nil {
		return err
	}
	defer disconnect()

	p := &process{
		Options:  o,
		rdb:      rdb,
		store:    store.New(rdb, store.Config{Fleet: o.Name, LeaseTTL: o.LeaseTTL, MaxPools: o.MaxPools}),
		catalog:  catalog.New(rdb, o.Name),
		tethered: func() []backend.Pod { return nil },
		metrics:  prometheus.NewRegistry(),
	}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if policy := redisconn.EvictionPolicy(ctx, rdb); policy != "" {
		o.Log.Warn("Redis may drop jobs when it is full; set its maxmemory-policy to noeviction", "policy", policy)
	}
	if err := p.define(ctx); err != nil {
		return err
	}
	if o.Roles.Worker || o.Roles.Scheduler {
		closeBackend, err := p.openBackend()
		if err != nil {
			return err
		}
		defer closeBackend()
	}
	return p.play(ctx, ready)
}

func connect(ctx context.Context, opts *redis.Options) (rdb *redis.Client, disconnect func(), err error) {
	if opts != nil {
		if rdb, err = redisconn.Connect(ctx, opts); err != nil {
			return nil, nil, fmt.Errorf("%w; start it, or correct --redis", err)
		}
		return rdb, func() { _ = rdb.Close() }, nil
	}

	embedded, err := redisconn.Embed()
	if err != nil {
		return nil, nil, err
	}
	if opts, err = redisconn.Parse(embedded.URL()); err == nil {
		rdb, err = redisconn.Connect(ctx, opts)
	}
	if err != nil {
		embedded.Close()
		return nil, nil, err
	}
	return rdb, func() {
		_ = rdb.Close()
		embedded.Close()
	}, nil
}

func (p *process) define(ctx context.Context) error {
	if p.Files != nil {
		if err := p.Files.Sync(ctx, p.catalog); err != nil {
			return err
		}
	}
	if p.Functions == nil {
		return nil
	}
	return p.catalog.Sync(ctx, "command line", p.Functions)
}

func (p *process) play(ctx context.Context, ready func()) error {
	group, ctx := errgroup.WithContext(ctx)
	var serving atomic.Bool
	p.mux = httpserve.NewMux(func(probe context.Context) error {
		if !serving.Load() || ctx.Err() != nil {
			return errors.New("starting or draining")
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

	// Probes are answered for as long as a role drains.
	probing, stopProbing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopProbing()
	if p.HTTP != nil && !p.Roles.Dispatcher {
		group.Go(func() error { return httpserve.Run(probing, p.HTTP, p.mux, time.Second) })
	}
	if p.Files != nil {
		group.Go(func() error {
			p.Files.Follow(ctx, p.catalog, reloadEvery, p.Log)
			return nil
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

func (p *process) launcher() *pods.Launcher {
	return pods.NewLauncher(pods.Config{Store: p.store, Backend: p.backend, StartTimeout: p.StartTimeout, MaxPods: p.MaxPods, Log: p.Log})
}

func (p *process) dispatcherConfig() dispatcher.Config {
	return dispatcher.Config{
		Jobs: dispatcher.JobsConfig{
			Store:           p.store,
			Catalog:         p.catalog,
			MaxPayload:      p.MaxPayload,
			MaxPoolBytes:    p.MaxPoolBytes,
			DefaultDeadline: p.DefaultDeadline,
			ResultTTL:       p.ResultTTL,
			Poll:            p.Poll,
			AllowCommands:   p.AllowCommands,
			Metrics:         p.metrics,
			Log:             p.Log,
		},
		GRPC:         p.GRPC,
		HTTP:         p.HTTP,
		Mux:          p.mux,
		DrainTimeout: p.DrainTimeout,
	}
}

func (p *process) workerConfig() worker.Config {
	return worker.Config{
		Store:        p.store,
		Launcher:     p.launcher(),
		Waiting:      redisconn.ForBlocking(p.rdb, worker.MaxWaiting, store.MaxTakeWait),
		Concurrency:  p.Concurrency,
		Poll:         p.Poll,
		DrainTimeout: p.DrainTimeout,
		Metrics:      p.metrics,
		Log:          p.Log,
	}
}

func (p *process) schedulerConfig() scheduler.Config {
	return scheduler.Config{
		Store: p.store, Catalog: p.catalog, Launcher: p.launcher(), Tick: p.Tick, DrainTimeout: p.DrainTimeout, Metrics: p.metrics, Log: p.Log,
	}
}
