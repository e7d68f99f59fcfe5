package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/pipeline"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/retry"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// This file moves a pipeline's job, the parent, from step to step. Nothing of it is held between two moves: the outbox has
// any dispatcher make the next, when the parent has started or a child has ended. job_pipeline.go in the store has the records.

const (
	// A fan-out is submitted, and its outputs are stored, in pieces of at most so many jobs and about so many bytes.
	pieceJobs, pieceBytes = 500, 1 << 20
	// gatherPause lets the children of a wide step end in batches.
	gatherPause = 10 * time.Millisecond
)

// parentRun is one move of a parent.
type parentRun struct {
	*Service
	*store.Pipeline
	function string
	steps    []v1alpha1.Step
}

// digestWithSteps extends the digest of a pipeline's job by all that its steps run, so that no cached result outlasts a
// change to one. It gives "", and so no cache, while that is not known.
func (s *Service) digestWithSteps(ctx context.Context, sub *store.Submission) string {
	pools, err := s.cfg.Resolver.StepPools(ctx, sub.Pool.Spec.Steps)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %t %q", sub.Digest, pools, sub.Parent.AsHTTP, sub.Parent.ContentType)))
}

// followPipelines does what follows for pipelines from jobs of one group. See [groupOf].
func (s *Service) followPipelines(ctx context.Context, jobs []*store.Job) (err error) {
	var children []*store.Job
	for _, job := range jobs {
		switch state, steps := job.GetState(), job.GetSteps(); {
		case !state.Ended():
			err = errors.Join(err, s.moveParent(ctx, job.GetId(), 0, (*parentRun).resume))
			continue
		case state != fnfleetv1.JobState_JOB_STATE_SUCCEEDED && len(steps) > 0:
			last := steps[len(steps)-1]
			err = errors.Join(err, s.cfg.Store.CancelChildren(ctx, last.GetJob(), int(last.GetJobs()), "its pipeline's job "+job.GetId()+" has ended"))
		}
		if job.GetParent() != "" {
			children = append(children, job)
		}
	}
	if len(children) == 0 {
		return err
	}
	var largest int64
	for _, child := range children {
		largest = max(largest, child.GetOutputSize())
	}
	return errors.Join(err, s.moveParent(ctx, children[0].GetParent(), largest, func(r *parentRun, ctx context.Context) error {
		return r.collect(ctx, children)
	}))
}

// moveParent reads a parent, and makes a move once there is memory for its data and for further bytes.
func (s *Service) moveParent(ctx context.Context, id string, further int64, move func(*parentRun, context.Context) error) error {
	p, err := s.cfg.Store.Pipeline(ctx, id)
	if err != nil {
		return ignoreMovedOn(err)
	}
	var own *pool.Pool
	if entry := s.cfg.Catalog.Current().ByPool(p.PoolID()); entry != nil && p.Runs == "" {
		own = entry.Pool
	} else if own, err = s.cfg.Store.PoolAs(ctx, p.PoolID(), p.Runs); err != nil {
		return ignoreMovedOn(err)
	}
	bytes := min(p.Bytes+further, s.cfg.MaxPayload)
	if p.HasBlob { // the step may need it whole
		bytes = s.cfg.MaxPayload
	}
	if err := s.outbox.memory.Acquire(ctx, bytes); err != nil {
		return err
	}
	defer s.outbox.memory.Release(bytes)
	return ignoreMovedOn(move(&parentRun{s, p, own.Spec.Function, own.Spec.Steps}, ctx))
}

