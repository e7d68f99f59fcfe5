package calls

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func revisionsCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        "revisions",
		Category:    cmdline.DefineFunctions,
		Usage:       "list a function's last ten revisions, with what changed in each and how it has done",
		ArgsUsage:   "FUNCTION",
		Description: cmdline.Help("", "fnfleet revisions shout"),
		Flags:       r.flags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			resp, err := fleet.Revisions(c.Context, args[0])
			if err != nil {
				return err
			}
			return r.output.Show(c, view.RevisionsOf(resp), revisionRows(resp)...)
		}),
	}
}

// revisionRows returns a table of revisions, and below it what changed in each.
func revisionRows(resp *fnfleetv1.ListRevisionsResponse) [][]any {
	rows := [][]any{{"REVISION", "NEW JOBS", "AGE", "BY", "CALLS", "FAILED", "MEAN TIME"}}
	var notes [][]any
	if message := resp.GetRelease().GetMessage(); message != "" {
		notes = append(notes, nil, []any{"Now: " + message})
	}
	for _, r := range resp.GetRevisions() {
		share, latency := "-", "-"
		if r.GetPercent() > 0 {
			share = fmt.Sprint(r.GetPercent(), "%")
		}
		if r.GetCalls() > 0 {
			latency = r.GetMeanLatency().AsDuration().Round(100 * time.Microsecond).String()
		}
		rows = append(rows, []any{r.GetNumber(), share, age(r.GetCreatedAt()), r.GetBy(), r.GetCalls(), r.GetFailures(), latency})

		if heading := fmt.Sprint("Revision ", r.GetNumber()); r.GetRejection() != "" {
			notes = append(notes, nil, []any{heading + " (" + r.GetRejection() + ")"})
		} else if len(r.GetChanges()) > 0 {
			notes = append(notes, nil, []any{heading})
		}
		for _, change := range r.GetChanges() {
			for _, line := range changeLines(change) {
				notes = append(notes, []any{"  " + line})
			}
		}
	}
	return append(rows, notes...)
}

// changeLines shows a change as a diff does. Of a text with several lines, it leaves out those at each end that are the same.
func changeLines(change *fnfleetv1.Change) []string {
	split := func(text string) []string {
		if text == "" {
			return nil
		}
		return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	}
	before, after := split(change.GetBefore()), split(change.GetAfter())
	for len(before) > 0 && len(after) > 0 && before[0] == after[0] {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1] {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	lines := []string{change.GetField()}
	for _, line := range before {
		lines = append(lines, "  - "+line)
	}
	for _, line := range after {
		lines = append(lines, "  + "+line)
	}
	return lines
}

func rollbackCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:      "rollback",
		Category:  cmdline.DefineFunctions,
		Usage:     "have an earlier revision run a function's new and waiting jobs",
		ArgsUsage: "FUNCTION [REVISION]",
		Description: cmdline.Help("It goes to the revision before, unless one is named, and holds until the function next changes. Calls that run finish.",
			"fnfleet rollback shout", "fnfleet rollback shout 3"),
		Flags: r.flags(),
		Action: r.action(1, 2, func(c *cli.Context, fleet *client.Client, args []string) (err error) {
			var number int64
			if len(args) == 2 {
				if number, err = strconv.ParseInt(args[1], 10, 32); err != nil || number < 1 {
					return cmdline.Usagef("the revision is %q", args[1]).WithFix("write one of the numbers in fnfleet revisions %s", args[0])
				}
			}
			resp, err := fleet.Rollback(c.Context, args[0], int32(number))
			if err != nil {
				return err
			}
			rows := [][]any{{fmt.Sprintf("function %s runs revision %d, and %s moved to it",
				args[0], resp.GetRelease().GetRevision(), counted(int(resp.GetMoved()), "waiting job has", "waiting jobs have"))}}
			if left := resp.GetLeft(); left > 0 {
				rows = append(rows, []any{counted(int(left), "job stays", "jobs stay") + " on a revision with another protocol; see fnfleet cancel"})
			}
			if message := resp.GetRelease().GetMessage(); message != "" {
				rows = append(rows, []any{message})
			}
			return r.output.Show(c, view.RolledBackOf(resp), rows...)
		}),
	}
}

func promoteCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        "promote",
		Category:    cmdline.DefineFunctions,
		Usage:       "end a function's rollout, and give the new revision all new jobs",
		ArgsUsage:   "FUNCTION",
		Description: cmdline.Help("", "fnfleet promote shout"),
		Flags:       r.flags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			release, err := fleet.Promote(c.Context, args[0])
			if err != nil {
				return err
			}
			return r.output.Show(c, view.ReleaseOf(release), []any{fmt.Sprintf("function %s runs revision %d", args[0], release.GetRevision())})
		}),
	}
}
