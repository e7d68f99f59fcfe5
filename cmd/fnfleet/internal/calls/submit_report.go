package calls

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// newBar returns a progress bar, which shows only on a terminal.
func newBar(c *cli.Context, step string, total int) *progressbar.ProgressBar {
	return progressbar.NewOptions(max(total, 1),
		progressbar.OptionSetVisibility(isTerminal(c.App.ErrWriter)),
		progressbar.OptionSetWriter(c.App.ErrWriter), progressbar.OptionSetDescription(step), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(30), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish())
}

func isTerminal(w io.Writer) bool {
	stream, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(stream.Fd()))
}

// batchReport is the JSON of a batch.
type batchReport struct {
	Files []fileReport `json:"files"`
	// Each file is counted in one of these four. Left counts those that were not sent, because the batch was cut short.
	Submitted int `json:"submitted"`
	Resumed   int `json:"resumed"`
	Refused   int `json:"refused"`
	Left      int `json:"left"`
	// These count the jobs that are known to have ended. Lost ones were gone when they were waited for.
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	Lost      int `json:"lost"`
}

type fileReport struct {
	File    string    `json:"file"`
	Job     *view.Job `json:"job,omitempty"`
	Resumed bool      `json:"resumed,omitempty"`
	Output  string    `json:"output,omitempty"`
	Error   string    `json:"error,omitempty"`
}

// add counts a file. It returns the file's row of the table, or nil if the file was never sent.
func (r *batchReport) add(f *file) []any {
	entry := fileReport{File: f.path, Resumed: f.repeat}
	id, state := none, "refused"
	switch {
	case f.job == nil && f.err == nil:
		r.Left++
		return nil
	case f.job == nil:
		r.Refused++
	case f.repeat:
		r.Resumed++
	default:
		r.Submitted++
	}
	if f.job != nil {
		entry.Job = new(view.JobOf(f.job))
		id, state = f.job.GetId(), f.job.GetState().Word()
	}
	if f.written {
		entry.Output = f.output
	}
	switch {
	case f.job.GetState() == fnfleetv1.JobState_JOB_STATE_FAILED:
		r.Failed++
	case f.job.GetState() == fnfleetv1.JobState_JOB_STATE_CANCELLED:
		r.Cancelled++
	case f.job != nil && f.err != nil:
		r.Lost++
		state = "lost"
	case f.job.GetState().Ended():
		r.Succeeded++
	}
	if f.err != nil {
		entry.Error = f.err.Error()
	}
	r.Files = append(r.Files, entry)
	if why := cmp.Or(problem.OfJob(f.job), f.err); why != nil {
		return []any{id, state, f.path, why}
	}
	return []any{id, state, f.path, ""}
}

// allRefusedAlike reports whether the table would only repeat one refusal for every file.
func (r *batchReport) allRefusedAlike() bool {
	differs := func(f fileReport) bool { return f.Error != r.Files[0].Error }
	return r.Left == 0 && r.Refused == len(r.Files) && !slices.ContainsFunc(r.Files, differs)
}

func (r *batchReport) String() string {
	var parts []string
	for _, part := range []struct {
		n    int
		what string
	}{
		{r.Submitted, "submitted"}, {r.Resumed, "submitted before"}, {r.Refused, "refused"}, {r.Left, "left"},
		{r.Succeeded, "succeeded"}, {r.Failed, "failed"}, {r.Cancelled, "cancelled"}, {r.Lost, "lost"},
	} {
		if part.n > 0 {
			parts = append(parts, counted(part.n, part.what, part.what))
		}
	}
	return counted(len(r.Files)+r.Left, "file", "files") + ": " + strings.Join(parts, ", ") + "."
}

// report shows each file's outcome, even if the error stopped cut the batch short. It returns stopped, or else the error of the file
// with the highest exit code.
func (b *batch) report(c *cli.Context, r *remote, stopped error) error {
	var (
		report   batchReport
		rows     = [][]any{{"JOB", "STATE", "FILE", ""}}
		worst    *file
		worstErr error
	)
	for _, f := range b.files {
		if row := report.add(f); row != nil {
			rows = append(rows, row)
		}
		err := f.err
		if b.wait {
			err = cmp.Or(err, problem.OfJob(f.job))
		}
		if problem.ExitCode(err) > problem.ExitCode(worstErr) {
			worst, worstErr = f, err
		}
	}
	if len(report.Files) == 0 {
		return stopped
	}
	if report.allRefusedAlike() {
		return worstErr // the cause is in the command, such as a flag, and not in a file
	}
	if err := r.output.Show(c, report, rows...); err != nil {
		return err
	}
	cmdline.Notef(c, "%s", &report)
	switch {
	case stopped != nil:
		failure := problem.From(stopped) // for its exit code
		failure.Cause = stopped          // with any fix that it has already
		return failure.WithFix("run the same command again to resume")
	case b.files[0].path == "-": // a job from standard input cannot be resumed
	case report.Lost > 0:
		cmdline.Notef(c, "To submit the lost ones anew, run the same command again.")
	case report.Failed > 0:
		cmdline.Notef(c, "To run the failed ones again, use fnfleet retry, and then the same command.")
	case report.Cancelled > 0:
		cmdline.Notef(c, "To run the cancelled ones after all, submit their files with --idempotency-key and a new word.")
	case report.Resumed == len(b.files):
		cmdline.Notef(c, "To run them all anew, add --idempotency-key with a new word.")
	}
	if worstErr != nil {
		return fmt.Errorf("%s: %w", worst.path, worstErr)
	}
	return nil
}
