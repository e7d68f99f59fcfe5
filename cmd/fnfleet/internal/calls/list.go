package calls

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

func functionsCommand() *cli.Command {
	var watching bool
	r := newRemote()
	return &cli.Command{
		Name:     "functions",
		Category: cmdline.LookAtFleet,
		Usage:    "list functions, with their load, latency and failures",
		Description: cmdline.Help("RATE is that of the last minute. WAIT and RUN are 95th percentiles, and like FAILED cover ten minutes.\n"+
			"LIMITED is the queued jobs that spec.rate or spec.perKey holds back.\n"+
			"PROBLEM is what keeps a function from running, or else Behind and the commonest reason of its failures.\n"+
			"fnfleet status says more of each.",
			"fnfleet functions --watch",
			"fnfleet functions -o json | jq -r '.functions[] | select(.problem or .behind or .stats.total.failed > 0) | .name'"),
		Flags: r.flags(watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListFunctions(c.Context, &fnfleetv1.ListFunctionsRequest{OmitManifests: !r.output.IsJSON()})
				if err != nil {
					return listing{}, err
				}
				stats, now, err := readStats(c.Context, fleet)
				items := view.All(resp.GetFunctions(), func(f *fnfleetv1.Function) item {
					return functionItem(f, resp.GetWorkers(), stats[f.GetName()], now)
				})
				header := []any{"NAME", "QUEUED", "RUNNING", "PODS", "RATE", "WAIT", "RUN", "FAILED", "LIMITED", "PROBLEM", "SOURCE"}
				return listing{header, items, map[string]any{"functions": view.All(items, func(i item) any { return i.value })}}, err
			})
		}),
	}
}

// isListed reports whether the fleet has a function of this name. It serves only hints, so a failed call counts as no.
func isListed(ctx context.Context, fleet *client.Client, name string) bool {
	resp, _ := listFunctions(ctx, fleet, name)
	return slices.ContainsFunc(resp.GetFunctions(), func(f *fnfleetv1.Function) bool { return f.GetName() == name })
}

// listFunctions returns the fleet's state with only the named function, or with all if name is empty.
func listFunctions(ctx context.Context, fleet *client.Client, name string) (*fnfleetv1.ListFunctionsResponse, error) {
	return fleet.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{Function: name, OmitManifests: true})
}

// readStats returns each function's totals, and the dispatcher's time.
func readStats(ctx context.Context, fleet *client.Client) (byFunction map[string]*fnfleetv1.FunctionStats, now time.Time, err error) {
	resp, err := fleet.API().GetStats(ctx, &fnfleetv1.GetStatsRequest{Steps: durationpb.New(0)})
	byFunction = map[string]*fnfleetv1.FunctionStats{}
	for _, f := range resp.GetFunctions() {
		byFunction[f.GetName()] = f
	}
	return byFunction, resp.GetNow().AsTime(), err
}

// listedFunction is the JSON of an item of "fnfleet functions".
type listedFunction struct {
	view.Function
	Stats *view.FunctionStats `json:"stats,omitempty"`
}

func functionItem(f *fnfleetv1.Function, workers int64, stats *fnfleetv1.FunctionStats, now time.Time) item {
	listed := listedFunction{Function: view.Listed(f, workers)}
	if stats != nil {
		listed.Stats = new(view.FunctionStatsOf(stats))
	}
	rate := volatile(none)
	if recent := stats.GetRecent(); ended(recent) > 0 {
		perSecond := float64(ended(recent)) / now.Sub(recent.GetFrom().AsTime()).Seconds()
		rate = volatile(humanize.FtoaWithDigits(perSecond, 2) + "/s")
	}
	total := stats.GetTotal()
	trouble := commonestReason(total)
	switch {
	case f.GetPause() != nil:
		trouble = fnfleetv1.ReasonPaused
	case view.ProblemOf(f).GetReason() != "":
		trouble = view.ProblemOf(f).GetReason()
	case view.SpaceWarning(f.GetSpace()) != "":
		trouble = strings.TrimSuffix("SpaceLow,"+trouble, ",")
	case listed.Behind != "":
		trouble = strings.TrimSuffix("Behind,"+trouble, ",")
	}
	i := item{value: listed, cells: []any{
		f.GetName(), f.GetQueued() + f.GetSupersededQueued(), f.GetRunning() + f.GetSupersededRunning(), f.GetReadyPods(), rate,
		p95(total.GetWait()), p95(total.GetRun()), total.GetFailed(), f.GetLimited(), cmp.Or(trouble, none), cmp.Or(f.GetSource(), none),
	}}
	if pool.IsImage(f.GetName()) {
		i.variant = f.GetPool()
	}
	return i
}

