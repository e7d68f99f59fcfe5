package calls

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// deliver hands a job that has ended to the user: the function's log and results on standard error,
// and its output on standard output or, if it succeeded, in the package.
func deliver(c *cli.Context, job *fnfleetv1.Job, output []byte, pkg *folder.Package) error {
	reportOn(c, job)
	failure := problem.OfJob(job)
	if pkg == nil {
		if job.GetError().GetReason() == fnfleetv1.ReasonInvalidOutput {
			return failure
		}
		_, err := c.App.Writer.Write(output)
		return cmp.Or(failure, err)
	}
	if failure != nil {
		return fmt.Errorf("%w; no file was changed", failure)
	}

	changes, err := pkg.Write(output)
	for _, change := range changes {
		_, _ = fmt.Fprintln(c.App.Writer, change.Kind, cmdline.OneLine(change.Path))
	}
	if err != nil {
		return problem.Wrap(fnfleetv1.ReasonFunctionFailed, err)
	}
	if len(changes) == 0 {
		_, _ = fmt.Fprintln(c.App.Writer, "no file changed")
	}
	return nil
}

func reportOn(c *cli.Context, job *fnfleetv1.Job) {
	if name := job.GetBuiltin(); name != "" {
		cmdline.Notef(c, "The built-in %s stood in for the image.", name)
	}
	log := string(job.GetLog())
	if log != "" && !strings.HasSuffix(log, "\n") {
		log += "\n"
	}
	_, _ = fmt.Fprint(c.App.ErrWriter, log)
	for _, result := range job.GetResults() {
		_, _ = fmt.Fprintln(c.App.ErrWriter, view.Result(result))
	}
}
