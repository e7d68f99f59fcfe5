package fleet

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/job/migrate"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/server/httpserve"
)

// migrateStore returns once Redis has today's format or ctx has ended. While there is something to migrate, it answers the
// probes in place of the roles: the process is alive, and not ready.
func (p *process) migrateStore(ctx context.Context) error {
	cfg := migrate.Config{Fleet: p.Name, Store: p.store, Log: p.Log}
	if p.Redis != nil {
		cfg.Replicas = p.Redis.Replicas
		watching := cfg
		p.background = append(p.background, func(ctx context.Context) { migrate.Watch(ctx, watching) })
	}

	var (
		progress atomic.Pointer[string]
		probes   sync.WaitGroup
	)
	probing, stopProbing := context.WithCancel(ctx)
	defer probes.Wait()
	defer stopProbing()
	notReady := func(context.Context) error { return errors.New("migrating the store: " + *progress.Load()) }
	cfg.OnProgress = func(now string) {
		if progress.Swap(&now) == nil {
			probes.Go(func() {
				if err := p.serveProbes(probing, notReady); err != nil {
					p.Log.Warn("cannot answer probes during the migration", "error", err)
				}
			})
		}
	}
	_, err := redisconn.Await(ctx, func(ctx context.Context) (any, error) { return nil, migrate.Run(ctx, cfg) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// serveProbes answers on a duplicate of the HTTP listener until ctx ends. The listener itself stays open for the roles.
func (p *process) serveProbes(ctx context.Context, ready func(context.Context) error) error {
	tcp, ok := p.HTTP.(*net.TCPListener)
	if !ok {
		return nil
	}
	file, err := tcp.File()
	if err != nil {
		return err
	}
	listener, err := net.FileListener(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	// A dispatcher's own guard keeps its metrics from strangers.
	g := p.guards.monitor
	if p.Roles.Dispatcher {
		g = p.guards.api
	}
	mux := http.NewServeMux()
	probes := httpserve.NewMux(func() error { return nil }, ready, p.metrics)
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		mux.Handle(path, probes)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "1")
		http.Error(w, ready(r.Context()).Error(), http.StatusServiceUnavailable)
	})
	return httpserve.Run(ctx, listener, g, httpserve.Brief(mux), time.Second)
}

// checkFormat says whether the fleet's Redis needs a migration. It starts none.
func (d diagnosis) checkFormat(ctx context.Context, rdb redis.UniversalClient) {
	switch status, err := migrate.Check(ctx, rdb, d.Name); {
	case err != nil:
		d.Fail("redis", err)
	case status == migrate.Due:
		d.Add("redis", doctor.Warning, "a migration is due, as the jobs have an earlier release's format; "+
			"the first role of this release runs it, and the earlier release's roles then stop working, so replace them all")
	case status == migrate.UnderWay:
		d.Add("redis", doctor.Warning, "a migration of the jobs is under way; a role's log has its progress, and if none runs, start one")
	}
}
