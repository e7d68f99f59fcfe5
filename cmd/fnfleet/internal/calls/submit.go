package calls

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
			"a file that is as it was keeps its job, and runs again only if its output has expired and is not in --output-dir.\n"+
			"Give a new --idempotency-key to run all anew.",
			"echo hello | fnfleet submit shout --delay 1m", "fnfleet submit shout notes/*.txt --output-dir loud"),
		Flags: r.flags(append(b.flags.flags(), wait,
			cmdline.Bool("key-by-folder", &b.flags.keyByFolder, "give each job the name of the folder that its input is in as its key"),
			cmdline.Text("output-dir", &b.outputDir, "wait, and write each output to a file in `DIR` that is named after its input"))...),
		Action: func(c *cli.Context) error {
			request, err := b.flags.parse(c, math.MaxInt)
			if err != nil {
				return err
			}
			b.wait = b.wait || b.outputDir != ""
			if b.wait || len(request.paths) > 1 {
				return b.run(c, r, request)
			}
			from, err := b.flags.input(c, request, request.paths[0])
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				resp, err := from.submit(c, fleet)
				if err != nil {
					return err
				}
				return r.output.Show(c, view.JobOf(resp.GetJob()), []any{resp.GetJob().GetId()})
			})
		},
	}
}

const (
	// chunkJobs and chunkBytes bound one request of a batch to what every fleet accepts. A larger input is sent alone.
	chunkJobs, chunkBytes = 100, 512 << 10
	// batchTimeout is how long a batch goes on trying while the fleet, being full or out of reach, accepts none of its jobs.
	batchTimeout = time.Minute
	batchPause   = 250 * time.Millisecond
	// waitsAtOnce bounds the jobs that are waited for together, and so the outputs in memory.
	waitsAtOnce = 8
	// maxMissed bounds how often one run of a batch has a file run, if each output expires before it is fetched.
	maxMissed = 3
	// explainEvery is how often a batch asks why its jobs do not run.
	explainEvery = 2 * time.Second
)

// batch is a job for each of many files. It keeps no state to resume from: each job's idempotency key is derived from its file and
// flags, so the fleet recognises a repeat, however the last run ended.
type batch struct {
	flags     jobFlags
	wait      bool
	outputDir string

	files []*file
	// lastAccepted is when the fleet last accepted a job. It is zero until the first.
	lastAccepted time.Time
	// noteWaiting makes sure that the user is told only once of a fleet that is full or out of reach.
	noteWaiting sync.Once
}

// file is one input of a batch, and its outcome so far.
type file struct {
	path, absolute string
	// output is the path for the job's output, if there is an --output-dir. written is set once it is there.
	output  string
	written bool
	// saved holds the id of the job whose output has been written, until that is deleted to free space.
	saved atomic.Pointer[string]
	// The input is dropped once the file has been sent.
	jobInput
	job    *fnfleetv1.Job
	repeat bool
	// replaces is the job whose output was gone. It is part of the next job's key, so that a repeat of the batch finds that job too.
	replaces string
	// missed counts the jobs that this run has submitted for the file, and whose outputs expired before it fetched them.
	missed int
	// err concerns only this file, and does not stop the others.
	err error
}

func (b *batch) run(c *cli.Context, r *remote, request jobRequest) (err error) {
	if b.files, err = planFiles(request.paths, b.outputDir); err != nil {
		return cmdline.Usage(err)
	}
	err = r.call(func(fleet *client.Client) error {
		for files := b.files; len(files) > 0; {
			if err := b.submitAll(c, fleet, request, files); err != nil || !b.wait {
				if b.outputDir != "" && status.Code(err) == codes.ResourceExhausted {
					// The fleet may have no room until these outputs expire, and then they would have to be made again.
					_ = collectAll(c, fleet, files, false) // the refusal is what the user must hear of
					b.deleteSaved(c.Context, fleet)
				}
				return err
			}
			stop := b.explainWait(c, r.server, fleet, request.function)
			err := collectAll(c, fleet, files, true)
			if stop(); err != nil {
				return err
			}
			files = slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return f.job != nil || f.err != nil })
		}
		return nil
	})
	return b.report(c, r, err)
}

