package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

var (
	//go:embed routing.lua
	routingSource string
	routingScript = redis.NewScript(routingSource)
)

// AnnotationAppliedBy names the caller that sent a definition through the API.
const AnnotationAppliedBy = "fnfleet.dev/applied-by"

const (
	// keptRevisions is how many a function has at most.
	keptRevisions = 10
	// settleTime is how long roles may disagree about a tag or a Secret that has changed. Meanwhile a role that still finds
	// the old one must not take that for a further change.
	settleTime = 3 * time.Second
)

// Revision is a function's definition, and the pool that it meant at the time. It needs no registry and no build to run again.
type Revision struct {
	Pool   *pool.Pool            `json:"pool"`
	Spec   v1alpha1.FunctionSpec `json:"spec"`
	Commit string                `json:"commit,omitempty"`
	At     time.Time             `json:"at"`
	By     string                `json:"by,omitempty"`
	// Follows is the revision that served when it was made.
	Follows int32 `json:"follows,omitempty"`
	// Rejection says why it was withdrawn or rolled back.
	Rejection string `json:"rejection,omitempty"`
}

// Revisions returns those that a function keeps, oldest first.
func (c *Catalog) Revisions(ctx context.Context, name string) (revisions []*Revision, err error) {
	stored, err := c.rdb.HGet(ctx, c.keys[keyRevisions], name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the catalog in Redis: %w", err)
	}
	if err := json.Unmarshal(stored, &revisions); err != nil {
		return nil, fmt.Errorf("the revisions of function %q: %w", name, err)
	}
	return revisions, nil
}

func hashOf(spec *v1alpha1.FunctionSpec) string {
	encoded, _ := json.Marshal(spec) // it was decoded from JSON
	return fmt.Sprintf("%.12x", sha256.Sum256(encoded))
}

// HasRevisions is false for what has no stored definition, or no one pool: an undeclared image, a profile, the fleet's own
// built-in functions and their stand-ins, and a release on its way.
func (e *Entry) HasRevisions() bool {
	return e.Source != SourceBuiltin && e.Source != SourceImage && e.Artifact == "" && !e.Function.Spec.IsProfile() &&
		(e.Pool == nil || e.Pool.Spec.BuiltinTag == "")
}

// isBuilt is false while the code that serves is not that of the definition.
func (e *Entry) isBuilt() bool {
	return e.Function.Spec.Source == nil || e.Build.Revision == e.Revision && e.Build.Phase == fnfleetv1.BuildPhase_BUILD_PHASE_READY
}

func codeOf(p *pool.Pool) string {
	if p.Spec.Code != nil {
		return p.Spec.Code.Artifact
	}
	return p.Spec.Image()
}

// IsRedefined reports whether the function's spec is not that of its newest revision.
func (e *Entry) IsRedefined() bool { return e.specHash != e.Routing.Newest.Definition }

// MayHaveChanged reports whether the catalog itself has something newer than the function's newest revision.
func (e *Entry) MayHaveChanged() bool {
	return e.isBuilt() && e.IsRedefined() || e.Build.Serving != nil && e.Build.Serving.Artifact != e.Routing.Newest.Code
}

// IsNew reports whether latest, which is what the function's definition means now, makes a revision.
func (e *Entry) IsNew(latest *pool.Pool) bool {
	switch r := &e.Routing; {
	case r.Serving == nil:
		return true
	case latest.ID == r.Newest.Replaced && !e.IsRedefined() && time.Since(r.Newest.At) < settleTime:
		return false
	case r.Hold != nil: // a Secret that is rotated must not bring a bad revision back
		return e.isBuilt() && (e.specHash != r.Hold.Definition || r.Hold.Code != "" && codeOf(latest) != r.Hold.Code)
	default:
		return latest.ID != r.Newest.Pool || e.isBuilt() && e.IsRedefined()
	}
}

// Draft is a function's routing and revisions while they are being changed.
type Draft struct {
	Routing
	Revisions []*Revision

	entry *Entry
	// version is later than that of any limits which the function's pools have, by two.
	version int64
}

