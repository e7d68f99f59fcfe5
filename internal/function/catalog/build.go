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
	//go:embed lock.lua
	lockSource string
	lockScript = redis.NewScript(lockSource)
)

// ErrRedefined means that a function has been changed or deleted since its entry was read.
var ErrRedefined = errors.New("the function has been redefined")

// Build is the progress of a function's source towards a release. It is stored as JSON.
type Build struct {
	// Revision is the definition's revision that the other fields describe. Serving may be from an older one.
	Revision int64                `json:"revision"`
	Phase    fnfleetv1.BuildPhase `json:"phase"`
	// Source identifies the newest revision of the source, which for Git is Commit.
	Source string `json:"source,omitempty"`
	Commit string `json:"commit,omitempty"`
	// Job is the id of the latest build job, and Key is the hash of its inputs.
	Job string `json:"job,omitempty"`
	Key string `json:"key,omitempty"`

	// Reason and Message describe the last failure. A success, a new definition or a new revision of the source clears them.
	Reason   string    `json:"reason,omitempty"`
	Message  string    `json:"message,omitempty"`
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retryAt,omitzero"`

	// Serving takes the calls, until Next has loaded in a pod.
	Serving *Release `json:"serving,omitempty"`
	Next    *Release `json:"next,omitempty"`
}

// Release is built code, and the definition that it was built for. It keeps its own copy of that definition, so that it
// can go on serving after an edit that fails to load.
type Release struct {
	// Spec has no Source.
	Spec     v1alpha1.FunctionSpec `json:"spec"`
	Artifact string                `json:"artifact"`
	Commit   string                `json:"commit,omitempty"`
}

// NewRelease returns the release of an artifact under the entry's definition.
func (e *Entry) NewRelease(artifact, commit string) *Release {
	r := &Release{Spec: e.Function.Spec, Artifact: artifact, Commit: commit}
	r.Spec.Source, r.Spec.Build, r.Spec.Matches, r.Spec.Schedules = nil, nil, nil, nil
	return r
}

// Released returns the entry with a release's code and spec, but with the limits of the current definition.
func (e *Entry) Released(r *Release) *Entry {
	spec, now := r.Spec, &e.Function.Spec
	spec.Timeout, spec.MaxAttempts, spec.MaxQueued, spec.Cache, spec.Pods = now.Timeout, now.MaxAttempts, now.MaxQueued, now.Cache, now.Pods
	spec.Keep, spec.Retry, spec.Rate, spec.PerKey = now.Keep, now.Retry, now.Rate, now.PerKey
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

// SetBuild stores an entry's build, or removes it if b is nil. Unless log is nil, it replaces the stored build log.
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

// LockBuild takes or renews a function's build lock for token, for ttl. It returns 0 if token now holds the lock, and
// otherwise how long to wait before asking again.
func (c *Catalog) LockBuild(ctx context.Context, e *Entry, token string, ttl time.Duration) (wait time.Duration, err error) {
	return c.runLockScript(ctx, e, token, "lock", ttl)
}

// UnlockBuild releases the build lock. Nobody can take it during the cooldown, unless the function is redefined.
func (c *Catalog) UnlockBuild(ctx context.Context, e *Entry, token string, cooldown time.Duration) error {
	_, err := c.runLockScript(ctx, e, token, "unlock", cooldown)
	return err
}

func (c *Catalog) runLockScript(ctx context.Context, e *Entry, token, mode string, d time.Duration) (time.Duration, error) {
	key := c.keys[keyEntries] + ":turn:" + e.Function.Name
	wait, err := lockScript.Run(ctx, c.rdb, []string{key}, token, e.Revision, mode, max(d.Milliseconds(), 1)).Int64()
	if err != nil {
		return 0, fmt.Errorf("%s the build in Redis: %w", mode, err)
	}
	return time.Duration(wait) * time.Millisecond, nil
}
