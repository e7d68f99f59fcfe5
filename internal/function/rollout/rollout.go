// Package rollout changes which of a function's revisions take its jobs: it rolls back, takes a rollout from step to step,
// withdraws a canary that fails, and promotes one. It records no revision and routes no job: packages catalog and resolve do.
//
// Each decision is one write to the catalog, which fails if another came first. What must follow in the pools is part of
// that write, and is safe to repeat. So any role may die at any point, and a scheduler's next tick completes the rest.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Manager is safe for concurrent use.
type Manager struct {
	Store    *store.Store
	Resolver *resolve.Resolver
	Log      *slog.Logger
}

// Function returns the entry of a function that has revisions, as it is in Redis now.
func (m Manager) Function(ctx context.Context, name string) (*catalog.Entry, error) {
	functions, err := m.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	switch e := functions.ByName(name); {
	case e == nil:
		return nil, problem.Errorf(problem.NotFound, "no function is named %.80q", name).WithFix("see fnfleet functions")
	case !e.HasRevisions():
		return nil, problem.Errorf(problem.FailedPrecondition, "function %s is built in or a profile, and so has no revisions", name).
			WithFix("name one that has an image, a command, source, an endpoint or steps")
	default:
		return m.Resolver.Record(ctx, e)
	}
}

// change edits a function's routing, again if another change came first, and then brings its pools into line.
func (m Manager) change(ctx context.Context, name string, edit func(*catalog.Entry, *catalog.Draft) error) (*catalog.Entry, error) {
	for {
		e, err := m.Function(ctx, name)
		if err != nil {
			return nil, err
		}
		if e.Routing.Serving == nil {
			return nil, problem.Errorf(problem.FailedPrecondition, "function %s has no revision yet, as it has never been able to run", name).
				WithFix("see why with fnfleet status")
		}
		after, err := m.Resolver.Catalog.Change(ctx, e, func(d *catalog.Draft) error { return edit(e, d) })
		if err == nil {
			return after, m.apply(ctx, after)
		} else if !errors.Is(err, catalog.ErrRedefined) {
			return nil, err
		}
	}
}

// apply opens the pools that a decision has changed.
func (m Manager) apply(ctx context.Context, e *catalog.Entry) error {
	for _, p := range append(slices.Clip(e.Routing.Moves), e.Routing.Serving) {
		// A pool that the fleet has no room for has no jobs either.
		if err := m.Store.Open(ctx, p); err != nil && !errors.Is(err, store.ErrTooManyPools) {
			return err
		}
	}
	if len(e.Routing.Moves) == 0 {
		return nil
	}
	_, err := m.Resolver.Catalog.Change(ctx, e, func(d *catalog.Draft) error {
		d.Moves = nil
		return nil
	})
	return ignoreRedefined(err)
}

func ignoreRedefined(err error) error {
	if errors.Is(err, catalog.ErrRedefined) {
		return nil // the next tick sees the function as it is now
	}
	return err
}

// Rollback has a kept revision run a function's new and waiting jobs. With the number 0, it is the one before.
func (m Manager) Rollback(ctx context.Context, name string, number int32, caller string) (*fnfleetv1.RollbackResponse, error) {
	var resp *fnfleetv1.RollbackResponse
	after, err := m.change(ctx, name, func(e *catalog.Entry, d *catalog.Draft) error {
		to, err := m.target(ctx, e, d, number)
		if err != nil {
			return err
		}
		pools, waiting, err := m.poolsWithJobs(ctx, d)
		if err != nil {
			return err
		}
		cause := "it was rolled back"
		if caller != "" {
			cause += " by " + caller
		}
		earlier := d.Destinations()
		due, err := m.dueJobs(ctx, earlier)
		if err != nil {
			return err
		}
		d.Revert(to, fnfleetv1.ReleaseRolledBack, cause)
		resp = &fnfleetv1.RollbackResponse{}
		for _, p := range pools {
			if !d.Move(p) {
				resp.Left += waiting[p.ID]
			} else if cmp.Or(p.Runs, p.ID) != to.Pool.ID {
				resp.Moved += waiting[p.ID]
			}
		}
		d.QueueBehindMoved(earlier, due)
		return nil
	})
	if err != nil {
		return nil, err
	}
	resp.Release = after.Release()
	m.Log.Info("function rolled back", "function", name, "revision", resp.GetRelease().GetRevision(), "caller", caller)
	return resp, nil
}

