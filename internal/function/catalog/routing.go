package catalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// Routing says which of a function's revisions take its new jobs. Every role has it in memory. It is stored as JSON, and
// is zero until a role has first resolved the function.
type Routing struct {
	// Serving takes all new jobs, less a canary's share.
	Serving *pool.Pool `json:"serving"`
	Rollout *Rollout   `json:"rollout,omitempty"`
	Hold    *Hold      `json:"hold,omitempty"`
	Detour  *Detour    `json:"detour,omitempty"`
	// Moves are pools that must be opened as they are here, so that their waiting jobs run on another revision. They are
	// stored with the decision, so that a scheduler completes it if its maker dies.
	Moves []*pool.Pool `json:"moves,omitempty"`

	Newest Newest `json:"newest"`
	// Artifacts is the stored code that the kept revisions need.
	Artifacts []string `json:"artifacts,omitempty"`
}

// Newest is what tells the newest revision from a further one.
type Newest struct {
	Number int32 `json:"number"`
	Origin
	Pool string    `json:"pool"`
	At   time.Time `json:"at"`
	// Replaced is the pool of the revision before, if only something outside the catalog changed, such as an image's tag.
	Replaced string `json:"replaced,omitempty"`
}

// Origin is what a function's owner has given it.
type Origin struct {
	// Definition is a hash of the spec.
	Definition string `json:"definition"`
	// Code is the artifact of its source, or else its pinned image.
	Code string `json:"code,omitempty"`
}

// Rollout is one in progress.
type Rollout struct {
	Canary *pool.Pool             `json:"canary"`
	Steps  []v1alpha1.RolloutStep `json:"steps"`
	// Step is the index of the current one, which began at Since.
	Step  int       `json:"step"`
	Since time.Time `json:"since"`
	// Before is what the old revision had done when a scheduler first saw the rollout.
	Before *Counts `json:"before,omitempty"`
}

// Counts are a revision's calls, and those of them that failed.
type Counts struct {
	Calls    int64 `json:"calls"`
	Failures int64 `json:"failures"`
}

// Percent returns the canary's share of new jobs.
func (r *Rollout) Percent() int32 { return r.Steps[r.Step].Percent }

// StepEnds returns when the current step does, or false if it waits for a promotion.
func (r *Rollout) StepEnds() (time.Time, bool) {
	if length := r.Steps[r.Step].For; length != nil {
		return r.Since.Add(length.Duration), true
	}
	return time.Time{}, false
}

// Hold keeps an earlier revision serving, for as long as the function has the origin that it had then.
type Hold struct {
	Origin
	// State is [fnfleetv1.ReleaseRolledBack] or [fnfleetv1.ReleaseWithdrawn], and Cause says who did that, or why.
	State string `json:"state"`
	Cause string `json:"cause"`
	// Spec is that of the revision which serves.
	Spec v1alpha1.FunctionSpec `json:"spec"`
}

// Detour has new jobs go where they did before a rollback, while jobs that it has moved are due there. Those pools run the
// revision that serves, and so a new job queues behind the earlier ones of its key.
type Detour struct {
	// Canary gets the keys that the canary of a Number had at Percent, and Main all other jobs. Where one is nil, they
	// go to the pool that serves.
	Main    *pool.Pool `json:"main,omitempty"`
	Canary  *pool.Pool `json:"canary,omitempty"`
	Number  int32      `json:"number,omitempty"`
	Percent int32      `json:"percent,omitempty"`
}

// Destinations returns where new jobs go at present, as the [Detour] that would keep it so.
func (r *Routing) Destinations() Detour {
	switch {
	case r.Detour != nil:
		kept := *r.Detour
		kept.Main, kept.Canary = cmp.Or(kept.Main, r.Serving), cmp.Or(kept.Canary, r.Serving)
		return kept
	case r.Rollout != nil:
		return Detour{Main: r.Serving, Canary: r.Rollout.Canary, Number: r.Rollout.Canary.Number, Percent: r.Rollout.Percent()}
	}
	return Detour{Main: r.Serving, Canary: r.Serving}
}

// IsPinned reports whether new jobs do not simply go to the function as it is defined.
func (r *Routing) IsPinned() bool { return r.Hold != nil || r.Rollout != nil || r.Detour != nil }

// Pick returns the pool of a new job. Jobs that share a key stay on one side of a rollout: a key that the canary has, it
// also has at each later step.
func (r *Routing) Pick(key string) *pool.Pool {
	to := r.Destinations()
	if to.Percent == 0 || key == "" && r.Rollout == nil {
		return to.Main
	}
	draw := rand.Uint32() //nolint:gosec // it only shares jobs out
	if key != "" {
		// The number is hashed too, so that the same customers do not go first every time.
		sum := sha256.Sum256(fmt.Append(nil, to.Number, " ", key))
		draw = binary.BigEndian.Uint32(sum[:])
	}
	if int64(draw%100) < int64(to.Percent) {
		return to.Canary
	}
	return to.Main
}

// InForce returns the entry whose limits apply: this one or, after a rollback, that of the revision which serves.
func (e *Entry) InForce() *Entry {
	if e.Routing.Serving == nil || e.Routing.Hold == nil && e.Routing.Serving.Revision <= e.Revision {
		return e
	}
	inForce := e.Named(e.Function.Name)
	if inForce.Revision = e.Routing.Serving.Revision; e.Routing.Hold != nil {
		inForce.Function.Spec = e.Routing.Hold.Spec
	}
	return inForce
}

// Release returns the routing as the API shows it, or nil for a function with no revision.
func (e *Entry) Release() *fnfleetv1.Release {
	r := &e.Routing
	if r.Serving == nil {
		return nil
	}
	release := &fnfleetv1.Release{Revision: r.Serving.Number}
	switch {
	case r.Hold != nil:
		until := "the function is next deployed"
		if e.Source != SourceAPI {
			until = "its definition in " + e.owner() + " or its code next changes"
		}
		release.State = r.Hold.State
		release.Message = fmt.Sprintf("%s; revision %d serves until %s", r.Hold.Cause, r.Serving.Number, until)
	case r.Rollout != nil:
		release.State, release.Canary, release.Percent = fnfleetv1.ReleaseRollingOut, r.Rollout.Canary.Number, r.Rollout.Percent()
		release.Message = fmt.Sprintf("revision %d has %d%% of new jobs, at step %d of %d", release.GetCanary(), release.GetPercent(), r.Rollout.Step+1, len(r.Rollout.Steps))
		if ends, timed := r.Rollout.StepEnds(); timed {
			release.StepEndsAt = timestamppb.New(ends)
		} else {
			release.Message += ", until fnfleet promote"
		}
	}
	return release
}

// owner names the kind of the entry's source. The source itself, which may be a path, is only for administrators.
func (e *Entry) owner() string {
	switch {
	case e.Source == flagsSource:
		return "the command line"
	case strings.HasPrefix(e.Source, filePrefix):
		return "a file"
	}
	return "a resource"
}
