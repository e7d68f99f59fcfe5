package resolve

import (
	"context"
	"errors"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// A definition means one pool at a time, its latest. New jobs go there unless a rollback or a rollout says otherwise. The
// first role to find that the latest pool has changed records it as a revision, so no job runs before its revision has a number.

// Latest returns the pool that a function's definition means now, whichever revision serves. It never waits for a registry.
func (r *Resolver) Latest(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.pool(ctx, e, r.Pins.Peek)
}

// inService returns the pool that takes a function's new jobs, or during a rollout the old one. It records nothing.
func (r *Resolver) inService(ctx context.Context, e *catalog.Entry, pin lookup) (*pool.Pool, error) {
	if e.HasRevisions() && e.Routing.IsPinned() {
		return e.Routing.Serving, nil
	}
	latest, err := r.pool(ctx, e, pin)
	if err != nil || !e.HasRevisions() {
		return latest, err
	}
	return route(e, latest), nil
}

// route is [Resolver.inService] for a function that is not pinned, given its latest pool.
func route(e *catalog.Entry, latest *pool.Pool) *pool.Pool {
	switch serving := e.Routing.Serving; {
	case serving == nil, e.Function.Spec.Rollout == nil && e.IsNew(latest):
		return latest
	case latest.ID != serving.ID || latest.Revision <= serving.Revision:
		return serving
	default: // new limits apply while a new definition is being built
		numbered := *latest
		numbered.Number, numbered.Series = serving.Number, serving.Series
		return &numbered
	}
}

// Record makes a revision of a function if it has changed, and returns its entry afterwards. It never waits for a registry,
// and a function that cannot be resolved stays as it is.
func (r *Resolver) Record(ctx context.Context, e *catalog.Entry) (*catalog.Entry, error) {
	e, _, err := r.record(ctx, e, r.Pins.Peek)
	if _, unresolved := errors.AsType[unresolvedError](err); unresolved {
		return e, nil
	}
	return e, err
}

// unresolvedError tells why a function has no latest pool from a failure to record that.
type unresolvedError struct{ error }

func (r *Resolver) record(ctx context.Context, e *catalog.Entry, pin lookup) (*catalog.Entry, *pool.Pool, error) {
	for {
		lookUp := pin
		if e.Routing.IsPinned() {
			lookUp = r.Pins.Peek // the revision that serves needs no registry
		}
		latest, err := r.pool(ctx, e, lookUp)
		if err != nil {
			return e, nil, unresolvedError{err}
		}
		if !e.HasRevisions() || !e.IsNew(latest) {
			return e, latest, nil
		}
		if _, err := r.Catalog.Record(ctx, e, latest); err != nil && !errors.Is(err, catalog.ErrRedefined) {
			return e, nil, err
		}
		now := r.Catalog.Current().ByName(e.Function.Name)
		if now == nil || now == e { // it has just been deleted, or this copy of the catalog is about to be replaced
			return e, latest, nil
		}
		e = now
	}
}

// forNewJob returns the pool of a defined function for one job. key is as in [Job].
func (r *Resolver) forNewJob(ctx context.Context, e *catalog.Entry, key string) (*pool.Pool, error) {
	e, latest, err := r.record(ctx, e, r.waitingLookup(ctx))
	unresolved, isUnresolved := errors.AsType[unresolvedError](err)
	switch {
	case err != nil && !isUnresolved:
		return nil, err
	case e.HasRevisions() && (e.Routing.IsPinned() || isUnresolved && isGuarded(e)):
		return e.Routing.Pick(key), nil
	case isUnresolved:
		return nil, unresolved.error
	case !e.HasRevisions():
		return latest, nil
	}
	return route(e, latest), nil
}

// isGuarded reports whether a function's old revision keeps its jobs when a change cannot run at all.
func isGuarded(e *catalog.Entry) bool {
	return e.Routing.Serving != nil && e.Function.Spec.Rollout != nil
}