// Change edits a function's routing and revisions, and returns its entry afterwards. It gives [ErrRedefined], with the
// catalog refreshed, if they or the definition have changed since e was read.
func (c *Catalog) Change(ctx context.Context, e *Entry, edit func(*Draft) error) (*Entry, error) {
	name := e.Function.Name
	d := &Draft{entry: e, version: max(c.Current().Version(), e.Revision) + 2}
	var err error
	if d.Revisions, err = c.Revisions(ctx, name); err != nil {
		return nil, err
	}
	if e.storedRouting != "" {
		_ = json.Unmarshal([]byte(e.storedRouting), &d.Routing) // a copy of its own; the entry's was read from the same text
		d.version = max(d.version, d.Serving.Revision+2)
	}
	written := false
	// The revisions were read after the routing, and may be ahead of it.
	if n := len(d.Revisions); n == 0 && d.Serving == nil || n > 0 && d.Revisions[n-1].Pool.Number == d.Newest.Number {
		if err := edit(d); err != nil {
			return nil, err
		}
		d.trim()
		routing, _ := json.Marshal(d.Routing) // none of their types can fail to encode
		revisions, _ := json.Marshal(d.Revisions)
		written, err = routingScript.Run(ctx, c.rdb, c.keys, c.channel, name, e.Revision, e.storedRouting, routing, revisions, d.version).Bool()
		if err != nil {
			return nil, fmt.Errorf("write the catalog in Redis: %w", err)
		}
	}
	functions, err := c.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	if after := functions.ByName(name); written && after != nil && after.Routing.Serving != nil {
		return after, nil
	}
	return nil, ErrRedefined
}