func (b *batch) submitAll(c *cli.Context, fleet *client.Client, request jobRequest, files []*file) error {
	bar := newBar(c, "submitting", len(files))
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
	for _, f := range files {
		if f.jobInput, f.err = b.flags.input(c, request, f.path); f.err == nil && f.path != "-" {
			f.spec.IdempotencyKey, f.err = keyOf(f)
		}
		if f.pkg = nil; f.err != nil {
			continue
		}
		bytes := len(f.spec.GetInput())
		if f.large != nil {
			bytes = readAhead
		}
		if len(chunk) == chunkJobs || size+bytes > chunkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		chunk, size = append(chunk, f), size+bytes
	}
	return flush()
}

// keyOf returns the idempotency key of a file's job. It must never change, or a batch that is resumed after an upgrade would run
// again.
func keyOf(f *file) (string, error) {
	hash, s := sha256.New(), f.spec
	_, _ = fmt.Fprintf(hash, "%q %q %d %d %d ", s.GetIdempotencyKey(), f.absolute,
		s.GetTimeout().AsDuration(), s.GetDeadline().AsDuration(), s.GetDelay().AsDuration())
	if s.GetContentType() != "" {
		_, _ = fmt.Fprintf(hash, "%q ", s.GetContentType())
	}
	if s.GetPriority() != 0 || s.GetKey() != "" || len(s.GetLabels()) > 0 || s.GetAt() != nil {
		_, _ = fmt.Fprintf(hash, "%d %q %q %d ", s.GetPriority(), s.GetKey(), s.GetLabels(), s.GetAt().AsTime().UnixMicro()) // fmt sorts a map
	}
	if s.GetCallback() != "" {
		_, _ = fmt.Fprintf(hash, "callback %q ", s.GetCallback())
	}
	_, _ = hash.Write(s.GetInput())
	if f.large != nil {
		if f.isPipe {
			return "", cmdline.Usagef("it is a pipe with a large input, and a batch must read each twice").WithFix("submit it alone and without --wait, or save it to a file")
		}
		input, _, err := f.large()
		if err != nil {
			return "", err
		}
		defer func() { _ = input.Close() }()
		if _, err = io.Copy(hash, input); err != nil {
			return "", cmdline.Usage(err)
		}
	}
	if f.replaces != "" {
		return fmt.Sprintf("batch-%x-after-%s", hash.Sum(nil), f.replaces), nil
	}
	return fmt.Sprintf("batch-%x", hash.Sum(nil)), nil
}

