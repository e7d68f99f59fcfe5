package builder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// pathInterval is how often a folder is read again.
const pathInterval = time.Second

// pollInterval is 0 for a source that only a new definition can change.
func pollInterval(s *v1alpha1.Source) time.Duration {
	switch {
	case s.Git != nil:
		return s.Git.Interval.Duration
	case s.Path != "":
		return pathInterval
	}
	return 0
}

// backOff returns the pause after so many failures in a row. What lies with the code seldom passes, and costs a pod to try.
func backOff(reason string, failures int, interval time.Duration) time.Duration {
	first, longest := min(cmp.Or(interval, time.Hour), 5*time.Second), max(interval, 5*time.Minute)
	switch reason {
	case fnfleetv1.ReasonBuildFailed, fnfleetv1.ReasonLoadFailed, fnfleetv1.ReasonSourceInvalid:
		first, longest = time.Minute, time.Hour
	}
	return min(first<<min(failures-1, 16), longest)
}

// turn is one scheduler's work on a function. Build is what it has made of the entry's so far.
type turn struct {
	*builder
	catalog.Build
	entry *catalog.Entry
	// log, unless it is nil, is stored with the next change.
	log *[]byte
}

// run returns how long until the next turn.
func (t *turn) run(ctx context.Context) (time.Duration, error) {
	from := t.entry.Function.Spec.Source
	if from == nil {
		t.cancelJob(ctx)
		return 0, t.catalog.SetBuild(ctx, t.entry, nil, nil)
	}
	if t.Revision != t.entry.Revision {
		t.Build = catalog.Build{Revision: t.entry.Revision, Job: t.Job, Key: t.Key, Serving: t.Serving}
		if err := t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FETCHING); err != nil {
			return 0, err
		}
	}
	interval := pollInterval(from)
	revision, err := limited(ctx, t.looks, func(ctx context.Context) (source.Revision, error) {
		return source.Look(ctx, from, t.options())
	})
	switch {
	case err != nil:
		if t.Source != "" {
			t.Source, t.Failures = "", 0
		}
		if err = t.fail(ctx, err, interval); from.Path != "" {
			return interval, err // whoever edits a folder waits for it, and looking troubles no server
		}
		return time.Until(t.RetryAt), err
	case revision.ID != t.Source:
		t.Source, t.Commit, t.Reason, t.Message, t.Failures = revision.ID, revision.Commit, "", "", 0
	case t.Phase == fnfleetv1.BuildPhase_BUILD_PHASE_READY:
		return interval, nil
	case t.Phase == fnfleetv1.BuildPhase_BUILD_PHASE_FAILED && time.Now().Before(t.RetryAt):
		return t.untilRetry(interval), nil
	}

	if err = t.release(ctx, revision); err == nil {
		return interval, nil
	}
	err = t.fail(ctx, err, interval)
	return t.untilRetry(interval), err
}

// untilRetry also leaves time to see a new revision.
func (t *turn) untilRetry(interval time.Duration) time.Duration {
	wait := time.Until(t.RetryAt)
	return min(wait, cmp.Or(interval, wait))
}

func (t *turn) options() source.Options {
	options := runtimes.SourceOptions(&t.entry.Function.Spec)
	options.Secrets = t.Secrets
	return options
}

func (t *turn) enter(ctx context.Context, phase fnfleetv1.BuildPhase) error {
	t.Phase = phase
	err := t.catalog.SetBuild(ctx, t.entry, &t.Build, t.log)
	t.log = nil
	return err
}

// release makes a revision the one that serves.
func (t *turn) release(ctx context.Context, revision source.Revision) error {
	if err := t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FETCHING); err != nil {
		return err
	}
	if err := t.Resolver.CanRun(ctx, t.entry); err != nil {
		return err // before a build, which may take minutes
	}
	artifact, err := t.artifactOf(ctx, revision)
	if err != nil {
		return err
	}
	next := t.entry.NewRelease(artifact, revision.Commit)
	p, err := t.Resolver.Pool(ctx, t.entry.Released(next))
	if err != nil {
		return err
	}
	if serving, _ := t.Resolver.Peek(ctx, t.entry); serving == nil || serving.ID != p.ID {
		t.Next = next // or its pod would be collected
		if err := t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_LOADING); err != nil {
			return err
		}
		if err := t.Launcher.EnsureReadyPod(ctx, p); err != nil {
			return err
		}
	}
	ready := catalog.Build{Revision: t.Revision, Source: t.Source, Commit: t.Commit, Job: t.Job, Key: t.Key, Serving: next}
	t.Build, t.Phase = ready, fnfleetv1.BuildPhase_BUILD_PHASE_READY
	t.Log.Info("function released", "function", t.entry.Function.Name, "artifact", artifact, "commit", revision.Commit)
	return t.enter(ctx, t.Phase)
}

func (t *turn) fetch(ctx context.Context, revision source.Revision) ([]byte, error) {
	from := t.entry.Function.Spec.Source
	return limited(ctx, t.fetches, func(ctx context.Context) ([]byte, error) {
		if from.Upload == "" {
			return source.Fetch(ctx, from, revision, t.options())
		}
		code, err := t.Launcher.Artifacts.Get(ctx, from.Upload)
		if err != nil {
			return nil, problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "cannot fetch spec.source.upload: %v", err).
				WithFix("deploy or apply the function again")
		}
		return code, nil
	})
}

// fail records a failure of the function's. Any other error is Redis's, and is returned.
func (t *turn) fail(ctx context.Context, err error, interval time.Duration) error {
	cause := causeOf(err)
	if cause == nil || ctx.Err() != nil {
		return err
	}
	// Whoever shows the message names the function.
	message := strings.TrimPrefix(cause.GetMessage(), "function "+t.entry.Function.Name+": ")
	if rest, named := strings.CutPrefix(message, "function "+t.entry.Function.Name+" "); named {
		message = "it " + rest
	}
	t.Reason, t.Message, t.Next = cause.GetReason(), strings.ToValidUTF8(message, "\uFFFD"), nil
	if was := t.entry.Progress().GetError(); was.GetMessage() != t.Message {
		t.Log.Warn("cannot release a function", "function", t.entry.Function.Name, "reason", t.Reason, "error", t.Message)
	} else if t.entry.Function.Spec.Source.Path != "" && t.Source == "" {
		return nil // no news, and no back-off to count for
	}
	t.Failures++
	t.RetryAt = time.Now().Add(backOff(t.Reason, t.Failures, interval))
	return t.enter(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FAILED)
}

func causeOf(err error) *fnfleetv1.Error {
	if errors.Is(err, store.ErrTooManyPools) || errors.Is(err, store.ErrTooManyBytes) {
		return &fnfleetv1.Error{Reason: fnfleetv1.ReasonPodStartFailed, Message: err.Error() + "; wait until results have expired, or raise --max-pools"}
	}
	return resolve.Cause(err)
}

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
