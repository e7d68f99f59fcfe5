package builder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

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

const (
	// pathInterval is how often a folder is read again.
	pathInterval = time.Second
	// queueTime is how long a build may wait for a pod.
	queueTime = 10 * time.Minute
	// keepJob is how long a build's job is listed. Its log stays with the function.
	keepJob = time.Hour
	// maxJobBytes bounds the logs that one function's builds hold.
	maxJobBytes = 64 << 20
)

// attempt is one try at releasing a function's newest source, made under the build lock.
type attempt struct {
	*builder
	// Build starts as a copy of the entry's. The attempt changes it, and [attempt.save] stores it.
	catalog.Build
	entry *catalog.Entry
	// log, unless it is nil, replaces the stored build log at the next save.
	log *[]byte
}

// run polls the source, and releases a revision that is new or due for a retry. It returns the time until the next attempt.
func (a *attempt) run(ctx context.Context) (time.Duration, error) {
	from := a.entry.Function.Spec.Source
	if from == nil {
		a.cancelJob(ctx)
		return 0, a.catalog.SetBuild(ctx, a.entry, nil, nil)
	}
	if a.Revision != a.entry.Revision {
		a.Build = catalog.Build{Revision: a.entry.Revision, Job: a.Job, Key: a.Key, Serving: a.Serving}
		if err := a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FETCHING); err != nil {
			return 0, err
		}
	}
	interval := pollInterval(from)
	revision, err := limited(ctx, a.polls, func(ctx context.Context) (source.Revision, error) {
		return source.Look(ctx, from, a.sourceOptions())
	})
	switch {
	case err != nil:
		if a.Source != "" {
			a.Source, a.Failures = "", 0
		}
		err = a.fail(ctx, err, interval)
		if from.Path != "" {
			return interval, err // no backoff: someone is waiting for an edit to work, and a folder is cheap to read
		}
		return time.Until(a.RetryAt), err
	case revision.ID != a.Source:
		a.Source, a.Commit, a.Reason, a.Message, a.Failures = revision.ID, revision.Commit, "", "", 0
	case a.Phase == fnfleetv1.BuildPhase_BUILD_PHASE_READY:
		return interval, nil
	case a.Phase == fnfleetv1.BuildPhase_BUILD_PHASE_FAILED && time.Now().Before(a.RetryAt):
		return a.untilRetryOrPoll(interval), nil
	}

	if err = a.release(ctx, revision); err == nil {
		return interval, nil
	}
	err = a.fail(ctx, err, interval)
	return a.untilRetryOrPoll(interval), err
}

// release builds a revision, has a pod load it, and makes it the one that serves.
func (a *attempt) release(ctx context.Context, revision source.Revision) error {
	if err := a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FETCHING); err != nil {
		return err
	}
	if err := a.Resolver.CanRun(ctx, a.entry); err != nil {
		return err // before a build, which may take minutes
	}
	code, err := a.fetch(ctx, revision)
	if err != nil {
		return err
	}
	artifact, err := a.build(ctx, code)
	if err != nil {
		return err
	}
	next := a.entry.NewRelease(artifact, revision.Commit)
	p, err := a.Resolver.Pool(ctx, a.entry.Released(next))
	if err != nil {
		return err
	}
	if serving, _ := a.Resolver.Latest(ctx, a.entry); serving == nil || serving.ID != p.ID {
		a.Next = next // keeps the scheduler from collecting the new pod as a superseded pool's
		if err := a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_LOADING); err != nil {
			return err
		}
		p.Revision = max(p.Revision, a.catalog.Current().Version()) // a rollback may have given this pool another spec
		if err := a.Launcher.EnsureReadyPod(ctx, p); err != nil {
			return err
		}
	}
	a.Build = catalog.Build{Revision: a.Revision, Source: a.Source, Commit: a.Commit, Job: a.Job, Key: a.Key, Serving: next}
	a.Log.Info("function released", "function", a.entry.Function.Name, "artifact", artifact, "commit", revision.Commit)
	if err := a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_READY); err != nil {
		return err
	}
	if e := a.catalog.Current().ByName(a.entry.Function.Name); e != nil {
		_, _ = a.Resolver.Record(ctx, e) // or else the next job or tick makes it a revision
	}
	return nil
}