// send has the fleet accept or refuse each file, and tries again while the fleet is full or out of reach. It returns only an
// error that every later file would meet too.
func (b *batch) send(c *cli.Context, fleet *client.Client, files []*file) error {
	if len(files) == 0 {
		return nil
	}
	began := time.Now()
	try := func() (_ struct{}, err error) {
		files, err = b.sendOnce(c, fleet, files)
		if err != nil && !b.mayRetry(err, files[0], began) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	note := func(err error, _ time.Duration) {
		b.noteWaiting.Do(func() { cmdline.Notef(c, "Waiting for the fleet: %s", status.Convert(err).Message()) })
	}
	// A signal is left to fail the next call, so that it is reported like any other interrupted call.
	_, err := backoff.Retry(context.WithoutCancel(c.Context), try,
		backoff.WithBackOff(backoff.NewConstantBackOff(batchPause)), backoff.WithMaxElapsedTime(0), backoff.WithNotify(note))
	return err
}

// mayRetry reports whether to send next, and the files after it, again. Their first request was at began.
func (b *batch) mayRetry(err error, next *file, began time.Time) bool {
	if next.isPipe || time.Since(began) > batchTimeout && time.Since(b.lastAccepted) > batchTimeout {
		return false
	}
	if status.Code(err) == codes.Unavailable {
		// A dispatcher that has never answered is more likely the wrong one. A job with no key could be accepted twice.
		return !b.lastAccepted.IsZero() && next.spec.GetIdempotencyKey() != ""
	}
	return status.Code(err) == codes.ResourceExhausted
}

// sendOnce makes one request, and records each file's answer. It returns the files that were refused through no fault of their
// own, and why the first of them was.
func (b *batch) sendOnce(c *cli.Context, fleet *client.Client, files []*file) (left []*file, err error) {
	resp, err := submitFiles(c, fleet, files)
	explained := explainStatus("", err)
	if reason := problem.ReasonOf(explained); len(files) == 1 && (reason == fnfleetv1.ReasonInputTooLarge || reason == problem.InvalidArgument && files[0].isLarge()) {
		files[0].spec, files[0].err = nil, explained
		return nil, nil
	} else if err != nil {
		return files, err
	}
	for i, answer := range resp.GetItems() {
		f, refusal := files[i], answer.GetRefusal()
		switch code := codes.Code(refusal.GetCode()); {
		case refusal == nil:
			f.spec, f.job, f.repeat = nil, answer.GetJob(), answer.GetRepeat()
			b.lastAccepted = time.Now()
		case code == codes.InvalidArgument, refusal.GetReason() == fnfleetv1.ReasonInputTooLarge:
			f.spec, f.err = nil, cmdline.Usagef("%s", refusal.GetMessage())
		default:
			left = append(left, f)
			err = cmp.Or(err, refusalError(code, refusal.GetReason(), refusal.GetMessage()))
		}
	}
	return left, err
}

// submitFiles makes one request for a chunk. A large input is always alone in its chunk.
func submitFiles(c *cli.Context, fleet *client.Client, files []*file) (*fnfleetv1.BatchSubmitResponse, error) {
	if !files[0].isLarge() {
		specs := view.All(files, func(f *file) *fnfleetv1.JobSpec { return f.spec })
		return fleet.API().BatchSubmit(c.Context, &fnfleetv1.BatchSubmitRequest{Specs: specs})
	}
	resp, err := files[0].submit(c, fleet)
	item := &fnfleetv1.BatchSubmitResponse_Item{Outcome: &fnfleetv1.BatchSubmitResponse_Item_Job{Job: resp.GetJob()}, Repeat: resp.GetRepeat()}
	return &fnfleetv1.BatchSubmitResponse{Items: []*fnfleetv1.BatchSubmitResponse_Item{item}}, err
}

// collectAll learns the outcome of each file's job, and writes the outputs. Without wait, it leaves out jobs that have not ended.
func collectAll(c *cli.Context, fleet *client.Client, files []*file, wait bool) error {
	accepted := slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return f.job == nil })
	bar := newBar(c, "running", len(accepted))
	defer func() { _ = bar.Clear() }()
	group, ctx := errgroup.WithContext(c.Context)
	group.SetLimit(waitsAtOnce)
	for _, f := range accepted {
		group.Go(func() error {
			defer func() { _ = bar.Add(1) }()
			return f.collect(ctx, fleet, wait)
		})
	}
	return group.Wait()
}