func ignoreMovedOn(err error) error {
	if errors.Is(err, store.ErrMovedOn) || errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// resume makes whichever move a parent's record calls for.
func (r *parentRun) resume(ctx context.Context) error {
	if !r.Running {
		return nil
	}
	if time.Now().After(r.TimesOut) {
		return r.fail(ctx, store.Outcome{Reason: fnfleetv1.ReasonTimeout}, "did not end within the pipeline's timeout of %s; raise the job's timeout or spec.timeout", r.Timeout)
	}
	stage, err := r.cfg.Store.Stage(ctx, r.Pipeline)
	switch {
	case err != nil:
		return err
	case !r.Begun || r.Width == 0:
		return r.begin(ctx, r.Step, stage, r.ContentType, store.Outcome{})
	case len(stage.Outputs) < r.Width:
		inputs, err := r.inputs(ctx, r.Step, stage)
		if mayPass(err) {
			return err
		} else if err != nil {
			return r.failStep(ctx, err)
		}
		return r.launch(ctx, stage, inputs)
	}
	array, err := pipeline.Gather(stage.Outputs, r.Child.MaxOutput)
	if err != nil {
		return r.failStep(ctx, err)
	}
	return r.begin(ctx, r.Step+1, store.Stage{Input: array}, pipeline.JSON, store.Outcome{})
}

// begin starts a step or, after the last, ends the parent. last has the log and the like of the step before.
func (r *parentRun) begin(ctx context.Context, step int, stage store.Stage, contentType string, last store.Outcome) error {
	if step == len(r.steps) {
		if last.Verdict, last.Output, last.OutputBlob = store.Succeeded, stage.Input, stage.Blob; r.AsHTTP && last.HTTP == nil {
			if stage.Blob != nil {
				contentType = cmp.Or(contentType, pipeline.Bytes)
			}
			header := &fnfleetv1.HTTPHeader{Name: "Content-Type", Value: []byte(pipeline.ContentType(contentType, stage.Input))}
			last.HTTP = &fnfleetv1.HTTPResponse{Status: http.StatusOK, Headers: []*fnfleetv1.HTTPHeader{header}}
		}
		_, err := r.cfg.Store.FinishPipeline(ctx, r.Pipeline, last)
		return err
	}

	inputs, refusal := r.inputs(ctx, step, stage)
	if mayPass(refusal) {
		return refusal
	}
	if refusal == nil && len(inputs) == 0 {
		return r.begin(ctx, step+1, store.Stage{Input: []byte("[]")}, pipeline.JSON, store.Outcome{})
	}
	if refusal == nil {
		name := r.steps[step].Function
		job := resolve.Job{Name: name, Input: inputs[0], OnlyDefined: !pool.IsImage(name), Key: r.Child.FairKey}
		if stage.Pool, refusal = r.poolFor(ctx, job, time.Now()); refusal != nil {
			if refusal = resolveError(ctx, job, refusal); mayPass(refusal) {
				return refusal
			}
		}
	}

	// A step that cannot run is recorded too, so that a retry goes on from it.
	functions := make([]string, step+1)
	for i := range functions {
		functions[i] = r.steps[i].Function
	}
	if refusal != nil {
		stage.Pool, inputs = nil, nil
	}
	if err := r.cfg.Store.BeginStep(ctx, r.Pipeline, functions, stage, contentType, len(inputs)); err != nil {
		return err
	}
	if refusal != nil {
		return r.failStep(ctx, refusal)
	}
	return r.launch(ctx, stage, inputs)
}

// inputs returns the input of each job of a step. A blob is read only if the step may need it whole. Otherwise its one input is nil.
func (r *parentRun) inputs(ctx context.Context, step int, stage store.Stage) ([][]byte, error) {
	each, name := r.steps[step].Each, r.steps[step].Function
	switch {
	case stage.Blob == nil:
	case each && stage.Blob.Size > r.cfg.MaxPayload:
		return nil, problem.Errorf(problem.InvalidArgument, "it has each, and its input of %s is over the %s that an array may have", bytesText(stage.Blob.Size), bytesText(r.cfg.MaxPayload)).
			WithFix("have the elements name their data, or raise --max-message")
	case each || stage.Blob.Size <= r.heldUpTo(ctx, resolve.Job{Name: name, OnlyDefined: !pool.IsImage(name)}):
		// The parent, or the child that has just ended, keeps the blob meanwhile.
		reader, err := r.cfg.Store.Blobs().Reader(ctx, stage.Blob)
		if err != nil {
			return nil, err
		}
		if stage.Input, err = readBlob(reader, stage.Blob.Size); err != nil {
			return nil, err
		}
	}
	return pipeline.Inputs(r.steps[step], stage.Input)
}

// mayPass tells the refusals that a parent waits out.
func mayPass(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.ResourceExhausted || code == codes.DeadlineExceeded || code == codes.Canceled
}

// launch submits the children that may not exist yet, as far as their function takes them.
func (r *parentRun) launch(ctx context.Context, stage store.Stage, inputs [][]byte) error {
	for next, blocked := r.Launched, false; ; {
		var piece []store.Submission
		for bytes := 0; next < r.Width && len(piece) < pieceJobs && bytes < pieceBytes; next++ {
			if _, done := stage.Outputs[next]; !done {
				child, err := r.child(stage, next, inputs[next])
				if err != nil {
					return r.failStep(ctx, err)
				}
				piece, bytes = append(piece, child), bytes+len(child.Input)
			}
		}
		if err := r.resumeNested(ctx, piece); err != nil {
			return err
		}
		for i, accepted := range r.enqueue(ctx, piece...) {
			if accepted.Err != nil && !blocked {
				next, blocked = piece[i].Lineage.Element, true
				r.cfg.Log.Debug("a step waits to be accepted", "job", r.ID, "error", accepted.Err)
			}
		}

		err := r.cfg.Store.Launched(ctx, r.Pipeline, next, blocked)
		if errors.Is(err, store.ErrMovedOn) { // the parent may have been cancelled before these children existed
			return r.cfg.Store.CancelChildren(ctx, r.FirstChild, r.Width, "its pipeline's job "+r.ID+" has ended")
		}
		if err != nil || blocked || next == r.Width {
			return err
		}
	}
}

// resumeNested has children that are pipelines go on from where those of the step's last try had got to.
func (r *parentRun) resumeNested(ctx context.Context, children []store.Submission) error {
	if r.ChildBefore == "" || len(children) == 0 || !children[0].Pool.Spec.IsPipeline() {
		return nil
	}
	ids := make([]string, len(children))
	for i := range children {
		ids[i] = store.ChildID(r.ChildBefore, children[i].Lineage.Element)
	}
	for i, before := range r.cfg.Store.Originals(ctx, ids...) {
		if before.Err == nil && before.Failed {
			children[i].Resume(&before, true)
		} else if before.Err != nil && !errors.Is(before.Err, store.ErrNotFound) {
			return before.Err
		}
	}
	return nil
}

// child is [Service.admit] for an element of the current step. Whoever may call a pipeline needs no right to its steps.
func (r *parentRun) child(stage store.Stage, element int, input []byte) (store.Submission, error) {
	sub, p := r.Child, stage.Pool
	sub.ID, sub.Pool, sub.Input, sub.Timeout = store.ChildID(r.FirstChild, element), p, input, p.Limits.Timeout
	sub.Lineage, sub.FollowUp, sub.Listener = store.Lineage{Parent: r.ID, Token: r.Token, Element: element}, true, r.inbox.name
	sub.Labels = map[string]string{fnfleetv1.LabelParent: r.ID}
	// The parent's deadline comes first. The child's record outlasts any move that could submit it again.
	sub.Deadline, sub.BoundFor = max(0, time.Until(r.Deadline))+deadlineSlack, followUpTimeout+bindingSlack
	if p.Spec.IsPipeline() {
		sub.Retry = store.NewTimeout // so that it keeps what a retry resumes from
	}
	spec := &fnfleetv1.JobSpec{ContentType: r.ContentType}
	switch {
	case r.steps[r.Step].Each: // the outputs are gathered whole
		spec.ContentType, sub.Streaming = pipeline.JSON, store.Streaming{}
	case stage.Blob != nil && p.Spec.Streams() && (input == nil || p.Limits.CacheTTL == 0):
		sub.Input, sub.InputBlob = nil, stage.Blob
	case stage.Blob != nil && input == nil:
		return sub, r.notStreamed(p, stage.Blob.Size)
	case p.Spec.IsHTTP():
		spec.ContentType = pipeline.ContentType(r.ContentType, input)
	}
	err := r.prepareInput(&sub, spec, Hints{})
	return sub, err
}

// collect takes in children that have ended.
func (r *parentRun) collect(ctx context.Context, children []*store.Job) error {
	var (
		failed  *store.Job
		outputs = map[int][]byte{}
		bytes   int
	)
	for _, child := range children {
		if child.Lineage.Token != r.Token || failed != nil && child.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			continue
		}
		child, err := r.whole(ctx, child)
		switch {
		case err != nil:
			return err
		case child.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED || !child.HasOutput:
			failed = child
		case !r.steps[r.Step].Each:
			return r.begin(ctx, r.Step+1, store.Stage{Input: child.Output, Blob: child.OutputBlob}, pipeline.TypeOf(child.GetHttp().GetHeaders()), resultOf(child))
		default:
			outputs[child.Lineage.Element], bytes = child.Output, bytes+len(child.Output)
		}
		if bytes >= pieceBytes {
			if err := r.gather(ctx, outputs); err != nil {
				return err
			}
			outputs, bytes = map[int][]byte{}, 0
		}
	}
	if len(outputs) > 0 {
		if err := r.gather(ctx, outputs); err != nil {
			return err
		}
	}
	if failed != nil && r.Running {
		return r.failWith(ctx, failed)
	}
	return nil
}