// Record is [Catalog.Change] for [Draft.Add]. Of the many jobs that find a change at once, one goes to Redis.
func (c *Catalog) Record(ctx context.Context, e *Entry, latest *pool.Pool) (*Entry, error) {
	select {
	case c.recording <- struct{}{}:
		defer func() { <-c.recording }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.Current().ByName(e.Function.Name) != e {
		return nil, ErrRedefined
	}
	return c.Change(ctx, e, func(d *Draft) error {
		d.Add(latest)
		return nil
	})
}

// Find returns the kept revision of a number, or nil.
func (d *Draft) Find(number int32) *Revision {
	if i := slices.IndexFunc(d.Revisions, func(r *Revision) bool { return r.Pool.Number == number }); i >= 0 {
		return d.Revisions[i]
	}
	return nil
}

// Add makes latest the newest revision. That ends a hold, and serves at once unless the function has spec.rollout.
func (d *Draft) Add(latest *pool.Pool) {
	e, p := d.entry, *latest
	p.Number, p.Series, p.Revision = d.Newest.Number+1, d.version, d.version
	revision := &Revision{Pool: &p, Spec: e.Function.Spec, At: time.Now()}
	newest := Newest{Number: p.Number, Origin: Origin{e.specHash, codeOf(&p)}, Pool: p.ID, At: revision.At}
	if e.Build.Serving != nil && p.Spec.Code != nil {
		revision.Commit = e.Build.Serving.Commit
	}
	if d.Serving != nil {
		revision.Follows = d.Serving.Number
		if p.Series = d.Serving.Series; !e.isBuilt() {
			revision.Spec, newest.Definition = d.Find(d.Newest.Number).Spec, d.Newest.Definition
		}
	}
	switch isSame := newest.Definition == d.Newest.Definition; {
	case !isSame || p.ID == d.Newest.Pool:
		if revision.By = e.author(); !isSame {
			revision.At = time.UnixMicro(e.Revision)
		}
	case p.Spec.Code != nil && newest.Code != d.Newest.Code:
		revision.By = "its source"
	case newest.Code != d.Newest.Code:
		revision.By, newest.Replaced = "its image's tag", d.Newest.Pool
	default:
		revision.By, newest.Replaced = "what its pods are made from", d.Newest.Pool
	}
	d.Revisions, d.Newest, d.Hold, d.Detour = append(d.Revisions, revision), newest, nil, nil

	// A change of limits alone keeps its pool, and one of protocol would break the callers of either side.
	plan, earlier := revision.Spec.Rollout, d.Rollout
	if d.Rollout = nil; plan != nil && d.Serving != nil && p.ID != d.Serving.ID && p.Spec.TakesJobsOf(d.Serving.Spec) {
		canary := p
		canary.Canary = true
		d.Rollout = &Rollout{Canary: &canary, Steps: plan.Steps, Since: newest.At}
	} else {
		d.Serving = &p
	}
	if earlier != nil && earlier.Canary.ID != p.ID { // nothing judges that canary any longer
		d.Move(earlier.Canary)
	}
}

// author names who gave the function its definition.
func (e *Entry) author() string {
	if e.Source == SourceAPI {
		return cmp.Or(e.Function.Annotations[AnnotationAppliedBy], SourceAPI)
	}
	return e.owner()
}

// Serve gives a kept revision all new jobs, and ends a rollout, a hold or a detour.
func (d *Draft) Serve(r *Revision) {
	p := *r.Pool
	p.Revision, r.Rejection = d.version, ""
	d.Serving, d.Rollout, d.Hold, d.Detour = &p, nil, nil, nil
}

// Revert is [Draft.Serve] in place of the revisions that have jobs now, and holds until the function's origin changes.
// state and cause are as in [Hold].
func (d *Draft) Revert(to *Revision, state, cause string) {
	rejected := d.Serving
	if d.Rollout != nil {
		rejected = d.Rollout.Canary
	}
	if rejected.Number > to.Pool.Number {
		d.Find(rejected.Number).Rejection = cause
	}
	d.Serve(to)

	e, origin := d.entry, d.Newest.Origin
	if e.IsRedefined() { // the definition has no revision, as when its image does not exist
		origin = Origin{Definition: e.specHash}
		if e.Build.Serving != nil {
			origin.Code = e.Build.Serving.Artifact
		}
	} else if to.Pool.Number == d.Newest.Number {
		return
	}
	d.Hold = &Hold{Origin: origin, State: state, Cause: cause, Spec: to.Spec}
}

// Move has the jobs that wait in a pool run on the revision that serves. It reports whether they can.
func (d *Draft) Move(from *pool.Pool) bool {
	if !d.Serving.Spec.TakesJobsOf(from.Spec) {
		return false
	}
	d.Moves = slices.DeleteFunc(d.Moves, func(p *pool.Pool) bool { return p.ID == from.ID })
	if from.ID != d.Serving.ID {
		d.Moves = append(d.Moves, d.Serving.Running(from.ID, d.version-1))
	}
	return true
}

// QueueBehindMoved begins a [Detour] to those of the earlier destinations whose jobs have moved, and are due.
func (d *Draft) QueueBehindMoved(earlier Detour, due map[string]int64) {
	asMoved := func(p *pool.Pool) *pool.Pool {
		i := slices.IndexFunc(d.Moves, func(moved *pool.Pool) bool { return moved.ID == p.ID })
		if i < 0 || due[p.ID] == 0 {
			return nil
		}
		d.Moves[i].Revision = d.version
		moved := *d.Moves[i]
		moved.Limits.CacheTTL = 0 // what that pool has cached is another revision's
		return &moved
	}
	if earlier.Main, earlier.Canary = asMoved(earlier.Main), asMoved(earlier.Canary); earlier.Main != nil || earlier.Canary != nil {
		// Of two pools, that of the lower version goes first. Any jobs in the one that serves are the older.
		d.Detour, d.Serving.Revision = &earlier, d.version-1
	}
}

// EndDetour gives new jobs to the pool that serves.
func (d *Draft) EndDetour() { d.Detour, d.Serving.Revision = nil, d.version }

// trim drops the oldest revisions, but never the one that serves, and notes what the rest need.
func (d *Draft) trim() {
	for len(d.Revisions) > keptRevisions {
		oldest := slices.IndexFunc(d.Revisions, func(r *Revision) bool { return r.Pool.Number != d.Serving.Number })
		d.Revisions = slices.Delete(d.Revisions, oldest, oldest+1)
	}
	d.Moves = slices.DeleteFunc(d.Moves, func(p *pool.Pool) bool {
		return p.ID == d.Serving.ID || d.Rollout != nil && p.ID == d.Rollout.Canary.ID
	})
	d.Artifacts = nil
	for _, r := range d.Revisions {
		if code := r.Pool.Spec.Code; code != nil && !slices.Contains(d.Artifacts, code.Artifact) {
			d.Artifacts = append(d.Artifacts, code.Artifact)
		}
	}
}