// target returns the revision that a rollback goes to.
func (m Manager) target(ctx context.Context, e *catalog.Entry, d *catalog.Draft, number int32) (*catalog.Revision, error) {
	name := e.Function.Name
	if number != 0 {
		if to := d.Find(number); to != nil {
			return to, nil
		}
		return nil, problem.Errorf(problem.NotFound, "function %s keeps no revision %d", name, number).WithFix("see fnfleet revisions %s", name)
	}
	// A definition that cannot run at all never became a revision, so the last one is the one before.
	if _, unresolved := m.Resolver.Latest(ctx, e); d.Rollout != nil || d.Hold == nil && unresolved != nil && e.IsRedefined() {
		return d.Find(d.Serving.Number), nil
	}
	for _, r := range slices.Backward(d.Revisions) {
		if r.Pool.Number < d.Serving.Number && r.Rejection == "" {
			return r, nil
		}
	}
	return nil, problem.Errorf(problem.FailedPrecondition, "function %s keeps no revision before %d, other than any that were rolled back or withdrawn", name, d.Serving.Number).
		WithFix("name one of those in fnfleet revisions %s", name)
}

// poolsWithJobs returns a function's pools that may have or get jobs, and how many wait in each. A dispatcher that has
// not heard of a rollback yet still sends jobs to those that served.
func (m Manager) poolsWithJobs(ctx context.Context, d *catalog.Draft) (pools []*pool.Pool, waiting map[string]int64, err error) {
	inUse, err := m.Store.PoolsInUse(ctx)
	if err != nil {
		return nil, nil, err
	}
	inUse = slices.DeleteFunc(inUse, func(p store.PoolEntry) bool { return p.Function != d.Serving.Spec.Function })
	statuses, err := m.Store.Statuses(ctx, inUse)
	if err != nil {
		return nil, nil, err
	}
	pools, waiting = []*pool.Pool{d.Serving}, map[string]int64{}
	if d.Rollout != nil {
		pools = append(pools, d.Rollout.Canary)
	}
	for i, entry := range inUse {
		waiting[entry.ID] = statuses[i].Queued
		if slices.ContainsFunc(pools, func(p *pool.Pool) bool { return p.ID == entry.ID }) {
			continue
		}
		switch p, err := m.Store.Pool(ctx, entry.ID); {
		case errors.Is(err, store.ErrNotFound): // it has retired meanwhile
		case err != nil:
			return nil, nil, err
		case p.Spec.BuiltinTag == "": // a stand-in must give its image's results
			pools = append(pools, p)
		}
	}
	return pools, waiting, nil
}

// dueJobs counts, by pool, the jobs that are due where new jobs go.
func (m Manager) dueJobs(ctx context.Context, to catalog.Detour) (map[string]int64, error) {
	pools := []store.PoolEntry{{ID: to.Main.ID}, {ID: to.Canary.ID}}
	statuses, err := m.Store.Statuses(ctx, pools)
	due := map[string]int64{}
	for i, status := range statuses {
		due[pools[i].ID] = status.Backlog + status.Limited
	}
	return due, err
}

// Promote gives a rollout's canary all new jobs.
func (m Manager) Promote(ctx context.Context, name, caller string) (*fnfleetv1.Release, error) {
	after, err := m.change(ctx, name, func(_ *catalog.Entry, d *catalog.Draft) error {
		if d.Rollout != nil {
			d.Serve(d.Find(d.Rollout.Canary.Number))
			return nil
		}
		refusal := problem.Errorf(problem.FailedPrecondition, "function %s has no rollout, and revision %d takes all its new jobs", name, d.Serving.Number)
		if d.Serving.Number == d.Newest.Number {
			return refusal
		}
		return refusal.WithFix("the newest, %d, was rolled back or withdrawn; to give them to it all the same, run fnfleet rollback %s %[1]d", d.Newest.Number, name)
	})
	if err != nil {
		return nil, err
	}
	m.Log.Info("revision promoted", "function", name, "revision", after.Routing.Serving.Number, "caller", caller)
	return after.Release(), nil
}

// Redeploy ends a function's hold, because a caller has applied its definition again.
func (m Manager) Redeploy(ctx context.Context, name string) (*catalog.Entry, error) {
	return m.change(ctx, name, func(_ *catalog.Entry, d *catalog.Draft) error {
		if d.Hold != nil {
			d.Hold.Definition = "" // no definition has that hash, so the next role to resolve the function records it
		}
		return nil
	})
}