// whole returns a child with its result, or as it is if that has been deleted.
func (r *parentRun) whole(ctx context.Context, child *store.Job) (*store.Job, error) {
	if child.IsWhole {
		return child, nil
	}
	read, err := r.cfg.Store.Get(ctx, child.GetId(), store.WithOutput, "")
	if errors.Is(err, store.ErrNotFound) {
		return &store.Job{Job: child.Job, Lineage: child.Lineage}, nil
	}
	return read, err
}

// gather stores outputs. It gives [store.ErrMovedOn] once the step is over.
func (r *parentRun) gather(ctx context.Context, outputs map[int][]byte) error {
	gathered, err := r.cfg.Store.Gather(ctx, r.Pipeline, outputs)
	switch {
	case err != nil || !r.Running:
		return err
	case gathered.TooLarge:
		return cmp.Or(r.failStep(ctx, pipeline.TooLarge(r.Child.MaxOutput)), store.ErrMovedOn)
	case gathered.Complete:
		return cmp.Or(r.resume(ctx), store.ErrMovedOn)
	case r.Width-r.Done > pieceJobs || gathered.Blocked:
		sleep.For(ctx, gatherPause)
	}
	if gathered.Blocked {
		return r.resume(ctx) // their function has room again
	}
	return nil
}

func resultOf(child *store.Job) store.Outcome {
	return store.Outcome{Output: child.Output, OutputBlob: child.OutputBlob, Log: child.GetLog(), Results: child.GetResults(), HTTP: child.GetHttp(), ExitCode: child.ExitCode, Signal: child.GetSignal()}
}

