package calls

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func submitCommand() *cli.Command {
	b, r := &batch{}, newRemote()
	// FNFLEET_WAIT is for the commands that read a job. A script that has it set does not expect this one to wait.
	wait := cmdline.Bool("wait", &b.wait, "wait for the jobs to end, and fail if one does")
	wait.EnvVars = []string{"FNFLEET_SUBMIT_WAIT"}
	return &cli.Command{
		Name:      "submit",
		Category:  cmdline.RunFunctions,
		Usage:     "submit a job, or one for each of many files",
		ArgsUsage: "FUNCTION [DIR|FILE...] [-- key=value ...]",
		Description: cmdline.Help("The input is FILE, standard input, or the package in DIR as a ResourceList. For one, it prints the job's id.\n\n"+
			"Several paths, --wait or --output-dir make a batch, which prints a table and a summary. Run again, a batch resumes:\n"+
			"a file that is as it was keeps its job. Give a new --idempotency-key to run all anew.",
			"echo hello | fnfleet submit shout --delay 1m", "fnfleet submit shout notes/*.txt --output-dir loud"),
		Flags: r.flags(append(b.flags.flags(), wait,
			cmdline.Text("output-dir", &b.outputDir, "wait, and write each output to a file in `DIR` that is named after its input"))...),
		Action: func(c *cli.Context) error {
			request, err := b.flags.parse(c, math.MaxInt)
			if err != nil {
				return err
			}
			if b.wait = b.wait || b.outputDir != ""; len(request.paths) > 1 || b.wait {
				return b.run(c, r, request)
			}
			spec, _, err := b.flags.spec(c, request, request.paths[0])
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				resp, err := fleet.API().Submit(c.Context, &fnfleetv1.SubmitRequest{Spec: spec})
				if err != nil {
					return err
				}
				return r.output.Show(c, view.JobOf(resp.GetJob()), []any{resp.GetJob().GetId()})
			})
		},
	}
}

const (
	// A request of a batch has at most so many jobs and, unless it is one job, bytes. Every fleet takes that much.
	chunkJobs, chunkBytes = 100, 512 << 10
	// batchPatience is how long a batch goes on trying while the fleet, being full or away, accepts none of its jobs.
	batchPatience = time.Minute
	batchPause    = 250 * time.Millisecond
)

// batch is a job for each of many files. It keeps no state of its own to resume from: each file's job has an idempotency
// key that is made of all that describes it, so the fleet knows a repeat, however the last run ended.
type batch struct {
	flags     jobFlags
	wait      bool
	outputDir string

	files []*file
	// accepted is when the fleet last took a job. It is zero until it has answered.
	accepted time.Time
	noted    bool
}

// file is an input of a batch, and what has come of it.
type file struct {
	path, absolute string
	// output is where that goes, and written says that it has.
	output  string
	written bool
	spec    *fnfleetv1.JobSpec
	job     *fnfleetv1.Job
	repeat  bool
	// fault is this file's own, and stops no other.
	fault error
}

func (b *batch) run(c *cli.Context, r *remote, request jobRequest) (err error) {
	if b.files, err = planFiles(request.paths, b.outputDir); err != nil {
		return cmdline.Usage(err)
	}
	err = r.call(func(fleet *client.Client) error {
		if err := b.submitAll(c, fleet, request); err != nil || !b.wait {
			return err
		}
		defer explainWait(c, r.server, fleet, request.function)()
		return b.awaitAll(c, fleet)
	})
	return b.report(c, r, err)
}

func (b *batch) submitAll(c *cli.Context, fleet *client.Client, request jobRequest) error {
	bar := newBar(c, "submitting", len(b.files))
	defer func() { _ = bar.Clear() }()
	var (
		chunk []*file
		size  int
	)
	flush := func() error {
		err := b.send(c, fleet, chunk)
		_ = bar.Add(len(chunk))
		chunk, size = nil, 0
		return err
	}
	for _, f := range b.files {
		if f.spec, _, f.fault = b.flags.spec(c, request, f.path); f.fault != nil {
			continue
		}
		if f.path != "-" {
			f.spec.IdempotencyKey = keyOf(f)
		}
		if len(chunk) == chunkJobs || size+len(f.spec.GetInput()) > chunkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		chunk, size = append(chunk, f), size+len(f.spec.GetInput())
	}
	return flush()
}

