package builder

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
