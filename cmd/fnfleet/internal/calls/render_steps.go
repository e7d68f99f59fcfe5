package calls

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/sync/semaphore"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/kptfile"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/render"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// stepRunner is the [render.Runner] of the command line. It runs each function as a job, and shows how that ended.
type stepRunner struct {
	c     *cli.Context
	flags *renderFlags
	// functions has those of all packages, in kpt's order.
	functions []*kptfile.Function
	steps     map[*kptfile.Function]*step
	// namesPackages is true if the results are of several folders, and must say which.
	namesPackages bool
	slots         *semaphore.Weighted
	// images runs the functions that have an image, and programs those that have an exec.
	images, programs namedFleet

	mu  sync.Mutex // for standard error
	bar *progressbar.ProgressBar
}

// A namedFleet is a client, and the way to word its errors.
type namedFleet struct {
	*client.Client
	explain func(error) error
}

// A step is the run of one function. Only the goroutine of its pipeline uses it, until all have ended.
type step struct {
	name   string // in the fleet
	job    *fnfleetv1.Job
	result render.Result
	ended  bool
}

func newStepRunner(c *cli.Context, flags *renderFlags, trees []*render.Tree) *stepRunner {
	s := &stepRunner{
		c: c, flags: flags, steps: make(map[*kptfile.Function]*step),
		namesPackages: len(trees) > 1, slots: semaphore.NewWeighted(int64(flags.parallel)),
	}
	for _, tree := range trees {
		for _, f := range tree.Functions() {
			s.functions, s.steps[f] = append(s.functions, f), &step{name: f.Image}
		}
	}
	return s
}

// withFleets connects to the fleets that the functions need, for as long as run takes. An exec function is a program of this
// machine, so it runs in a private fleet even beside --server.
func (s *stepRunner) withFleets(run func()) error {
	server, private := &s.flags.server, s.flags.private
	remote, err := server.isChosen(s.c, private.IsWanted(s.c, ""))
	if err != nil {
		return err
	}
	defined := make(map[string]string)
	for _, f := range s.functions {
		if f.Exec == "" {
			continue
		}
		if defined[f.Exec] == "" {
			if defined[f.Exec], err = private.DefineExec(f.Command); err != nil {
				return fmt.Errorf("%s: %w", f.Place(), err)
			}
		}
		s.steps[f].name = defined[f.Exec]
	}

	connected := func() {
		s.bar = newBar(s.c, "Rendering", len(s.functions))
		run()
	}
	withImages := func() error {
		if !remote {
			connected()
			return nil
		}
		return server.call(func(fleet *client.Client) error {
			s.images = namedFleet{fleet, server.explain}
			connected()
			return nil
		})
	}
	if remote && len(defined) == 0 {
		return withImages()
	}
	return private.Run(s.c, func(fleet *client.Client) error {
		s.programs = namedFleet{fleet, explainPrivateStep}
		s.images = s.programs
		return withImages()
	})
}

// explainPrivateStep is [explainPrivate] for the function of a Kptfile, which cannot be a path.
func explainPrivateStep(err error) error {
	if problem.ReasonOf(err) == problem.NotFound {
		return problem.From(err).WithFix("run images with --backend docker, or call a running fleet with --server")
	}
	return explainPrivate(err)
}

// Run implements [render.Runner].
func (s *stepRunner) Run(ctx context.Context, f *kptfile.Function, input []byte) ([]byte, error) {
	if s.slots.Acquire(ctx, 1) != nil {
		return nil, problem.Errorf(problem.CallerGone, "interrupted")
	}
	defer s.slots.Release(1)
	step, fleet := s.steps[f], s.images
	if f.Exec != "" {
		fleet = s.programs
	}
	resp, err := fleet.API().Run(ctx, &fnfleetv1.RunRequest{Spec: client.Spec(step.name, input, client.WithTimeout(s.flags.timeout))})
	step.job, step.result = resp.GetJob(), s.flags.results.of(resp)
	if err != nil {
		return nil, fleet.explain(err)
	}
	// kpt lets a validator answer with its exit code alone.
	if f.IsValidator && step.job.GetError().GetReason() == fnfleetv1.ReasonInvalidOutput && len(bytes.TrimSpace(resp.GetOutput())) == 0 {
		step.result.ExitCode = 0
		return nil, nil
	}
	if err = problem.OfJob(step.job); err != nil && f.Exec != "" {
		err = explainExec(f, resp)
	}
	return resp.GetOutput(), err
}

// explainExec words the failure of an exec function. The fleet's own words are about a definition that the user never wrote.
func explainExec(f *kptfile.Function, resp *fnfleetv1.RunResponse) error {
	job := resp.GetJob()
	failure := problem.From(problem.OfJob(job))
	switch _, invalid := krm.Inspect(resp.GetOutput()); {
	case failure.Reason == fnfleetv1.ReasonTimeout:
		failure.Cause, failure.Fix = fmt.Errorf("%q did not end in time", f.Exec), "raise --timeout"
	case failure.Reason == fnfleetv1.ReasonInvalidOutput && invalid != nil:
		failure.Cause, failure.Fix = fmt.Errorf("%q: %w", f.Exec, invalid), "have it print the ResourceList that it reads, and its messages on standard error"
	case failure.Reason == fnfleetv1.ReasonFunctionFailed && job.GetSignal() == "":
		failure.Cause = fmt.Errorf("%q exited with code %d", f.Exec, job.GetExitCode())
	}
	return failure
}

// Ended implements [render.Runner]. It prints a line for the function, and its log and results below that.
func (s *stepRunner) Ended(dir string, f *kptfile.Function, err error) {
	step := s.steps[f]
	step.ended, step.result.Image, step.result.Exec = true, f.Image, f.Exec
	if s.namesPackages {
		step.result.Package = dir
	}
	if step.job == nil {
		return // the command's error says why it did not run
	}
	verdict := "[PASS]"
	if err != nil {
		verdict, step.result.ExitCode = "[FAIL]", cmp.Or(step.result.ExitCode, 1)
	}
	lines := []string{fmt.Sprintf("%s %s: %s", verdict, dir, f)}
	if step.job.GetBuiltin() != "" {
		lines[0] += " (the built-in stood in)"
	}
	if step.job.GetCached() {
		lines[0] += " (cached)"
	}
	for line := range strings.Lines(string(step.job.GetLog())) {
		lines = append(lines, "  "+line)
	}
	for _, result := range step.job.GetResults() {
		lines = append(lines, "  "+view.Result(result).String())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.bar.Clear()
	_, _ = fmt.Fprintln(s.c.App.ErrWriter, strings.Join(view.All(lines, cmdline.OneLine), "\n"))
	_ = s.bar.Add(1)
}

// finish ends the progress, and returns the failure of the command. errs has the error of each folder.
func (s *stepRunner) finish(errs []error) error {
	_ = s.bar.Finish()
	failure := worstOf(s.c, errs)
	if failure == nil {
		cmdline.Notef(s.c, "Ran %s in %s.", counted(len(s.functions), "function", "functions"), counted(len(errs), "package", "packages"))
	}
	return failure
}

// results returns what the functions reported, in kpt's order.
func (s *stepRunner) results() []render.Result {
	var results []render.Result
	for _, f := range s.functions {
		if step := s.steps[f]; step.ended {
			results = append(results, step.result)
		}
	}
	return results
}
