package calls

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func buildLogCommand() *cli.Command {
	var follow bool
	r := newRemote()
	return &cli.Command{
		Name:        "build-log",
		Category:    cmdline.LookAtFleet,
		Usage:       "show where a function's source stands, and the log of its last build",
		ArgsUsage:   "FUNCTION",
		Description: cmdline.Help("", "fnfleet build-log -f hello"),
		Flags:       r.flags(cmdline.Bool("follow", &follow, "print the lines of a build that is under way as they come, until it has ended", "f")),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			resp, err := fleet.API().GetBuild(c.Context, &fnfleetv1.GetBuildRequest{Name: args[0]})
			if err != nil {
				return err
			}
			build := resp.GetBuild()
			if r.output.IsJSON() {
				return r.output.Show(c, view.BuildLog{Build: view.BuildOf(build), Log: string(resp.GetLog())})
			}
			state := build.GetPhase().Word() + atCommit(build.GetCommit())
			if build.GetError() != nil {
				state += ": " + view.BuildProblem(build)
			} else if build.GetJob() == "" && build.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY {
				state += ", with no build of its own"
			}
			_, _ = fmt.Fprintf(c.App.ErrWriter, "%s: %s\n", args[0], cmdline.OneLine(state))
			if build.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_BUILDING && build.GetJob() != "" {
				_, err = copyLog(c, fleet, build.GetJob(), follow)
				return err
			}
			_, err = c.App.Writer.Write(resp.GetLog())
			return err
		}),
	}
}

const (
	// progressPause is how often a build is polled.
	progressPause = 100 * time.Millisecond
	// schedulerWait is how long a build may stay pending before the scheduler counts as missing.
	schedulerWait = 15 * time.Second
	// logLines is how many lines of a failed build's log are shown.
	logLines = 20
)

// upload sends the local folder or file that is a function's source, and makes the upload its source.
func upload(c *cli.Context, fleet *client.Client, f *v1alpha1.Function) error {
	from := f.Spec.Source
	if from == nil || from.Path == "" {
		return nil
	}
	options := runtimes.SourceOptions(&f.Spec)
	options.OnEnvFile = func(rel string) {
		cmdline.Notef(c,
			"note: %s is not sent, as it may hold secrets; give the function its variables, or put the line !%[1]s into .fnfleetignore", rel)
	}
	code, err := source.Fetch(c.Context, from, source.Revision{}, options)
	if err != nil {
		return cmdline.Usagef("function %s: %w", f.Name, err)
	}
	size := humanize.IBytes(uint64(len(code)))
	_, _ = fmt.Fprintf(c.App.ErrWriter, "%s: uploading %s\n", f.Name, size)
	resp, err := fleet.API().UploadSource(c.Context, &fnfleetv1.UploadSourceRequest{Archive: code})
	if status.Code(err) == codes.ResourceExhausted {
		return cmdline.Usagef("function %s: the source is %s, over the fleet's --max-payload (by default 16 MiB)", f.Name, size).
			WithFix("raise that, use Git or an archive's URL, or leave files out of a folder with a .fnfleetignore")
	}
	f.Spec.Source = &v1alpha1.Source{Upload: resp.GetUpload()}
	return err
}

// awaitReleases waits for each function in turn. It prints every failure but the last, which it returns.
func awaitReleases(c *cli.Context, fleet *client.Client, applied []*fnfleetv1.Function, changed *changes) (last error) {
	if resp, err := listFunctions(c.Context, fleet, applied[0].GetName()); err == nil && resp.GetWorkers() == 0 {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "warning: no worker is running, so builds and calls only wait; start one with fnfleet worker")
	}
	for _, f := range applied {
		err := awaitRelease(c, fleet, f, changed)
		if err == nil {
			continue
		}
		if last != nil {
			_, _ = fmt.Fprintln(c.App.ErrWriter, "fnfleet:", cmdline.OneLine(last.Error()))
		}
		if code := status.Code(err); isStatus(err) && (code == codes.Canceled || code == codes.Unavailable) {
			_, _ = fmt.Fprintln(c.App.ErrWriter, "the fleet goes on without this wait; see fnfleet build-log", f.GetName())
			return err
		}
		last = err
	}
	return last
}

// awaitRelease shows each step until the source that was applied takes calls, or has failed.
func awaitRelease(c *cli.Context, fleet *client.Client, applied *fnfleetv1.Function, changed *changes) error {
	name, shown := applied.GetName(), fnfleetv1.BuildPhase_BUILD_PHASE_PENDING
	for began := time.Now(); ; time.Sleep(progressPause) {
		resp, err := fleet.API().GetBuild(c.Context, &fnfleetv1.GetBuildRequest{Name: name})
		if err != nil {
			return err
		}
		switch build := resp.GetBuild(); {
		case build.GetRevision() != applied.GetBuild().GetRevision():
			return problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s was defined again meanwhile, and that replaces this", name).
				WithFix("see fnfleet build-log %s", name)
		case build.GetError() != nil:
			return releaseFailure(c, name, resp)
		case build.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY:
			changed.printf("function %s is ready%s", name, atCommit(build.GetServingCommit()))
			revisions, _ := fleet.Revisions(c.Context, name) // the function is ready, whether or not this can be read
			changed.printRelease(name, revisions.GetRelease())
			return nil
		case build.GetPhase() != shown:
			shown = build.GetPhase()
			_, _ = fmt.Fprintf(c.App.ErrWriter, "%s: %s%s\n", name, shown.Word(), atCommit(build.GetCommit()))
		case shown == fnfleetv1.BuildPhase_BUILD_PHASE_PENDING && time.Since(began) > schedulerWait:
			return problem.Errorf(problem.Unknown, "function %s is defined, but nothing builds it", name).
				WithFix("start a scheduler with fnfleet scheduler")
		}
	}
}

func atCommit(commit string) string {
	if commit == "" {
		return ""
	}
	return fmt.Sprintf(" (commit %.12s)", commit)
}

// releaseFailure prints the end of a failed build's log. Its error blames the function, unless the fleet could not start a pod.
func releaseFailure(c *cli.Context, name string, resp *fnfleetv1.GetBuildResponse) error {
	build, blame := resp.GetBuild(), problem.Reason(fnfleetv1.ReasonBuildFailed)
	switch reason := build.GetError().GetReason(); {
	case reason == fnfleetv1.ReasonBuildFailed:
		lines := strings.FieldsFunc(string(resp.GetLog()), func(r rune) bool { return r == '\n' })
		for _, line := range lines[max(0, len(lines)-logLines):] {
			_, _ = fmt.Fprintln(c.App.ErrWriter, "  "+cmdline.OneLine(line))
		}
	case fnfleetv1.StartFailed(reason) && reason != fnfleetv1.ReasonLoadFailed:
		blame = problem.Unavailable
	}
	return problem.Errorf(blame, "function %s: %s", name, view.BuildProblem(build))
}
