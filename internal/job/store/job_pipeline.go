package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// A pipeline's job is a parent, and each job of its steps a child. They are in different pools, and so cannot change
// together. Instead every move is safe to repeat, and the outbox has it repeated: a step's pool is recorded before its
// children are submitted, and their ids follow from the parent's.
//
// Beside a job's usual fields, a parent's record has:
//
//	token        its attempt, and once that has begun a step, "ATTEMPT.STEP". Only a caller that knows it can move the parent on
//	step         the index of the step that it is at; contentType, that of the step's input; and inputType, that of its own
//	steps        the function, first child and width of each step so far, as JSON
//	width        how many children the step has; launched, how many of them have been submitted; blocked, if the next was refused
//	done         how many of them have succeeded, and gathered, the bytes of their outputs
//	stepBytes    what its key steps:ID takes. That hash has the step's pool, its input unless that is the job's own, and the
//	             output of each element by its index. It is kept for as long as the job's input is
//	stepsOf      the job that those are sealed for, if this one resumes it
//	asHTTP       that its caller wants an HTTP response
//
// A child's record has parent, parentToken and element.

// Lineage says where a child stands in its parent.
type Lineage struct {
	Parent, Token string
	Element       int
}

// Parent is what a pipeline's job is submitted with.
type Parent struct {
	ContentType string
	AsHTTP      bool
	// resumes holds the fields that a retry takes over from a failed parent. See [Submission.Resume].
	resumes record
}

func (sub *Submission) addPipelineFields(fields record) {
	if l := sub.Lineage; l.Parent != "" {
		fields["parent"], fields["parentToken"], fields["element"] = l.Parent, l.Token, strconv.Itoa(l.Element)
	}
	if sub.Listener != "" {
		fields["inboxes"] = sub.Listener
	}
	if sub.Parent.ContentType != "" {
		fields["inputType"] = sub.Parent.ContentType
	}
	if sub.Parent.AsHTTP {
		fields["asHTTP"] = "1"
	}
	if sub.Parent.resumes != nil {
		encoded, _ := json.Marshal(sub.Parent.resumes) // strings always encode
		fields["resumes"] = string(encoded)
	}
}

func (s *Store) parentOf(id string, r record) Parent {
	p := Parent{ContentType: r["inputType"], AsHTTP: r.has("asHTTP")}
	// Where the outputs that were gathered are the fault, their elements must run again.
	if spoilt := r.has("done") && r["done"] == r["width"] || r.int("gathered") > r.int("maxOutput"); r.has("steps") && !spoilt {
		p.resumes = record{"from": s.stepsKey(id), "stepsOf": cmp.Or(r["stepsOf"], id)}
		for _, name := range []string{"step", "contentType", "steps", "done", "gathered", "stepBytes", "stepBlob"} {
			p.resumes[name] = r[name]
		}
	}
	return p
}

// Resume has the retry of a failed parent go on from the step that failed, if it has the same input, and its pipeline
// is the same up to that step. It must follow the choice of the submission's key, as what is kept stays sealed as it is.
func (sub *Submission) Resume(original *Original, sameInput bool) {
	if !sub.Pool.Spec.IsPipeline() {
		return
	}
	// The cache's digest would not cover the steps that have run.
	sub.Parent, sub.Digest = original.Parent, ""
	reached := int(original.Parent.resumes.int("step")) + 1
	was, now := original.Pool.Spec.Steps, sub.Pool.Spec.Steps
	if sub.Parent.resumes == nil || !sameInput || len(now) < reached || !slices.Equal(was[:reached], now[:reached]) || original.Key == nil && sub.Key != nil {
		sub.Parent.resumes = nil
	} else {
		sub.Key = original.Key
	}
}

func (s *Store) stepsKey(jobID string) string {
	return s.poolKey(poolOf(jobID), "steps:"+taskOf(jobID))
}