// keyOf is a format: if it changed, a batch that an earlier release began would run again.
func keyOf(f *file) string {
	hash, s := sha256.New(), f.spec
	_, _ = fmt.Fprintf(hash, "%q %q %d %d %d ", s.GetIdempotencyKey(), f.absolute, s.GetTimeout().AsDuration(), s.GetDeadline().AsDuration(), s.GetDelay().AsDuration())
	if s.GetContentType() != "" {
		_, _ = fmt.Fprintf(hash, "%q ", s.GetContentType())
	}
	_, _ = hash.Write(s.GetInput())
	return fmt.Sprintf("batch-%x", hash.Sum(nil))
}

// send has the fleet accept or refuse each file. It fails with what would be the same for all that follow.
func (b *batch) send(c *cli.Context, fleet *client.Client, files []*file) error {
	for began := time.Now(); len(files) > 0; {
		resp, err := fleet.API().BatchSubmit(c.Context, &fnfleetv1.BatchSubmitRequest{Specs: view.All(files, func(f *file) *fnfleetv1.JobSpec { return f.spec })})
		if fnfleetv1.InputTooLarge(err) && len(files) == 1 {
			files[0].spec, files[0].fault = nil, explainStatus("", err)
			return nil
		} else if err == nil {
			files, err = b.sort(files, resp.GetItems())
		}
		switch code := status.Code(err); {
		case err == nil:
			return nil
		case code != codes.ResourceExhausted && code != codes.Unavailable:
			return err
		// A dispatcher that has never answered is more likely the wrong one, and a job from standard input has no key.
		case code == codes.Unavailable && (b.accepted.IsZero() || files[0].spec.GetIdempotencyKey() == ""):
			return err
		case time.Since(began) > batchPatience && time.Since(b.accepted) > batchPatience:
			return err
		case !b.noted:
			b.noted = true
			cmdline.Notef(c, "Waiting for the fleet: %s", status.Convert(err).Message())
		}
		sleep.For(c.Context, batchPause)
	}
	return nil
}

// sort notes the fleet's answers. It returns the files that were refused through no fault of theirs, and why.
func (b *batch) sort(files []*file, answers []*fnfleetv1.BatchSubmitResponse_Item) (left []*file, cause error) {
	for i, answer := range answers {
		f, refusal := files[i], answer.GetRefusal()
		switch code := codes.Code(refusal.GetCode()); {
		case refusal == nil:
			f.spec, f.job, f.repeat, b.accepted = nil, answer.GetJob(), answer.GetRepeat(), time.Now()
		case code == codes.InvalidArgument, refusal.GetReason() == fnfleetv1.ReasonInputTooLarge:
			f.spec, f.fault = nil, cmdline.Usagef("%s", refusal.GetMessage())
		default:
			detailed, _ := status.New(code, refusal.GetMessage()).WithDetails(&fnfleetv1.Error{Reason: cmp.Or(refusal.GetReason(), code.String())}) // it is not OK
			left, cause = append(left, f), cmp.Or(cause, detailed.Err())
		}
	}
	return left, cause
}

const (
	// waitsAtOnce bounds the outputs that are on their way.
	waitsAtOnce  = 8
	explainEvery = 2 * time.Second
)

func (b *batch) awaitAll(c *cli.Context, fleet *client.Client) error {
	waited := slices.DeleteFunc(slices.Clone(b.files), func(f *file) bool { return f.job == nil })
	bar := newBar(c, "running", len(waited))
	defer func() { _ = bar.Clear() }()
	group, ctx := errgroup.WithContext(c.Context)
	group.SetLimit(waitsAtOnce)
	for _, f := range waited {
		group.Go(func() error {
			defer func() { _ = bar.Add(1) }()
			return f.await(ctx, fleet)
		})
	}
	return group.Wait()
}