// collect reads the file's job, or the job that has retried it, and writes the output.
func (f *file) collect(ctx context.Context, fleet *client.Client, wait bool) error {
	// The submission's answer is all that can be learnt of a job that was deleted.
	result := &client.Result{Job: f.job}
	for id := f.job.GetId(); id != ""; id = f.job.GetRetriedAs() {
		isRetry := id != f.job.GetId()
		var err error
		if isRetry || !f.job.GetOutputExpired() {
			result, err = readOutcome(ctx, fleet, id, wait)
		}
		switch gone := status.Code(err) == codes.NotFound; {
		case (gone && isRetry || isDamaged(err)) && f.path != "-":
			f.replace(id)
			return nil
		case gone:
			f.err = errors.New("its job has expired or been deleted, or Redis has lost it")
			return nil
		case err != nil:
			return err
		}
		f.job = result.Job
	}
	f.job.Log, f.job.Results = nil, nil // the report shows neither, and a batch may be large
	switch {
	case f.job.GetState() == fnfleetv1.JobState_JOB_STATE_FAILED && f.job.GetOutputExpired() && f.repeat:
		f.replace(f.job.GetId()) // fnfleet retry has no input for it
	case f.output == "" || f.job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED:
	case !f.job.GetOutputExpired():
		err := saveOutput(ctx, fleet, f.output, result)
		if f.written = err == nil; f.written {
			f.saved.Store(new(f.job.GetId()))
		} else if isDamaged(err) {
			f.replace(f.job.GetId())
			return nil
		} else if isStatus(err) {
			return err
		}
		return cmdline.Usage(err)
	case holdsOutput(f.output, f.job):
		f.written = true
	default:
		f.replace(f.job.GetId())
	}
	return nil
}

func isDamaged(err error) bool { return fnfleetv1.RefusalOf(err) == fnfleetv1.ReasonBlobDamaged }

// readOutcome returns a job with its output or, if that has expired, without.
func readOutcome(ctx context.Context, fleet *client.Client, id string, wait bool) (result *client.Result, err error) {
	if wait {
		result, err = awaitJob(ctx, fleet, id)
	} else {
		result, err = readJob(ctx, fleet, &fnfleetv1.GetRequest{Id: id, IncludeOutput: true}, false)
	}
	if fnfleetv1.OutputExpired(err) {
		return readJob(ctx, fleet, &fnfleetv1.GetRequest{Id: id}, false)
	}
	return result, err
}

// replace has the file submitted again, in place of a job whose output is needed and gone.
func (f *file) replace(id string) {
	if !f.repeat {
		f.missed++
	}
	if f.missed == maxMissed {
		f.err = errors.New("its output keeps expiring, or is damaged, before it can be fetched; raise the function's spec.keep.succeeded, or check the blob store")
		return
	}
	f.job, f.replaces = nil, id
}

// explainWait tells the user what keeps a function's jobs from running, whenever that changes, until stop is called.
// If they wait for space, it frees what it can.
func (b *batch) explainWait(c *cli.Context, server string, fleet *client.Client, function string) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context)
	var done sync.WaitGroup
	done.Go(func() {
		for noted := ""; sleep.For(ctx, explainEvery); {
			why, needsSpace := whyWaiting(ctx, server, fleet, function)
			if needsSpace && b.deleteSaved(ctx, fleet) {
				continue
			}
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

// deleteSaved deletes the jobs whose outputs are on disk, and reports whether there were any. Their keys stay bound, so a
// repeat of the batch does not run them again.
func (b *batch) deleteSaved(ctx context.Context, fleet *client.Client) (deleted bool) {
	for _, f := range b.files {
		if id := f.saved.Swap(nil); id != nil {
			deleted = fleet.Delete(ctx, *id) == nil || deleted // or else the job expires in its time
		}
	}
	return deleted
}

// whyWaiting returns what keeps a function's jobs from running, or "", and whether that is want of space.
func whyWaiting(ctx context.Context, server string, fleet *client.Client, function string) (why string, needsSpace bool) {
	resp, err := listFunctions(ctx, fleet, function)
	if err != nil {
		return explainStatus(server, err).Error(), false
	}
	if resp.GetWorkers() == 0 {
		return noWorker, false
	}
	for _, f := range resp.GetFunctions() {
		if f.GetPause() != nil {
			return function + " is paused; see fnfleet resume", false
		}
		if cause := view.ProblemOf(f); cause != nil {
			return cause.GetMessage(), f.GetSpace().GetJobsWait()
		}
	}
	return "", false
}
