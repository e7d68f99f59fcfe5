package catalog

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

var (
	//go:embed build.lua
	buildSource string
	buildScript = redis.NewScript(buildSource)
	//go:embed turn.lua
	turnSource string
	turnScript = redis.NewScript(turnSource)
)

// ErrRedefined means that a function has been changed or deleted since its entry was read.
var ErrRedefined = errors.New("the function has been redefined")

// Build is where a function's source stands. It is stored as JSON.
type Build struct {
	// Revision is that of the definition which all but Serving describes.
	Revision int64                `json:"revision"`
	Phase    fnfleetv1.BuildPhase `json:"phase"`
	// Source identifies the newest revision of the source, which for Git is Commit.
	Source string `json:"source,omitempty"`
	Commit string `json:"commit,omitempty"`
	// Job builds what Key stands for, or did.
	Job string `json:"job,omitempty"`
	Key string `json:"key,omitempty"`

	// Reason and Message stand from a failure until a success, or until there is something new to try.
	Reason   string    `json:"reason,omitempty"`
	Message  string    `json:"message,omitempty"`
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retryAt,omitzero"`

	// Serving takes the calls, until Next has loaded in a pod.
	Serving *Release `json:"serving,omitempty"`
	Next    *Release `json:"next,omitempty"`
}

// Release is built code, and the definition that it was built for. So an edit that does not load takes nothing away.
type Release struct {
	// Spec has no Source.
	Spec     v1alpha1.FunctionSpec `json:"spec"`
	Artifact string                `json:"artifact"`
	Commit   string                `json:"commit,omitempty"`
}

// NewRelease returns the release of an artifact under the entry's definition.
func (e *Entry) NewRelease(artifact, commit string) *Release {
	r := &Release{Spec: e.Function.Spec, Artifact: artifact, Commit: commit}
	r.Spec.Source, r.Spec.Build, r.Spec.Matches = nil, nil, nil
	return r
}

// Released returns the entry as of a release. Its limits stay those of now.
func (e *Entry) Released(r *Release) *Entry {
	spec, now := r.Spec, &e.Function.Spec
	spec.Timeout, spec.MaxAttempts, spec.MaxQueued, spec.Cache, spec.Pods = now.Timeout, now.MaxAttempts, now.MaxQueued, now.Cache, now.Pods
	released := e.With(spec)
	released.Artifact = r.Artifact
	return released
}

// Progress returns the build as the API shows it, or nil for a function with no source.
func (e *Entry) Progress() *fnfleetv1.Build {
	if e.Function.Spec.Source == nil {
		return nil
	}
	b, progress := &e.Build, &fnfleetv1.Build{Phase: fnfleetv1.BuildPhase_BUILD_PHASE_PENDING, Revision: e.Revision}
	if b.Revision == e.Revision {
		progress.Phase, progress.Commit, progress.Job = b.Phase, b.Commit, b.Job
		if b.Reason != "" {
			progress.Error = &fnfleetv1.Error{Reason: b.Reason, Message: b.Message}
		}
	}
	if b.Serving != nil {
		progress.ServingCommit, progress.ServingArtifact = b.Serving.Commit, b.Serving.Artifact
	}
	return progress
}

// SetBuild records where an entry's source stands, or with nil forgets that. Unless log is nil, it replaces the last.
func (c *Catalog) SetBuild(ctx context.Context, e *Entry, b *Build, log *[]byte) error {
	args := []any{c.channel, e.Function.Name, e.Revision, ""}
	if b != nil {
		encoded, err := json.Marshal(b)
		if err != nil {
			return fmt.Errorf("encode the build of %q: %w", e.Function.Name, err)
		}
		args[3] = encoded
	}
	if log != nil {
		args = append(args, *log)
	}
	switch written, err := buildScript.Run(ctx, c.rdb, c.keys, args...).Bool(); {
	case err != nil:
		return fmt.Errorf("write the catalog in Redis: %w", err)
	case !written:
		return ErrRedefined
	}
	_, err := c.Refresh(ctx)
	return err
}

// BuildLog returns the log of a function's last build.
func (c *Catalog) BuildLog(ctx context.Context, name string) ([]byte, error) {
	log, err := c.rdb.HGet(ctx, c.keys[keyLogs], name).Bytes()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, fmt.Errorf("read the catalog in Redis: %w", err)
	}
	return log, nil
}

// LockBuild makes token the one that works on an entry's source, for ttl, or extends that. If it is not its turn,
// wait says when to ask again.
func (c *Catalog) LockBuild(ctx context.Context, e *Entry, token string, ttl time.Duration) (wait time.Duration, err error) {
	return c.turn(ctx, e, token, "take", ttl)
}

// UnlockBuild gives nobody a turn for the length of rest, unless the function is redefined.
func (c *Catalog) UnlockBuild(ctx context.Context, e *Entry, token string, rest time.Duration) error {
	_, err := c.turn(ctx, e, token, "end", rest)
	return err
}

func (c *Catalog) turn(ctx context.Context, e *Entry, token, mode string, d time.Duration) (time.Duration, error) {
	wait, err := turnScript.Run(ctx, c.rdb, []string{c.keys[keyEntries] + ":turn:" + e.Function.Name}, token, e.Revision, mode, max(d.Milliseconds(), 1)).Int64()
	if err != nil {
		return 0, fmt.Errorf("take a turn in Redis: %w", err)
	}
	return time.Duration(wait) * time.Millisecond, nil
}