// Tick does what is due for every function. It is safe to run twice at once.
func (m Manager) Tick(ctx context.Context) error {
	functions, err := m.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	for _, e := range functions.Entries() {
		// The tag of an idle function is not looked up. Its next job finds that it has moved.
		r := &e.Routing
		if e.HasRevisions() && (e.MayHaveChanged() || r.IsPinned() || len(r.Moves) > 0 || e.Function.Spec.Pods.Min > 0) {
			if failed := ignoreRedefined(m.follow(ctx, e)); failed != nil {
				err = errors.Join(err, fmt.Errorf("function %s: %w", e.Function.Name, failed))
			}
		}
	}
	return err
}

func (m Manager) follow(ctx context.Context, e *catalog.Entry) error {
	e, err := m.Resolver.Record(ctx, e)
	switch {
	case err != nil:
		return err
	case len(e.Routing.Moves) > 0:
		return m.apply(ctx, e)
	case e.Routing.Rollout != nil:
		return m.advance(ctx, e)
	case e.Routing.Detour != nil:
		return m.endDetour(ctx, e)
	}
	return nil
}

// endDetour gives new jobs to the pool that serves, once no job is due in those that a rollback has moved.
func (m Manager) endDetour(ctx context.Context, e *catalog.Entry) error {
	due, err := m.dueJobs(ctx, e.Routing.Destinations())
	if err != nil {
		return err
	}
	for id, n := range due {
		if n > 0 && id != e.Routing.Serving.ID {
			return nil
		}
	}
	after, err := m.Resolver.Catalog.Change(ctx, e, func(d *catalog.Draft) error {
		d.EndDetour()
		return nil
	})
	if err != nil {
		return err
	}
	return m.apply(ctx, after)
}

// advance judges a canary, and ends its step if that is over.
func (m Manager) advance(ctx context.Context, e *catalog.Entry) error {
	old, r := e.Routing.Serving, e.Routing.Rollout
	tallies, err := m.Store.Tallies(ctx, old, old.Number)
	if err != nil {
		return err
	}
	all := catalog.Counts{Calls: tallies[old.Number].Calls, Failures: tallies[old.Number].Failures}
	line := lineFor(*cmp.Or(r.Before, &all), all)
	trial, err := m.Store.Trial(ctx, r.Canary, nil)
	if err != nil {
		return err
	}
	fault := faultOf(trial, line, all)
	if fault == "" {
		if _, err := m.Store.Trial(ctx, r.Canary, new(haltLine(line, trial))); err != nil {
			return err
		}
	}

	var edit func(*catalog.Draft)
	ends, timed := r.StepEnds()
	switch {
	case fault != "":
		earlier := e.Routing.Destinations()
		due, err := m.dueJobs(ctx, earlier)
		if err != nil {
			return err
		}
		edit = func(d *catalog.Draft) {
			d.Revert(d.Find(old.Number), fnfleetv1.ReleaseWithdrawn, fmt.Sprintf("revision %d was withdrawn, as %s", r.Canary.Number, fault))
			d.Move(r.Canary)
			d.QueueBehindMoved(earlier, due)
		}
	case r.Before == nil:
		edit = func(d *catalog.Draft) { d.Rollout.Before = &all }
	case !timed || time.Now().Before(ends) || isOver(line, trial) || trial.StartError != nil: // a canary in doubt gains no jobs
		return nil
	case r.Step+1 < len(r.Steps):
		edit = func(d *catalog.Draft) { d.Rollout.Step, d.Rollout.Since = r.Step+1, time.Now() }
	default:
		edit = func(d *catalog.Draft) { d.Serve(d.Find(r.Canary.Number)) }
	}
	after, err := m.Resolver.Catalog.Change(ctx, e, func(d *catalog.Draft) error {
		edit(d)
		return nil
	})
	if err != nil {
		return err
	}
	release, level := after.Release(), slog.LevelInfo
	if release.GetState() == fnfleetv1.ReleaseWithdrawn {
		level = slog.LevelWarn
	}
	m.Log.Log(ctx, level, "rollout", "function", e.Function.Name, "revision", release.GetRevision(), "status", cmp.Or(release.GetMessage(), "complete"))
	return m.apply(ctx, after)
}

// faultOf says why a canary must be withdrawn, or returns "".
func faultOf(canary store.Trial, line store.Line, old catalog.Counts) string {
	switch {
	case canary.BadStarts >= store.MaxBadStarts && canary.StartError != nil:
		return "its pods do not start: " + canary.StartError.GetMessage()
	case failsClearlyMore(line, canary):
		return fmt.Sprintf("%d of its %d calls failed, against %d of the old revision's %d", canary.Failures, canary.Calls, old.Failures, old.Calls)
	}
	return ""
}