// await follows a failed job to the one that has retried it.
func (f *file) await(ctx context.Context, fleet *client.Client) error {
	for id := f.job.GetId(); ; {
		result, err := awaitJob(ctx, fleet, id)
		if status.Code(err) == codes.NotFound {
			f.fault = errors.New("its job has expired, or Redis has lost it")
			return nil
		} else if err != nil {
			return err
		}
		if f.job, id = result.Job, result.Job.GetRetriedAs(); id != "" {
			continue
		}
		if f.job.Log, f.job.Results = nil, nil; f.output == "" || f.job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			return nil
		}
		err = writeOutput(f.output, result.Output)
		f.written = err == nil
		return cmdline.Usage(err)
	}
}

// explainWait notes what keeps a function's jobs from running whenever that changes, until it is stopped.
func explainWait(c *cli.Context, server string, fleet *client.Client, function string) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context)
	var done sync.WaitGroup
	done.Go(func() {
		for noted := ""; sleep.For(ctx, explainEvery); {
			why := obstacle(ctx, server, fleet, function)
			if why != "" && why != noted && ctx.Err() == nil {
				cmdline.Notef(c, "Waiting: %s", why)
			}
			noted = why
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}

func obstacle(ctx context.Context, server string, fleet *client.Client, function string) string {
	resp, err := fleet.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{Function: function, OmitManifests: true})
	if err != nil {
		return explainStatus(server, err).Error()
	}
	if resp.GetWorkers() == 0 {
		return noWorker
	}
	// A dispatcher of an earlier release lists them all.
	if functions := resp.GetFunctions(); len(functions) == 1 {
		if functions[0].GetPause() != nil {
			return function + " is paused; see fnfleet resume"
		}
		return view.ProblemOf(functions[0]).GetMessage()
	}
	return ""
}

// planFiles checks a batch's paths before any is submitted. A file that is named twice counts once.
func planFiles(paths []string, outputDir string) ([]*file, error) {
	if slices.Contains(paths, "-") {
		if len(paths) > 1 || outputDir != "" {
			return nil, errors.New("standard input cannot be one of several inputs, and has no name for --output-dir; name files")
		}
		return []*file{{path: "-"}}, nil
	}
	var files []*file
	inputs := map[string]bool{}
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; nothing was submitted, so correct the path", err)
		}
		if !inputs[absolute] {
			inputs[absolute], files = true, append(files, &file{path: path, absolute: absolute})
		}
	}
	if outputDir == "" {
		return files, nil
	}
	return files, planOutputs(files, outputDir)
}

// planOutputs keeps as much of the inputs' paths as tells them apart.
func planOutputs(files []*file, dir string) error {
	root := filepath.Dir(files[0].absolute)
	for _, f := range files {
		for below, _ := filepath.Rel(root, f.absolute); !filepath.IsLocal(below); below, _ = filepath.Rel(root, f.absolute) {
			root = filepath.Dir(root)
		}
	}
	for _, f := range files {
		below, _ := filepath.Rel(root, f.absolute) // both are absolute
		f.output = filepath.Join(dir, below)
		input, _ := os.Stat(f.path)
		if output, err := os.Stat(f.output); err == nil && os.SameFile(input, output) {
			return fmt.Errorf("the output of %s would replace it; name another --output-dir", f.path)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // as the user's umask has it
		return fmt.Errorf("%w; correct --output-dir", err)
	}
	return nil
}

// writeOutput leaves no part of an output under its name, if the batch is cut short.
func writeOutput(path string, output []byte) error {
	staged := filepath.Join(filepath.Dir(path), ".fnfleet-"+rand.Text())
	defer func() { _ = os.Remove(staged) }()
	err := os.MkdirAll(filepath.Dir(path), 0o777) //nolint:gosec // as the user's umask has it
	if err == nil {
		err = os.WriteFile(staged, output, 0o666) //nolint:gosec // the same
	}
	if err == nil {
		err = os.Rename(staged, path)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w; mend that, or name another --output-dir", path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}
