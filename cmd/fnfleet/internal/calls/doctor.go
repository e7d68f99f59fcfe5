package calls

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/roles"
	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// answerTimeout is how long the doctor waits for a dispatcher.
const answerTimeout = 10 * time.Second

func doctorCommand() *cli.Command {
	r, settings := newRemote(), roles.NewSettings()
	return &cli.Command{
		Name:      "doctor",
		Category:  cmdline.RunFleet,
		Usage:     "check Redis, the backend, permissions and registries, and say what to mend",
		ArgsUsage: "[IMAGE...]",
		Description: cmdline.Help("It takes every flag and variable of the roles, so run it where one runs, with the same settings. It checks\n"+
			"each defined function and each IMAGE, starts no pod, and exits with 3 if a check fails.",
			"fnfleet doctor --config examples/functions.yaml", "fnfleet doctor --backend docker docker.io/library/busybox:1.37",
			"kubectl -n fnfleet-system exec deploy/worker -- fnfleet doctor --for worker"),
		Flags: r.flags(settings.Flags...),
		Action: func(c *cli.Context) error {
			report := &doctor.Report{OnFinding: func(f doctor.Finding) {
				if !r.output.IsJSON() {
					_, _ = fmt.Fprintf(c.App.Writer, "%-7s   %-11s   %s\n", f.Result, f.Area, cmdline.OneLine(f.Message))
				}
			}}
			if err := r.examine(c, settings, report); err != nil {
				return err
			}
			if err := r.output.Show(c, report); err != nil || report.Count(doctor.Failure) == 0 {
				return err
			}
			return fmt.Errorf("%s failed; mend the first, and run this again", counted(report.Count(doctor.Failure), "check", "checks"))
		},
	}
}

func (r *remote) examine(c *cli.Context, settings *roles.Settings, report *doctor.Report) error {
	options, err := settings.Resolve(c, slog.New(slog.DiscardHandler))
	if !report.Judge("settings", err, "the flags, and the files that they name, are valid") {
		return nil
	}

	// A dispatcher that nobody has named need not be there. If it is, and no Redis is named, it may have its own.
	var called dispatcherState
	if options.Roles.Dispatcher || c.IsSet("server") {
		err = r.call(func(fleet *client.Client) error { return called.read(c.Context, r.server, fleet) })
	}
	refused := cmdline.ExitCode(err) == problem.ExitUsage
	if err != nil && (refused || c.IsSet("server")) {
		report.Add("fleet", doctor.Failure, "%v", err)
	}
	if (called.server != nil || err != nil) && !c.IsSet("redis") && !answers(c.Context, options) {
		switch {
		case err == nil:
			options.Redis = nil
			report.Add("redis", doctor.OK, "the dispatcher reaches its Redis; unless that is the one inside fnfleet dev, name it with --redis to check more")
		case refused:
			options.Redis = nil
		case !c.IsSet("server"):
			report.Add("fleet", doctor.Failure, "no dispatcher answers at %s; start one, such as fnfleet dev, which has its own Redis, or name yours with --server", r.server)
		}
	}
	reached, err := fleet.Diagnose(c.Context, options, c.Args().Slice(), report)
	if err == nil && called.server != nil {
		called.judge(report, !reached)
	}
	return err
}

func answers(ctx context.Context, options *fleet.Options) bool {
	if options.Redis == nil {
		return false
	}
	rdb, err := fleet.ConnectAsVisitor(ctx, options)
	return err == nil && rdb.Close() == nil
}

// dispatcherState is what a dispatcher tells of its fleet.
type dispatcherState struct {
	server  *fnfleetv1.GetServerResponse
	summary summary
	members []*fnfleetv1.Member
}

func (d *dispatcherState) read(ctx context.Context, address string, fleet *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	server, err := fleet.API().GetServer(ctx, &fnfleetv1.GetServerRequest{})
	if err == nil {
		d.summary, err = summarize(ctx, address, fleet)
	}
	if err == nil && server.GetAdministrator() {
		var resp *fnfleetv1.ListMembersResponse
		resp, err = fleet.API().ListMembers(ctx, &fnfleetv1.ListMembersRequest{})
		d.members = resp.GetMembers()
	}
	if err == nil {
		d.server = server
	}
	return err
}

// judge leaves out what Redis has shown already, unless this is the only witness.
func (d *dispatcherState) judge(report *doctor.Report, only bool) {
	s, caller := d.summary, "anyone may call it"
	if d.server.GetCaller() != "" {
		caller = "knows this caller as " + d.server.GetCaller()
	}
	report.Add("fleet", doctor.OK, "the dispatcher at %s answers, and %s", s.Server, caller)
	if only && d.members != nil {
		report.CheckMembers(d.server.GetFleet(), d.members)
	}
	if !only && !s.RedisMayEvict {
		s.RedisFaults = nil
	}
	if !only || d.members != nil {
		s.Workers = max(s.Workers, 1)
	}
	for _, fault := range s.faults() {
		if !report.Has(doctor.Failure, fault) {
			report.Add("fleet", doctor.Failure, "%s", fault)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Problems)) {
		if !report.Has(doctor.Failure, name+": ") {
			report.Add("functions", doctor.Failure, "%s: %s", name, s.Problems[name])
		}
	}
	for _, name := range s.Paused {
		report.Add("functions", doctor.Warning, "%s is paused, so its jobs only wait; run fnfleet resume", name)
	}
}
