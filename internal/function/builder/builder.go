// Package builder takes a function from source to a release: it fetches each revision, has a job build it, lets a pod
// load the result, and only then gives it the calls. Until then, and after any failure, the last release serves. It runs
// no build itself, and stores nothing outside the catalog and the artifact store.
//
// Every scheduler follows every function, and the function's build lock lets one at a time make a release attempt. An
// attempt records each step, so the next one continues where an interrupted one stopped.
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
	// maxFetches bounds concurrent fetches, because each holds its source in memory.
	maxFetches = 4
	// maxPolls bounds concurrent checks for a new revision.
	maxPolls = 16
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
	polls, fetches chan struct{} // semaphores
}

// follower is the goroutine that works on one definition of a function.
type follower struct {
	revision int64
	stop     context.CancelFunc
	done     chan struct{}
}

// Run keeps a follower for each function that has source, until ctx ends. A new definition replaces its function's follower.
func Run(ctx context.Context, cfg Config) {
	cfg.Resolver = cfg.Resolver.Unnamed() // whoever shows a recorded failure adds the function's name
	b := &builder{Config: cfg, catalog: cfg.Resolver.Catalog, polls: make(chan struct{}, maxPolls), fetches: make(chan struct{}, maxFetches)}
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
			followed := last != nil && last.revision == e.Revision
			if followed || e.Function.Spec.Source == nil && isFinished(e) {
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

// follow makes release attempts, each under the build lock, until the definition is finished or replaced.
func (b *builder) follow(ctx context.Context, name string, revision int64) {
	lost := b.hasLostCode(ctx, b.catalog.Current().ByName(name))
	for token := store.NewToken(); ctx.Err() == nil; {
		e := b.catalog.Current().ByName(name)
		if e == nil || e.Revision != revision || isFinished(e) && !lost {
			return
		}
		wait, err := b.catalog.LockBuild(ctx, e, token, b.lockTTL())
		if err == nil && wait == 0 {
			wait, err = b.attemptLocked(ctx, e, token, lost)
			lost = lost && err != nil
		}
		if err != nil {
			wait = retryPause
			if ctx.Err() == nil && !errors.Is(err, catalog.ErrRedefined) {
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

// isFinished reports whether nothing is left to do until the function is redefined.
func isFinished(e *catalog.Entry) bool {
	if e.Function.Spec.Source == nil {
		return e.Build.Revision == 0 // or else a former source has left a build to remove
	}
	return e.Progress().GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY && pollInterval(e.Function.Spec.Source) == 0
}

func (b *builder) lockTTL() time.Duration { return 3 * b.Store.RenewInterval() }

// attemptLocked makes one release attempt while it renews the build lock, and then unlocks. It returns the time until the
// next attempt. With rebuild, it treats the revision that serves as a new one.
func (b *builder) attemptLocked(ctx context.Context, e *catalog.Entry, token string, rebuild bool) (cooldown time.Duration, err error) {
	ctx, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer stop()
		for sleep.For(ctx, b.Store.RenewInterval()) {
			if wait, _ := b.catalog.LockBuild(ctx, e, token, b.lockTTL()); wait > 0 {
				return
			}
		}
	})
	defer func() {
		stop()
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = b.catalog.UnlockBuild(ctx, e, token, cooldown) // if this fails, the lock expires
	}()

	// Another scheduler may have made the last attempt, so the copy in memory may be stale.
	functions, err := b.catalog.Refresh(ctx)
	if err != nil {
		return 0, err
	}
	latest := functions.ByName(e.Function.Name)
	if latest == nil || latest.Revision != e.Revision {
		return 0, catalog.ErrRedefined
	}
	a := &attempt{builder: b, entry: latest, Build: latest.Build}
	if rebuild {
		a.Source = ""
	}
	return a.run(ctx)
}

// limited calls do while it holds a slot of the semaphore.
func limited[T any](ctx context.Context, semaphore chan struct{}, do func(context.Context) (T, error)) (value T, err error) {
	select {
	case semaphore <- struct{}{}:
		defer func() { <-semaphore }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	return do(ctx)
}