// storedStep is an entry of a record's field steps.
type storedStep struct {
	Function string `json:"function"`
	Job      string `json:"job,omitempty"`
	Jobs     int32  `json:"jobs"`
	// Before is the first child that the step had in the attempt or the job before.
	Before string `json:"before,omitempty"`
}

func (r record) storedSteps() (steps []storedStep) {
	if r.has("steps") {
		_ = json.Unmarshal([]byte(r["steps"]), &steps) // BeginStep wrote it
	}
	return steps
}

// addSteps fills in what a job has as a parent or a child.
func (r record) addSteps(job *fnfleetv1.Job) {
	if r.has("parent") {
		_, step, _ := strings.Cut(r["parentToken"], ".")
		job.Parent, job.Step = r["parent"], record{"step": step}.int32("step")+1
	}
	stored := r.storedSteps()
	for i, step := range stored {
		shown := &fnfleetv1.Step{Function: step.Function, Job: step.Job, Jobs: step.Jobs, Succeeded: step.Jobs}
		if i == len(stored)-1 && job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			shown.Succeeded = r.int32("done")
		}
		job.Steps = append(job.Steps, shown)
	}
}

// ChildID returns the id of an element's child, given that of its step's first.
func ChildID(first string, element int) string {
	const digits = 16
	head := first[:len(first)-digits]
	n, _ := strconv.ParseUint(first[len(head):], 16, 64)          // an id is in hex
	return fmt.Sprintf("%s%0*x", head, digits, n+uint64(element)) //nolint:gosec // an index is not negative
}

// Pipeline is a parent as its record has it.
type Pipeline struct {
	// Child is what each child takes from it.
	Child Submission
	ID    string
	Token string
	// Runs is the [pool.Pool.Runs] that its pool had when it began.
	Runs string
	// Running is false for a parent that has ended, or waits for a retry.
	Running            bool
	Deadline, TimesOut time.Time
	Timeout            time.Duration
	AsHTTP             bool
	// Step is the index of the step that it is at, and ContentType that of the step's input. The rest count only once Begun is set.
	Step        int
	ContentType string
	Begun       bool
	FirstChild  string
	// ChildBefore is the first child of the step's last try, if it has had one.
	ChildBefore           string
	Width, Launched, Done int
	// Bytes is what its inputs and the outputs that it has gathered take.
	Bytes int64
	// HasBlob says that the step's input is in the blob store.
	HasBlob bool

	steps           []storedStep
	key             *seal.Key
	stepsOf, digest string
}

// PoolID returns that of the parent.
func (p *Pipeline) PoolID() string { return poolOf(p.ID) }

func (p *Pipeline) place(step int, field string) string {
	return place(p.stepsOf, "", fmt.Sprint("step ", step, " ", field))
}

// Pipeline returns a parent, or [ErrNotFound].
func (s *Store) Pipeline(ctx context.Context, id string) (*Pipeline, error) {
	fields, err := s.rdb.HGetAll(ctx, s.recordKey(id)).Result()
	if err != nil {
		return nil, fmt.Errorf("read the job in Redis: %w", err)
	}
	r := record(fields)
	if !r.has("token") {
		return nil, ErrNotFound
	}
	p := &Pipeline{
		Child: Submission{
			Owner: r["owner"], Priority: r.priority(), FairKey: r["fairKey"], Trace: r["trace"], MaxOutput: r.int("maxOutput"), Delivered: r.has("delivered"),
			Streaming: r.streaming(),
		},
		ID: id, Token: r["token"], Runs: r["runs"], Running: r["state"] == "active", AsHTTP: r.has("asHTTP"),
		Deadline: r.time("deadline"), Timeout: r.duration("timeout"), TimesOut: r.time("started").Add(r.duration("timeout")),
		Step: int(r.int("step")), ContentType: r["contentType"], Begun: strings.Contains(r["token"], "."),
		Width: int(r.int("width")), Launched: int(r.int("launched")), Done: int(r.int("done")), Bytes: r.int("size") + r.int("stepBytes"),
		steps: r.storedSteps(), stepsOf: cmp.Or(r["stepsOf"], id), digest: r["digest"], HasBlob: r.has("stepBlob"),
	}
	if p.Step == 0 {
		p.ContentType, p.HasBlob = r["inputType"], r.has("inBlob")
	}
	if p.Begun {
		p.FirstChild, p.ChildBefore = p.steps[len(p.steps)-1].Job, p.steps[len(p.steps)-1].Before
	}
	if p.key, err = s.cfg.Keys.Find(r["sealKey"]); err != nil {
		return nil, fmt.Errorf("job %s %w", id, err)
	}
	return p, nil
}