func ended(t *fnfleetv1.Tally) int64 { return t.GetSucceeded() + t.GetFailed() + t.GetCancelled() }

func p95(l *fnfleetv1.Latency) string {
	if l == nil {
		return none
	}
	return shortDuration(l.GetP95().AsDuration())
}

func commonestReason(t *fnfleetv1.Tally) (commonest string) {
	for _, reason := range slices.Sorted(maps.Keys(t.GetReasons())) {
		if t.GetReasons()[reason] > t.GetReasons()[commonest] {
			commonest = reason
		}
	}
	return commonest
}

// maxShown bounds the jobs that a watch remembers having printed.
const maxShown = 10_000

var jobsHeader = []any{"ID", "FUNCTION", "STATE", "ATTEMPTS", "AGE", "PRIORITY", "KEY", "REASON", "PROGRESS"}

func jobsCommand() *cli.Command {
	var (
		selects  filterFlags
		watching bool
	)
	limit := 50
	r := newRemote()
	return &cli.Command{
		Name:     "jobs",
		Category: cmdline.LookAtFleet,
		Usage:    "list jobs, newest first",
		Description: cmdline.Help("A watch prints the oldest first, and then each job that changes. It may skip a state, but not a job's last.",
			"fnfleet jobs --function shout --state failed", "fnfleet jobs --key acme --label import=march --since 2h", "fnfleet jobs --watch"),
		Flags: r.flags(append(selects.flags(), cmdline.Count("limit", &limit, "the `NUMBER` of jobs to list"), watchFlag(&watching))...),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			filter, err := selects.filter(c)
			if err != nil {
				return err
			}
			if watching {
				return r.watch(c, func(w *watcher) error { return watchJobs(c.Context, fleet, filter, limit, w) })
			}
			jobs, more, err := newestJobs(c.Context, fleet, filter, limit)
			if err != nil {
				return err
			}
			if len(jobs) == 0 && filter.Function != "" && !pool.IsImage(filter.Function) && !isListed(c.Context, fleet, filter.Function) {
				cmdline.Notef(c, "No function is named %s; see fnfleet functions.", filter.Function)
			}
			if more {
				cmdline.Notef(c, "These are the newest %d; raise --limit for more.", limit)
			}
			table := listing{header: jobsHeader, items: view.All(jobs, jobItem)}
			return r.output.Show(c, view.Jobs{Jobs: view.All(jobs, view.JobOf)}, table.rows()...)
		}),
	}
}

func newestJobs(ctx context.Context, fleet *client.Client, filter client.Filter, limit int) (jobs []*fnfleetv1.Job, more bool, err error) {
	for job, err := range fleet.Jobs(ctx, filter) {
		if err != nil || len(jobs) == limit {
			return jobs, true, err
		}
		jobs = append(jobs, job)
	}
	return jobs, false, nil
}

// watchJobs prints the newest jobs, and then each change. It opens the stream before it lists, so that no change falls between the
// two.
func watchJobs(ctx context.Context, fleet *client.Client, filter client.Filter, limit int, w *watcher) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := fleet.API().Watch(ctx, &fnfleetv1.WatchRequest{Function: filter.Function})
	if err != nil {
		return err
	}
	_, _ = stream.Header() // waits until the stream has begun; if it has failed, Recv says why
	jobs, _, err := newestJobs(ctx, fleet, filter, limit)
	if err != nil {
		return err
	}
	slices.Reverse(jobs)
	// The stream may still bring an earlier state of a job that the listing has shown as ended.
	shownEnded := map[string]bool{}
	for _, job := range jobs {
		shownEnded[job.GetId()] = job.GetState().Ended()
	}
	err = w.print(listing{header: jobsHeader, items: view.All(jobs, jobItem)})
	for err == nil {
		resp, failure := stream.Recv()
		if failure != nil {
			return failure
		}
		if len(w.shown) > max(maxShown, 2*limit) {
			clear(w.shown)
		}
		if job := resp.GetJob(); matches(filter, job) && !shownEnded[job.GetId()] {
			err = w.print(listing{items: []item{jobItem(job)}})
		}
	}
	return err
}

func matches(filter client.Filter, job *fnfleetv1.Job) bool {
	for name, wanted := range filter.Labels {
		if value, has := job.GetLabels()[name]; !has || value != wanted {
			return false
		}
	}
	created := job.GetCreatedAt().AsTime()
	return cmp.Or(filter.State, job.GetState()) == job.GetState() && cmp.Or(filter.Key, job.GetKey()) == job.GetKey() &&
		!created.Before(filter.Since) && (filter.Until.IsZero() || created.Before(filter.Until)) &&
		(filter.Reason == "" || job.GetState().Ended() && job.GetError().GetReason() == filter.Reason)
}