func (a *attempt) fetch(ctx context.Context, revision source.Revision) ([]byte, error) {
	from := a.entry.Function.Spec.Source
	return limited(ctx, a.fetches, func(ctx context.Context) ([]byte, error) {
		if from.Upload == "" {
			return source.Fetch(ctx, from, revision, a.sourceOptions())
		}
		code, err := a.Launcher.Artifacts.Get(ctx, from.Upload)
		if err != nil {
			return nil, problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "cannot fetch spec.source.upload: %v", err).
				WithFix("deploy or apply the function again")
		}
		return code, nil
	})
}

// build returns the artifact that pods load for code. It runs a build job, unless the code needs none or has been built before.
func (a *attempt) build(ctx context.Context, code []byte) (string, error) {
	p, err := a.Resolver.Build(ctx, a.entry, code)
	if err != nil {
		return "", err
	}
	if key := buildKey(p, code); key != a.Key {
		a.cancelJob(ctx)
		a.Key, a.Job, a.log = key, "", new([]byte)
	}
	if p != nil {
		if built, err := a.Launcher.Artifacts.Find(ctx, a.Key); !errors.Is(err, artifact.ErrNotFound) {
			if err == nil && a.Job != "" {
				_, _ = a.awaitJob(ctx) // only for the log, because the job may have ended between two attempts
			}
			return built, cannotStore(err)
		}
	}
	stored, err := a.Launcher.Artifacts.Put(ctx, "", code)
	if err != nil || p == nil {
		return stored, cannotStore(err)
	}
	if err := a.submitJob(ctx, p, stored); err != nil {
		return "", err
	}
	return a.awaitJob(ctx)
}

// submitJob starts a build job, unless that of an earlier attempt still runs. It saves the job's id first, so that a crash
// leaves no job that the next attempt cannot find.
func (a *attempt) submitJob(ctx context.Context, p *pool.Pool, stored string) error {
	switch job, err := a.Store.Get(ctx, a.Job, store.Summary, ""); {
	case err == nil && !job.GetState().Ended() && a.Job[:pool.IDLength] == p.ID:
		return a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_BUILDING)
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	}
	a.cancelJob(ctx)
	a.Job = store.NewJobID(p.ID)
	if err := a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_BUILDING); err != nil {
		return err
	}
	order, _ := json.Marshal(pool.BuildOrder{Source: stored, Key: a.Key}) // strings always encode
	return a.Store.Submit(ctx, store.Submission{
		ID: a.Job, Pool: p, Input: order, Timeout: p.Limits.Timeout, Deadline: p.Limits.Timeout + queueTime,
		MaxOutput: bundle.MaxSize, Retention: store.Retention{Succeeded: keepJob, Failed: keepJob, MaxBytes: maxJobBytes},
	})[0].Err
}

// awaitJob polls the build job until it ends, and returns the artifact that it built.
func (a *attempt) awaitJob(ctx context.Context) (string, error) {
	pauses := backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, Multiplier: 1.25, MaxInterval: 250 * time.Millisecond}
	for sleep.For(ctx, pauses.NextBackOff()) {
		job, err := a.Store.Get(ctx, a.Job, store.WithOutput, "")
		if err != nil {
			return "", err
		}
		switch cause := job.GetError(); {
		case job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED:
			a.log = &job.Log
			return string(job.Output), nil
		case job.GetState().Ended():
			a.log = &job.Log
			return "", buildFailure(a.entry.Function.Name, job.Job)
		case cause != nil && cause.GetReason() != a.Reason:
			a.Reason, a.Message = cause.GetReason(), "the build waits: "+cause.GetMessage()
			if err := a.save(ctx, a.Phase); err != nil {
				return "", err
			}
		}
	}
	if a.catalog.Current().ByName(a.entry.Function.Name) == nil {
		a.cancelJob(ctx)
	}
	return "", ctx.Err()
}