// Stage is the step that a parent is at, in full.
type Stage struct {
	Input []byte
	// Blob takes the place of a large Input.
	Blob *blob.Ref
	// Pool is nil until the step has begun.
	Pool *pool.Pool
	// Outputs has those of the elements that have succeeded, by index.
	Outputs map[int][]byte
}

// Stage reads the step that a parent is at. It gives [ErrMovedOn] if that is no longer so.
func (s *Store) Stage(ctx context.Context, p *Pipeline) (stage Stage, err error) {
	pipe := s.rdb.TxPipeline()
	state, kept := pipe.HMGet(ctx, s.recordKey(p.ID), "token", "outcome"), pipe.HGetAll(ctx, s.stepsKey(p.ID))
	var own *redis.StringCmd
	if p.Step == 0 {
		own = pipe.Get(ctx, s.inputKey(p.ID))
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return stage, fmt.Errorf("read the job in Redis: %w", err)
	}
	if state.Val()[0] != p.Token || state.Val()[1] != nil {
		return stage, ErrMovedOn
	}

	if own != nil {
		stage.Input, err = p.key.Open([]byte(own.Val()), place(p.ID, "", "input"))
	} else {
		stage.Input, err = p.key.Open([]byte(kept.Val()["input"]), p.place(p.Step, "input"))
	}
	if err == nil {
		stage.Input, stage.Blob, err = splitBlob(stage.Input, p.HasBlob)
	}
	if err == nil && p.Begun {
		err = json.Unmarshal([]byte(kept.Val()["pool"]), &stage.Pool)
	}
	stage.Outputs = map[int][]byte{}
	for field, sealed := range kept.Val() {
		if element, notIndex := strconv.Atoi(field); notIndex == nil && err == nil {
			stage.Outputs[element], err = p.key.Open([]byte(sealed), p.place(p.Step, field))
		}
	}
	if err != nil {
		return stage, fmt.Errorf("the step of job %s %w", p.ID, err)
	}
	return stage, nil
}

// ErrMovedOn means that a parent has ended, or that another caller has moved it on.
var ErrMovedOn = errors.New("the job has moved on")

func (s *Store) moveOn(ctx context.Context, p *Pipeline, action string, args ...any) (record, error) {
	r, err := s.run(ctx, call{script: "step", pool: p.PoolID(), args: append([]any{taskOf(p.ID), p.Token, action}, args...)})
	if err == nil && !r.has("ok") {
		return nil, ErrMovedOn
	}
	return r, err
}