func jobItem(job *fnfleetv1.Job) item {
	reason := cmp.Or(job.GetError().GetReason(), none)
	if job.GetRetriedAs() != "" {
		reason += " (retried)"
	} else if next := job.GetNextAttemptAt(); next != nil {
		reason += " (next attempt at " + next.AsTime().Local().Format(time.TimeOnly) + ")"
	} else if at := job.GetNotBefore().AsTime(); job.GetError() == nil && at.After(time.Now()) {
		reason = "not before " + at.Local().Format(time.DateTime)
	}
	// The state is as wide as the longest, so that a watch's columns stay where they are.
	state := fmt.Sprintf("%-*s", len("succeeded"), job.GetState().Word())
	progress := fmt.Sprintf("%.40s", cmp.Or(view.ProgressOf(job.GetProgress()).String(), none))
	cells := []any{
		job.GetId(), job.GetFunction(), state, job.GetAttempts(), age(job.GetCreatedAt()),
		job.GetPriority().Word(), cmp.Or(printable(job.GetKey()), none), reason, progress,
	}
	return item{cells: cells, value: view.JobOf(job)}
}

func functionFlag(to *string) cli.Flag {
	return cmdline.Text("function", to, "only the function `NAME`")
}

func podsCommand() *cli.Command {
	var (
		function string
		watching bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "pods",
		Category:    cmdline.LookAtFleet,
		Usage:       "list pods",
		Description: cmdline.Help("With -o json, each pod also names the jobs that hold its leases.", "fnfleet pods --function shout --watch"),
		Flags:       r.flags(functionFlag(&function), watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListPods(c.Context, &fnfleetv1.ListPodsRequest{Function: function})
				header := []any{"NAME", "FUNCTION", "STATE", "LEASES", "CALLS", "IDLE", "AGE"}
				return listing{header, view.All(resp.GetPods(), podItem), view.PodsOf(resp)}, err
			})
		}),
	}
}

func podItem(p *fnfleetv1.Pod) item {
	cells := []any{p.GetName(), p.GetFunction(), p.GetState().Word(), p.GetLeases(), p.GetCalls(), age(p.GetIdleSince()), age(p.GetCreatedAt())}
	return item{cells, view.PodOf(p), p.GetPool()}
}

func workersCommand() *cli.Command {
	var allRoles, watching bool
	r := newRemote()
	return &cli.Command{
		Name:        "workers",
		Category:    cmdline.LookAtFleet,
		Usage:       "list workers, or all the fleet's processes",
		Description: cmdline.Help("RUNNING and DONE count attempts.", "fnfleet workers --all-roles"),
		Flags:       r.flags(cmdline.Bool("all-roles", &allRoles, "also list dispatchers and schedulers"), watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListMembers(c.Context, &fnfleetv1.ListMembersRequest{})
				members := slices.DeleteFunc(resp.GetMembers(), func(m *fnfleetv1.Member) bool {
					return !allRoles && !slices.Contains(m.GetRoles(), member.Worker)
				})
				header := []any{"NAME", "ROLES", "STATE", "RUNNING", "DONE", "AGE", "VERSION"}
				return listing{header, view.All(members, memberItem), view.Members{Members: view.All(members, view.MemberOf)}}, err
			})
		}),
	}
}

func memberItem(m *fnfleetv1.Member) item {
	state := "ready"
	if m.GetDraining() {
		state = "draining"
	}
	cells := []any{m.GetName(), strings.Join(m.GetRoles(), ","), state, m.GetRunning(), m.GetDone(), age(m.GetStartedAt()), m.GetVersion()}
	return item{cells: cells, value: view.MemberOf(m)}
}

// none fills a cell that has nothing to show.
const none = "-"

// printable quotes a user's text if it has a character that a terminal would hide or act on, such as one that reverses the line.
func printable(text string) string {
	if strings.TrimSpace(text) != text || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func age(t *timestamppb.Timestamp) volatile {
	if t == nil {
		return none
	}
	return volatile(duration.HumanDuration(max(0, time.Since(t.AsTime()))))
}

// shortDuration rounds a duration to about three digits.
func shortDuration(d time.Duration) string {
	unit := time.Microsecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

// between returns the time from one instant to another, or to now if to is nil.
func between(from, to *timestamppb.Timestamp) string {
	if to == nil {
		to = timestamppb.Now()
	}
	return shortDuration(max(0, to.AsTime().Sub(from.AsTime())))
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + many
}
