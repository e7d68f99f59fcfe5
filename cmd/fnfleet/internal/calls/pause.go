package calls

import (
	"context"
	"math"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func pauseCommand() *cli.Command {
	return switchCommand("pause", "paused", "keep functions' jobs from starting",
		"Jobs are still accepted, and wait until fnfleet resume or their deadline. Those that run finish.",
		func(ctx context.Context, api fnfleetv1.JobsClient, name string) (view.Paused, error) {
			resp, err := api.Pause(ctx, &fnfleetv1.PauseRequest{Function: name})
			return view.PausedOf(resp), err
		})
}

func resumeCommand() *cli.Command {
	return switchCommand("resume", "resumed", "let paused functions' jobs start again", "",
		func(ctx context.Context, api fnfleetv1.JobsClient, name string) (view.Paused, error) {
			resp, err := api.Resume(ctx, &fnfleetv1.ResumeRequest{Function: name})
			return view.ResumedOf(resp), err
		})
}

func switchCommand(name, done, usage, help string, set func(context.Context, fnfleetv1.JobsClient, string) (view.Paused, error)) *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        name,
		Category:    cmdline.DefineFunctions,
		Usage:       usage,
		ArgsUsage:   "FUNCTION...",
		Description: cmdline.Help(help, "fnfleet "+name+" shout"),
		Flags:       r.flags(),
		Action: r.action(1, math.MaxInt, func(c *cli.Context, fleet *client.Client, functions []string) error {
			changed := r.changes(c)
			for _, function := range functions {
				now, err := set(c.Context, fleet.API(), function)
				if err != nil {
					return changed.end(err)
				}
				changed.add(now, "function %s %s", now.Function, done)
			}
			return changed.end(nil)
		}),
	}
}
