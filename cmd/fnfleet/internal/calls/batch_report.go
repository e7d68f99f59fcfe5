package calls

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/view"
)

// newBar returns one that shows only on a terminal.
func newBar(c *cli.Context, step string, total int) *progressbar.ProgressBar {
	stream, isFile := c.App.ErrWriter.(*os.File)
	return progressbar.NewOptions(max(total, 1),
		progressbar.OptionSetVisibility(isFile && term.IsTerminal(int(stream.Fd()))),
		progressbar.OptionSetWriter(c.App.ErrWriter), progressbar.OptionSetDescription(step), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(30), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish())
}

// batchReport is the JSON of a batch.
type batchReport struct {
	Files []fileReport `json:"files"`
	// Each file is counted in one of these. Left ones were not sent, as the batch was cut short.
	Submitted int `json:"submitted"`
	Resumed   int `json:"resumed"`
	Refused   int `json:"refused"`
	Left      int `json:"left"`
	// These count the jobs that are known to have ended. Cancelled ones are among the failed.
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
}

type fileReport struct {
	File    string    `json:"file"`
	Job     *view.Job `json:"job,omitempty"`
	Resumed bool      `json:"resumed,omitempty"`
	Output  string    `json:"output,omitempty"`
	Error   string    `json:"error,omitempty"`
}

func (r *batchReport) add(f *file) (row []any) {
	entry := fileReport{File: f.path, Resumed: f.repeat}
	row = []any{none, "refused", f.path}
	switch {
	case f.job == nil && f.fault == nil:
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
		entry.Job, row[0], row[1] = new(view.JobOf(f.job)), f.job.GetId(), f.job.GetState().Word()
	}
	if f.written {
		entry.Output = f.output
	}
	if failure := jobFailure(f.job); failure != nil {
		r.Failed++
		row = append(row, failure)
	} else if f.fault != nil {
		entry.Error, row = f.fault.Error(), append(row, f.fault)
	} else if f.job.GetState().Ended() {
		r.Succeeded++
	}
	r.Files = append(r.Files, entry)
	return row
}

func (r *batchReport) String() string {
	var parts []string
	for _, part := range []struct {
		n    int
		what string
	}{{r.Submitted, "submitted"}, {r.Resumed, "submitted before"}, {r.Refused, "refused"}, {r.Left, "left"}, {r.Succeeded, "succeeded"}, {r.Failed, "failed"}} {
		if part.n > 0 {
			parts = append(parts, counted(part.n, part.what, part.what))
		}
	}
	return counted(len(r.Files)+r.Left, "file", "files") + ": " + strings.Join(parts, ", ") + "."
}

// report shows what has come of each file, even if stopped cut the batch short. It returns the batch's error.
func (b *batch) report(c *cli.Context, r *remote, stopped error) error {
	var (
		report batchReport
		rows   = [][]any{{"JOB", "STATE", "FILE", ""}}
		worst  *file
		fault  error
	)
	for _, f := range b.files {
		if row := report.add(f); row != nil {
			rows = append(rows, append(row, "")[:4])
		}
		own := f.fault
		if b.wait {
			own = cmp.Or(own, jobFailure(f.job))
		}
		if cmdline.ExitCode(own) > cmdline.ExitCode(fault) {
			worst, fault = f, own
		}
	}
	if len(report.Files) == 0 {
		return stopped
	}
	// What is wrong with every file is wrong with the command.
	if report.Refused == len(b.files) && !slices.ContainsFunc(b.files, func(f *file) bool { return f.fault.Error() != fault.Error() }) {
		return fault
	}
	if err := r.output.Show(c, report, rows...); err != nil {
		return err
	}
	cmdline.Notef(c, "%s", &report)
	switch {
	case stopped != nil:
		return fmt.Errorf("%w; run the same command again to resume", stopped)
	case report.Failed > 0 && b.files[0].path != "-":
		cmdline.Notef(c, "To run the failed ones again, use fnfleet retry, and then the same command.")
	case report.Resumed == len(b.files):
		cmdline.Notef(c, "To run them all anew, add --idempotency-key with a new word.")
	}
	if fault != nil {
		return fmt.Errorf("%s: %w", worst.path, fault)
	}
	return nil
}
