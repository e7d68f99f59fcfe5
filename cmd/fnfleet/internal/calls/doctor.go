package calls

import (
	"context"
	"fmt"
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
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// answerTimeout is how long the doctor waits for a dispatcher.
const answerTimeout = 10 * time.Second

func doctorCommand() *cli.Command {
	r, settings := newRemote(), roles.NewSettings()
	return &cli.Command{
		Name:      "doctor",
		Category:  cmdline.RunFleet,
		Usage:     "check Redis, the backend, permissions and registries, and say what to fix",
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
			if err := r.diagnose(c, settings, report); err != nil {
				return err
			}
			if err := r.output.Show(c, report); err != nil || report.Count(doctor.Failure) == 0 {
				return err
			}
			failed := counted(report.Count(doctor.Failure), "check", "checks")
			return problem.Errorf(problem.Unknown, "%s failed", failed).WithFix("fix the first, and run this again")
		},
	}
}

// diagnose checks the settings, then all that the roles need, and last what the dispatcher knows of its fleet.
func (r *remote) diagnose(c *cli.Context, settings *roles.Settings, report *doctor.Report) error {
	options, err := settings.Resolve(c)
	if !report.Record("settings", err, "the flags, and the files that they name, are valid") {
		return nil
	}
	var state *dispatcherState
	if options.Roles.Dispatcher || c.IsSet("server") {
		state = r.askDispatcher(c, options, report)
	}
	sawRedis, err := fleet.Diagnose(c.Context, options, c.Args().Slice(), report)
	if err == nil && state != nil {
		state.addFindings(report, sawRedis)
	}
	return err
}

// askDispatcher returns nil if none answers, which is a failure only if it refuses this caller, the user has named it, or no Redis
// answers either. A dispatcher that runs with no Redis in sight may have an embedded one, so options.Redis is then set to nil.
func (r *remote) askDispatcher(c *cli.Context, options *fleet.Options, report *doctor.Report) (state *dispatcherState) {
	err := r.call(func(fleet *client.Client) (err error) {
		state, err = readDispatcher(c.Context, r.server, fleet)
		return err
	})
	refused := problem.ExitCode(err) == problem.ExitUsage
	noRedis := !c.IsSet("redis") && !redisAnswers(c.Context, options)
	switch {
	case err == nil && noRedis:
		options.Redis = nil
		report.Add("redis", doctor.OK,
			"the dispatcher reaches its Redis; unless that is the one inside fnfleet dev, name it with --redis to check more")
	case err == nil:
	case refused && noRedis:
		options.Redis = nil
		report.Fail("fleet", err)
	case refused || c.IsSet("server"):
		report.Fail("fleet", err)
	case noRedis:
		report.Add("fleet", doctor.Failure,
			"no dispatcher answers at %s; start one, such as fnfleet dev, which has its own Redis, or name yours with --server", r.server)
	}
	return state
}

func redisAnswers(ctx context.Context, options *fleet.Options) bool {
	if options.Redis == nil {
		return false
	}
	rdb, err := fleet.ConnectAsClient(ctx, options)
	return err == nil && rdb.Close() == nil
}

// dispatcherState is what a dispatcher tells of its fleet. A caller with the role call is not told the members.
type dispatcherState struct {
	server  *fnfleetv1.GetServerResponse
	summary summary
	members []*fnfleetv1.Member
}

func readDispatcher(ctx context.Context, address string, fleet *client.Client) (*dispatcherState, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	server, err := fleet.API().GetServer(ctx, &fnfleetv1.GetServerRequest{})
	if err != nil {
		return nil, err
	}
	state := &dispatcherState{server: server}
	if state.summary, err = summarize(ctx, address, fleet); err != nil {
		return nil, err
	}
	if server.GetAdministrator() || server.GetRole() == access.RoleRead {
		resp, err := fleet.API().ListMembers(ctx, &fnfleetv1.ListMembersRequest{})
		if err != nil {
			return nil, err
		}
		state.members = resp.GetMembers()
	}
	return state, nil
}

// addFindings reports what the dispatcher knows. With sawRedis, it leaves out what the checks of Redis have covered.
func (d *dispatcherState) addFindings(report *doctor.Report, sawRedis bool) {
	s, caller := d.summary, "anyone may call it"
	if d.server.GetCaller() != "" {
		caller = "knows this caller as " + d.server.GetCaller()
	}
	report.Add("fleet", doctor.OK, "the dispatcher at %s answers, and %s", s.Server, caller)
	if !sawRedis && d.members != nil {
		report.CheckMembers(d.server.GetFleet(), d.members)
	}
	if sawRedis && !s.RedisMayEvict { // the dispatcher's user may be unable to see a policy that this one can
		s.RedisFaults = nil
	}
	if sawRedis || d.members != nil {
		s.Workers = max(s.Workers, 1) // CheckMembers has reported a fleet with no worker
	}
	for _, fault := range s.faults() {
		report.FailOnce("fleet", fault)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Problems)) {
		report.FailFunction("functions", name, s.Problems[name])
	}
	for _, name := range s.Paused {
		report.Add("functions", doctor.Warning, "%s is paused, so its jobs only wait; run fnfleet resume", name)
	}
}