// failWith fails a parent for a child that gave no output, and names that.
func (r *parentRun) failWith(ctx context.Context, child *store.Job) error {
	o, what := resultOf(child), "job "+child.GetId()
	if r.steps[r.Step].Each {
		what = fmt.Sprintf("job %s, for the element at index %d,", child.GetId(), child.Lineage.Element)
	}
	switch child.GetState() {
	case fnfleetv1.JobState_JOB_STATE_SUCCEEDED:
		return r.fail(ctx, store.Outcome{Reason: fnfleetv1.ReasonStepFailed}, "has no output: that of %s has expired or been deleted", what)
	case fnfleetv1.JobState_JOB_STATE_CANCELLED:
		return r.fail(ctx, store.Outcome{Reason: fnfleetv1.ReasonStepFailed, Log: o.Log}, "failed: %s was cancelled", what)
	default:
		o.Verdict, o.Reason = store.Failed, child.GetError().GetReason()
		o.Retry = retry.Advise(&pool.Spec{}, &o)
		o.Reason = fnfleetv1.ReasonStepFailed
		return r.fail(ctx, o, "failed: %s ended with %s: %s", what, child.GetError().GetReason(), child.GetError().GetMessage())
	}
}

func (r *parentRun) failStep(ctx context.Context, cause error) error {
	return r.fail(ctx, store.Outcome{Reason: fnfleetv1.ReasonStepFailed}, "failed: %s", status.Convert(cause).Message())
}

// fail ends a parent's attempt at its current step. The text says what became of that step.
func (r *parentRun) fail(ctx context.Context, o store.Outcome, format string, args ...any) error {
	step := fmt.Sprintf("step %d of %s (%s)", r.Step+1, r.function, r.steps[r.Step].Function)
	o.Verdict, o.Message = store.Failed, step+" "+fmt.Sprintf(format, args...)
	if o.Reason == fnfleetv1.ReasonTimeout {
		o.Retry = &store.RetryAdvice{}
	}
	if o.Retry != nil {
		o.Retry.Summary = step + " failed"
	}
	after, err := r.cfg.Store.FinishPipeline(ctx, r.Pipeline, o)
	if !after.Retried {
		return err // the outbox has an ended parent's children cancelled
	}
	r.cfg.Meter.JobRetried(r.function, o.Retry.NotNow)
	return r.cfg.Store.CancelChildren(ctx, r.FirstChild, r.Width, "its pipeline's job "+r.ID+" will try this step again")
}
