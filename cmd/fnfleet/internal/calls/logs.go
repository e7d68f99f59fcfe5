package calls

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

// jobLog is the JSON of "fnfleet logs".
type jobLog struct {
	ID    string `json:"id"`
	State string `json:"state"`
	Log   string `json:"log"`
}

func logsCommand() *cli.Command {
	var follow bool
	r := newRemote()
	return &cli.Command{
		Name:      "logs",
		Category:  cmdline.RunFunctions,
		Usage:     "print a job's log: its function's standard error, or what its handler printed",
		ArgsUsage: "ID",
		Description: cmdline.Help("It has the lines of every attempt so far. The exit code is 0 whether or not the job succeeded.",
			`fnfleet logs -f "$id"`),
		Flags: r.flags(cmdline.Bool("follow", &follow, "print lines as they come, until the job has ended", "f", "wait")),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			if r.output.IsJSON() {
				return r.showLogJSON(c, fleet, args[0], follow)
			}
			printed, err := copyLog(c, fleet, args[0], follow)
			if err != nil || printed {
				return err
			}
			job, err := fleet.Get(c.Context, args[0])
			switch {
			case err != nil:
			case !job.GetState().Ended():
				cmdline.Notef(c, "The job is %s and has printed nothing yet; add -f to follow it.", job.GetState().Word())
			case job.GetError() != nil:
				cmdline.Notef(c, "The job has no log, and ended so: %s", job.GetError().GetMessage())
			}
			return err
		}),
	}
}

// copyLog prints a job's log, and notes on standard error where each later attempt begins.
func copyLog(c *cli.Context, fleet *client.Client, id string, follow bool) (printed bool, _ error) {
	read, attempt := fleet.Log, int32(1)
	if follow {
		read = fleet.FollowLog
	}
	for part, err := range read(c.Context, id) {
		if err != nil {
			return printed, err
		}
		if part.Attempt > attempt {
			attempt = part.Attempt
			cmdline.Notef(c, "Attempt %d:", attempt)
		}
		if _, err := c.App.Writer.Write(part.Data); err != nil {
			return printed, err
		}
		printed = true
	}
	return printed, nil
}

// showLogJSON reads the state before the log, so that a state which has ended comes with the whole log.
func (r *remote) showLogJSON(c *cli.Context, fleet *client.Client, id string, wait bool) error {
	result, err := readJob(c.Context, fleet, &fnfleetv1.GetRequest{Id: id}, wait)
	if err != nil {
		return err
	}
	var log strings.Builder
	for part, err := range fleet.Log(c.Context, id) {
		if err != nil && !fnfleetv1.OutputExpired(err) {
			return err
		}
		log.Write(part.Data)
	}
	return r.output.Show(c, jobLog{ID: id, State: result.Job.GetState().Word(), Log: log.String()})
}
