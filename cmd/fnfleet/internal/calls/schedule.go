package calls

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func schedulesCommand() *cli.Command {
	var watching bool
	r := newRemote()
	return &cli.Command{
		Name:      "schedules",
		Category:  cmdline.LookAtFleet,
		Usage:     "list schedules, with their next times and last outcomes",
		ArgsUsage: "[FUNCTION [SCHEDULE]]",
		Description: cmdline.Help("Times are in each schedule's zone. With a schedule's name, it shows the next five times and the last ten runs.",
			"fnfleet schedules", "fnfleet schedules report nightly"),
		Flags: r.flags(watchFlag(&watching)),
		Action: r.action(0, 2, func(c *cli.Context, fleet *client.Client, args []string) error {
			function, name := functionAndSchedule(args)
			return r.list(c, watching, func() (listing, error) {
				var all []*fnfleetv1.Schedule
				for s, err := range fleet.Schedules(c.Context, function) {
					if err != nil {
						return listing{}, err
					}
					all = append(all, s)
				}
				if name == "" {
					header := []any{"FUNCTION", "SCHEDULE", "CRON", "ZONE", "NEXT", "LAST", "OUTCOME", "JOB"}
					return listing{header, view.All(all, scheduleItem), view.Schedules{Schedules: view.All(all, view.ScheduleOf)}}, nil
				}
				i := slices.IndexFunc(all, func(s *fnfleetv1.Schedule) bool { return s.GetName() == name })
				if i < 0 {
					return listing{}, problem.Errorf(problem.NotFound, "function %s has no schedule %.80q", function, name).WithFix("see fnfleet schedules %s", function)
				}
				return timesOf(all[i]), nil
			})
		}),
	}
}

func functionAndSchedule(args []string) (function, name string) {
	padded := append(slices.Clip(args), "", "")
	return padded[0], padded[1]
}

const noScheduler = "no scheduler has recorded it; check that one runs"

func scheduleItem(s *fnfleetv1.Schedule) item {
	next, last, outcome, job := none, none, none, none
	if len(s.GetNext()) > 0 {
		next = inZone(s, s.GetNext()[0])
	}
	if overdue := s.GetOverdueSince(); overdue != nil {
		last, outcome = inZone(s, overdue), "overdue (no scheduler)"
	} else if len(s.GetRuns()) > 0 {
		run := s.GetRuns()[0]
		last, outcome, job = inZone(s, run.GetTime()), run.GetState(), cmp.Or(run.GetJob(), none)
		if reason := run.GetError().GetReason(); reason != "" {
			outcome += " (" + reason + ")"
		}
	}
	cells := []any{s.GetFunction(), s.GetName(), cmdline.OneLine(s.GetCron()), s.GetTimeZone(), next, last, outcome, job}
	return item{cells: cells, value: view.ScheduleOf(s), variant: s.GetName()}
}

// timesOf lists a schedule's runs and then its next times, oldest first.
func timesOf(s *fnfleetv1.Schedule) listing {
	l := listing{header: []any{"TIME", "STATE", "JOB", "NOTE"}, whole: view.ScheduleOf(s)}
	add := func(run *fnfleetv1.ScheduleRun, notes ...string) {
		notes = slices.DeleteFunc(append(notes, run.GetError().GetReason(), run.GetError().GetMessage()), func(note string) bool { return note == "" })
		cells := []any{inZone(s, run.GetTime()), run.GetState(), cmp.Or(run.GetJob(), none), cmp.Or(cmdline.OneLine(strings.Join(notes, ": ")), none)}
		l.items = append(l.items, item{cells: cells, value: view.ScheduleRunOf(run), variant: run.GetTime().AsTime().String()})
	}
	for _, run := range slices.Backward(s.GetRuns()) {
		switch count := run.GetCount(); {
		case run.GetManual():
			add(run, "fired by hand")
		case count >= schedule.MaxCount-schedule.MaxWaiting:
			add(run, fmt.Sprintf("at least %d times since %s", count, inZone(s, run.GetFirstTime())))
		case count > 1:
			add(run, fmt.Sprintf("%d times since %s", count, inZone(s, run.GetFirstTime())))
		default:
			add(run)
		}
	}
	if overdue := s.GetOverdueSince(); overdue != nil {
		add(&fnfleetv1.ScheduleRun{Time: overdue, State: "overdue", Count: 1}, noScheduler)
	}
	for _, next := range s.GetNext() {
		add(&fnfleetv1.ScheduleRun{Time: next, State: "next", Count: 1})
	}
	return l
}

// inZone writes a time as the clocks of a schedule's zone show it.
func inZone(s *fnfleetv1.Schedule, t *timestamppb.Timestamp) string {
	zone, _ := schedule.Zone(s.GetTimeZone()) // a later release may know a zone that this one lacks
	return t.AsTime().In(cmp.Or(zone, time.UTC)).Format(time.DateTime + " MST")
}

func fireCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:      "fire",
		Category:  cmdline.RunFunctions,
		Usage:     "run a schedule now, and print its job's id",
		ArgsUsage: "FUNCTION [SCHEDULE]",
		Description: cmdline.Help("The run follows the schedule's overlap, and leaves its next times as they are.\n"+
			"SCHEDULE may be left out if the function has only one.",
			"fnfleet fire report nightly", "fnfleet fire report -o json"),
		Flags: r.flags(),
		Action: r.action(1, 2, func(c *cli.Context, fleet *client.Client, args []string) error {
			function, name := functionAndSchedule(args)
			run, err := fleet.Fire(c.Context, function, name)
			if err != nil {
				return err
			}
			if run.GetJob() == "" {
				why := cmp.Or(cmdline.OneLine(run.GetError().GetMessage()), "an earlier run has not ended")
				cmdline.Notef(c, "The run waits, and has no job yet: %s. See fnfleet schedules %s.", why, function)
				return r.output.Show(c, view.ScheduleRunOf(run))
			}
			return r.output.Show(c, view.ScheduleRunOf(run), []any{run.GetJob()})
		}),
	}
}