// BeginStep moves a parent to a step, the last of functions, and updates p. Any steps that it skips had nothing to do.
// A step that cannot run has no width and no pool.
func (s *Store) BeginStep(ctx context.Context, p *Pipeline, functions []string, stage Stage, contentType string, width int) error {
	step := len(functions) - 1
	attempt, _, _ := strings.Cut(p.Token, ".")
	token := attempt + "." + strconv.Itoa(step)
	first := ""
	if width > 0 {
		first = fmt.Sprintf("%s-%.10x", stage.Pool.ID, sha256.Sum256([]byte(p.ID+" "+token)))
	}
	steps := slices.Clone(p.steps[:min(len(p.steps), step)])
	for _, skipped := range functions[len(steps):step] {
		steps = append(steps, storedStep{Function: skipped})
	}
	if p.ChildBefore = ""; step < len(p.steps) {
		p.ChildBefore = p.steps[step].Job
	}
	steps = append(steps, storedStep{functions[step], first, int32(width), p.ChildBefore}) //nolint:gosec // the width is bounded
	var (
		input  []byte
		blobID string
	)
	if step != p.Step {
		input, blobID = p.key.Seal(inlineOr(stage.Blob, stage.Input), p.place(step, "input")), idOf(stage.Blob)
	}
	encodedPool, noPool := json.Marshal(stage.Pool)
	encodedSteps, noSteps := json.Marshal(steps)
	if err := errors.Join(noPool, noSteps); err != nil {
		return fmt.Errorf("encode step: %w", err)
	}
	shared, err := s.share(ctx, p.ID, blobID)
	if err != nil {
		return err
	}
	_, err = s.moveOn(ctx, p, "begin", token, step, width, encodedPool, contentType, encodedSteps, input, blobID)
	if shared(err); err != nil {
		return err
	}
	p.HasBlob = stage.Blob != nil
	p.Token, p.Step, p.ContentType, p.Begun, p.FirstChild, p.Width, p.Launched, p.steps = token, step, contentType, true, first, width, 0, steps
	return s.confirm(ctx, write{s.recordKey(p.ID), "token", token})
}

// Launched records how many of a step's children have been submitted. With blocked, the next was refused, and the outbox
// soon has the parent again.
func (s *Store) Launched(ctx context.Context, p *Pipeline, n int, blocked bool) error {
	_, err := s.moveOn(ctx, p, "launched", n, blocked)
	return err
}

// Gathered is where a fan-out stands.
type Gathered struct {
	// Complete means that the parent has every output, and TooLarge that those it has are over its limit already.
	Complete, TooLarge bool
	// Blocked is as in [Store.Launched].
	Blocked bool
}

// Gather keeps the outputs of elements, by index, in their parent.
func (s *Store) Gather(ctx context.Context, p *Pipeline, outputs map[int][]byte) (Gathered, error) {
	args, last := make([]any, 0, 2*len(outputs)), ""
	for element, output := range outputs {
		last = strconv.Itoa(element)
		args = append(args, last, p.key.Seal(output, p.place(p.Step, last)))
	}
	r, err := s.moveOn(ctx, p, "gather", args...)
	if err == nil {
		err = s.confirm(ctx, write{s.stepsKey(p.ID), last, anyValue})
	}
	return Gathered{Complete: r.has("complete"), TooLarge: r.has("tooLarge"), Blocked: r.has("blocked")}, err
}

// FinishPipeline is [Store.Finish] for a parent.
func (s *Store) FinishPipeline(ctx context.Context, p *Pipeline, o Outcome) (FinishResult, error) {
	attempt, _, _ := strings.Cut(p.Token, ".")
	a := &Attempt{Token: p.Token, CallID: p.Token, JobID: p.ID, Number: record{"n": attempt}.int32("n"), key: p.key, digest: p.digest}
	after, err := s.Finish(ctx, a, o)
	if err == nil {
		err = s.confirm(ctx, write{s.recordKey(p.ID), "created", anyValue})
	}
	return after, err
}

// CancelChildren cancels those of a step's jobs that exist and have not ended. It goes from the last, so that none takes the
// slot of one that was cancelled.
func (s *Store) CancelChildren(ctx context.Context, first string, width int, message string) error {
	for end := width; end > 0; end -= stepSize {
		var calls []call
		for element := end - 1; element >= max(0, end-stepSize); element-- {
			calls = append(calls, call{script: "cancel", pool: poolOf(first), args: []any{taskOf(ChildID(first, element)), message}})
		}
		records, err := s.runAll(ctx, calls)
		if err == nil && slices.ContainsFunc(records, func(r record) bool { return r.has("reopen") }) {
			err = s.reopen(ctx, poolOf(first))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
