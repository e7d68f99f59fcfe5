// Package builder takes functions from source to a release. It fetches each revision, has it built by a job, lets a
// pod load the result, and only then gives it the calls. Until then, and after any failure, the last release serves.
//
// Every scheduler follows every function, and they take turns. All that a turn achieves is in the catalog or the
// artifact store, so the next goes on where one was cut short.
package builder

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
)

const (
	// retryPause is the time between tries while Redis does not answer.
	retryPause = time.Second
	// cleanupTimeout bounds a write that nothing waits for.
	cleanupTimeout = 2 * time.Second
	// A fetch holds its source in memory.
	maxFetches = 4
	maxLooks   = 16
)

// Config describes a builder.
type Config struct {
	Store    *store.Store
	Resolver *resolve.Resolver
	Launcher *launch.Launcher
	Secrets  secrets.Reader
	Log      *slog.Logger
}

type builder struct {
	Config
	catalog        *catalog.Catalog
	looks, fetches chan struct{} // semaphores
}

// follower works on one definition of a function.
type follower struct {
	revision int64
	stop     context.CancelFunc
	done     chan struct{}
}

// Run follows the catalog's copy in memory until ctx ends.
func Run(ctx context.Context, cfg Config) {
	b := &builder{Config: cfg, catalog: cfg.Resolver.Catalog, looks: make(chan struct{}, maxLooks), fetches: make(chan struct{}, maxFetches)}
	var running sync.WaitGroup
	defer running.Wait()
	followers := map[string]*follower{}
	for {
		functions := b.catalog.Current()
		for name, f := range followers {
			if e := functions.ByName(name); e == nil || e.Revision != f.revision {
				f.stop()
				if e == nil {
					delete(followers, name)
				}
			}
		}
		for _, e := range functions.Entries() {
			last := followers[e.Function.Name]
			if last != nil && last.revision == e.Revision || e.Function.Spec.Source == nil && e.Build.Revision == 0 {
				continue
			}
			following, stop := context.WithCancel(ctx)
			f := &follower{revision: e.Revision, stop: stop, done: make(chan struct{})}
			followers[e.Function.Name] = f
			running.Go(func() {
				defer close(f.done)
				defer stop()
				if last != nil {
					<-last.done
				}
				b.follow(following, e.Function.Name, e.Revision)
			})
		}
		select {
		case <-functions.Outdated():
		case <-ctx.Done():
			return
		}
	}
}

// follow returns when nothing is left to do for a definition.
func (b *builder) follow(ctx context.Context, name string, revision int64) {
	lost := b.hasLostCode(ctx, b.catalog.Current().ByName(name))
	for token := store.NewToken(); ctx.Err() == nil; {
		e := b.catalog.Current().ByName(name)
		if e == nil || e.Revision != revision || isSettled(e) && !lost {
			return
		}
		wait, err := b.catalog.LockBuild(ctx, e, token, b.turnTTL())
		if err == nil && wait == 0 {
			wait, err = b.work(ctx, e, token, lost)
			lost = lost && err != nil
		}
		if err != nil {
			if wait = retryPause; ctx.Err() == nil && !errors.Is(err, catalog.ErrRedefined) {
				b.Log.Warn("cannot follow a function's source", "function", name, "error", err)
			}
		}
		sleep.For(ctx, wait)
	}
}

// hasLostCode reports whether a release's code has gone from its folder, as when someone has emptied their cache. e may be nil.
func (b *builder) hasLostCode(ctx context.Context, e *catalog.Entry) bool {
	if e == nil || e.Build.Serving == nil || !artifact.InFolder(e.Build.Serving.Artifact) {
		return false
	}
	_, err := limited(ctx, b.fetches, func(ctx context.Context) ([]byte, error) {
		return b.Launcher.Artifacts.Get(ctx, e.Build.Serving.Artifact)
	})
	return err != nil
}

func isSettled(e *catalog.Entry) bool {
	if e.Function.Spec.Source == nil {
		return e.Build.Revision == 0
	}
	return e.Progress().GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY && pollInterval(e.Function.Spec.Source) == 0
}

func (b *builder) turnTTL() time.Duration { return 3 * b.Store.RenewInterval() }

// work uses a turn, and returns how long until the next. With afresh, the revision that serves counts as new.
func (b *builder) work(ctx context.Context, e *catalog.Entry, token string, afresh bool) (rest time.Duration, err error) {
	ctx, stop := context.WithCancel(ctx)
	var holding sync.WaitGroup
	holding.Go(func() {
		defer stop()
		for sleep.For(ctx, b.Store.RenewInterval()) {
			if wait, _ := b.catalog.LockBuild(ctx, e, token, b.turnTTL()); wait > 0 {
				return
			}
		}
	})
	defer func() {
		stop()
		holding.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = b.catalog.UnlockBuild(ctx, e, token, rest) // or else it lapses
	}()

	// The last turn may have been another scheduler's.
	functions, err := b.catalog.Refresh(ctx)
	if err != nil {
		return 0, err
	}
	latest := functions.ByName(e.Function.Name)
	if latest == nil || latest.Revision != e.Revision {
		return 0, catalog.ErrRedefined
	}
	t := &turn{builder: b, entry: latest, Build: latest.Build}
	if afresh {
		t.Source = ""
	}
	return t.run(ctx)
}

// limited waits for a place in a semaphore, and calls do.
func limited[T any](ctx context.Context, places chan struct{}, do func(context.Context) (T, error)) (value T, err error) {
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	return do(ctx)
}
