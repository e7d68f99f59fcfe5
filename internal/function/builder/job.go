package builder

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	// queueTime is how long a build may wait for a pod.
	queueTime = 10 * time.Minute
	// keepJob is how long a build's job is listed. Its log stays with the function.
	keepJob = time.Hour
	// maxJobBytes bounds the logs that one function's builds hold.
	maxJobBytes = 64 << 20
	// longestJobPause is the most time between two looks at a build's job.
	longestJobPause = 250 * time.Millisecond
)

// artifactOf returns where a revision is stored as pods load it, and has it built unless it has been.
func (t *turn) artifactOf(ctx context.Context, revision source.Revision) (string, error) {
	code, err := t.fetch(ctx, revision)
	if err != nil {
		return "", err
	}
	p, err := t.Resolver.Build(ctx, t.entry, code)
	if err != nil {
		return "", err
	}
	if key := keyOf(p, code); key != t.Key {
		t.cancelJob(ctx)
		t.Key, t.Job, t.log = key, "", new([]byte)
	}
	if p != nil {
		if built, err := t.Launcher.Artifacts.Find(ctx, t.Key); !errors.Is(err, artifact.ErrNotFound) {
			if err == nil && t.Job != "" {
				_, _ = t.await(ctx) // for its log, as it may have ended between two turns
			}
			return built, storeFault(err)
		}
	}
	stored, err := t.Launcher.Artifacts.Put(ctx, "", code)
	if err != nil || p == nil {
		return stored, storeFault(err)
	}
	if err := t.submit(ctx, p, stored); err != nil {
		return "", err
	}
	return t.await(ctx)
}

func storeFault(err error) error {
	if err == nil {
		return nil
	}
	return problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "cannot store the function's code: %v", err)
}

// keyOf hashes all that a build's result comes of. It is "" if there is no build.
func keyOf(p *pool.Pool, code []byte) string {
	if p == nil {
		return ""
	}
	recipe := []any{p.Spec.Function, p.Spec.Image(), p.Spec.Command, p.Spec.Env, sha256.Sum256(code)}
	if c := p.Spec.Container; c != nil {
		recipe = append(recipe, c.Platform, c.Env)
	}
	encoded, _ := json.Marshal(recipe) // as in a pool's id
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

// submit goes on with the job of an earlier turn, if that still runs. The id is recorded first, so no job is left unknown.
func (t *turn) submit(ctx context.Context, p *pool.Pool, stored string) error {
	switch job, err := t.Store.Get(ctx, t.Job, store.Summary, ""); {
	case err == nil && !job.GetState().Ended() && t.Job[:pool.IDLength] == p.ID:
		return t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_BUILDING)
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	}
	t.cancelJob(ctx)
	t.Job = store.NewJobID(p.ID)
	if err := t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_BUILDING); err != nil {
		return err
	}
	order, _ := json.Marshal(pool.BuildOrder{Source: stored, Key: t.Key}) // strings always encode
	return t.Store.Submit(ctx, store.Submission{
		ID: t.Job, Pool: p, Input: order, Timeout: p.Limits.Timeout, Deadline: p.Limits.Timeout + queueTime,
		Keep: keepJob, KeepSuccess: keepJob, MaxOutput: bundle.MaxSize, MaxPoolBytes: maxJobBytes,
	})[0].Err
}

// await returns the artifact that the job has built.
func (t *turn) await(ctx context.Context) (string, error) {
	for pause := 10 * time.Millisecond; sleep.For(ctx, pause); pause = min(pause*5/4, longestJobPause) {
		job, err := t.Store.Get(ctx, t.Job, store.WithOutput, "")
		if err != nil {
			return "", err
		}
		switch cause := job.GetError(); {
		case job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED:
			t.log = &job.Log
			return string(job.Output), nil
		case job.GetState().Ended():
			t.log = &job.Log
			return "", buildFault(t.entry.Function.Name, job.Job)
		case cause != nil && cause.GetReason() != t.Reason:
			t.Reason, t.Message = cause.GetReason(), "the build waits: "+cause.GetMessage()
			if err := t.enter(ctx, t.Phase); err != nil {
				return "", err
			}
		}
	}
	if t.catalog.Current().ByName(t.entry.Function.Name) == nil {
		t.cancelJob(ctx)
	}
	return "", ctx.Err()
}

func buildFault(function string, job *fnfleetv1.Job) error {
	reason, message := job.GetError().GetReason(), job.GetError().GetMessage()
	if len(job.GetLog()) > 0 {
		message += fmt.Sprintf("; see its log with fnfleet build-log %s", function)
	}
	if reason == fnfleetv1.ReasonCancelled {
		reason, message = fnfleetv1.ReasonBuildFailed, "the build was cancelled"
	}
	return problem.Errorf(problem.Reason(reason), "%s", message)
}

// cancelJob ends a build whose result nobody wants.
func (t *turn) cancelJob(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, _ = t.Store.Cancel(ctx, t.Job, "its source is no longer the function's") // or else it has its timeout
}