// cancelJob ends a build whose result nobody wants.
func (a *attempt) cancelJob(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, _ = a.Store.Cancel(ctx, a.Job, "its source is no longer the function's") // if this fails, the job's timeout ends it
}

// fail records an error that has a public reason as the function's failure, and sets the time of the retry. Any other error
// comes from Redis or from a cancellation, and is returned.
func (a *attempt) fail(ctx context.Context, err error, interval time.Duration) error {
	if errors.Is(err, store.ErrTooManyPools) || errors.Is(err, store.ErrTooManyBytes) {
		err = problem.Errorf(fnfleetv1.ReasonPodStartFailed, "%w", err).WithFix("wait until results have expired, or raise --max-pools")
	}
	cause := resolve.Cause(err)
	if cause == nil || ctx.Err() != nil {
		return err
	}
	a.Reason, a.Message, a.Next = cause.GetReason(), cause.GetMessage(), nil
	if was := a.entry.Progress().GetError(); was.GetMessage() != a.Message {
		a.Log.Warn("cannot release a function", "function", a.entry.Function.Name, "reason", a.Reason, "error", a.Message)
	} else if a.entry.Function.Spec.Source.Path != "" && a.Source == "" {
		return nil // the folder is still unreadable, and folders have no backoff, so there is nothing new to save
	}
	a.Failures++
	a.RetryAt = time.Now().Add(retryDelay(a.Reason, a.Failures, interval))
	return a.save(ctx, fnfleetv1.BuildPhase_BUILD_PHASE_FAILED)
}

// save stores the attempt's progress in the catalog, as being in phase.
func (a *attempt) save(ctx context.Context, phase fnfleetv1.BuildPhase) error {
	a.Phase = phase
	err := a.catalog.SetBuild(ctx, a.entry, &a.Build, a.log)
	a.log = nil
	return err
}

// untilRetryOrPoll returns the time until the retry or, if that is sooner, until the next poll for a new revision.
func (a *attempt) untilRetryOrPoll(interval time.Duration) time.Duration {
	wait := time.Until(a.RetryAt)
	return min(wait, cmp.Or(interval, wait))
}

func (a *attempt) sourceOptions() source.Options {
	options := runtimes.SourceOptions(&a.entry.Function.Spec)
	options.Secrets = a.Secrets
	return options
}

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

// retryDelay returns the pause after a number of failures in a row. It replays the backoff from its start, because the
// count comes from Redis and another scheduler may have made the earlier attempts.
func retryDelay(reason string, failures int, interval time.Duration) (delay time.Duration) {
	first, longest := min(cmp.Or(interval, time.Hour), 5*time.Second), max(interval, 5*time.Minute)
	switch reason {
	case fnfleetv1.ReasonBuildFailed, fnfleetv1.ReasonLoadFailed, fnfleetv1.ReasonSourceInvalid:
		first, longest = time.Minute, time.Hour // broken code seldom works the next time, and each try costs a pod
	}
	delays := backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}
	for range failures {
		delay = delays.NextBackOff()
	}
	return delay
}

// buildKey hashes all the inputs of a build, so that an equal build is not repeated. It is "" if there is no build.
func buildKey(p *pool.Pool, code []byte) string {
	if p == nil {
		return ""
	}
	inputs := []any{p.Spec.Function, p.Spec.Image(), p.Spec.Command, p.Spec.Env, sha256.Sum256(code)}
	if c := p.Spec.Container; c != nil {
		inputs = append(inputs, c.Platform, c.Env)
	}
	encoded, _ := json.Marshal(inputs) // the same values were encoded for the pool's id
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

func buildFailure(function string, job *fnfleetv1.Job) error {
	switch failure := problem.FromProto(job.GetError()); {
	case failure.Reason == fnfleetv1.ReasonCancelled:
		return problem.Errorf(fnfleetv1.ReasonBuildFailed, "the build was cancelled")
	case len(job.GetLog()) > 0:
		return failure.WithFix("see its log with fnfleet build-log %s", function)
	default:
		return failure
	}
}

func cannotStore(err error) error {
	if err == nil {
		return nil
	}
	return problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "cannot store the function's code: %v", err)
}
