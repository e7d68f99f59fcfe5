package calls

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func functionsCommand() *cli.Command {
	var watching bool
	r := newRemote()
	return &cli.Command{
		Name:     "functions",
		Category: cmdline.LookAtFleet,
		Usage:    "list functions, with their load, latency and failures",
		Description: cmdline.Help("RATE is that of the last minute. WAIT and RUN are 95th percentiles, and like FAILED cover ten minutes.\n"+
			"PROBLEM is what keeps a function from running, or else Behind and the commonest reason of its failures.\n"+
			"fnfleet status says more of each.",
			"fnfleet functions --watch", "fnfleet functions -o json | jq -r '.functions[] | select(.problem or .behind or .stats.total.failed > 0) | .name'"),
		Flags: r.flags(watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListFunctions(c.Context, &fnfleetv1.ListFunctionsRequest{OmitManifests: !r.output.IsJSON()})
				if err != nil {
					return listing{}, err
				}
				stats, now, err := readStats(c.Context, fleet)
				items := view.All(resp.GetFunctions(), func(f *fnfleetv1.Function) item { return functionItem(f, resp.GetWorkers(), stats[f.GetName()], now) })
				header := []any{"NAME", "QUEUED", "RUNNING", "PODS", "RATE", "WAIT", "RUN", "FAILED", "PROBLEM", "SOURCE"}
				return listing{header, items, map[string]any{"functions": view.All(items, func(i item) any { return i.value })}}, err
			})
		}),
	}
}

func isListed(ctx context.Context, fleet *client.Client, function string) bool {
	resp, _ := fleet.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{Function: function, OmitManifests: true}) // it is only for a hint
	return slices.ContainsFunc(resp.GetFunctions(), func(f *fnfleetv1.Function) bool { return f.GetName() == function })
}

// readStats returns none from a dispatcher of a release that keeps none.
func readStats(ctx context.Context, fleet *client.Client) (byFunction map[string]*fnfleetv1.FunctionStats, now time.Time, err error) {
	resp, err := fleet.API().GetStats(ctx, &fnfleetv1.GetStatsRequest{Steps: durationpb.New(0)})
	if status.Code(err) == codes.Unimplemented {
		return nil, now, nil
	}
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
	i, listed, rate := item{}, listedFunction{Function: view.Listed(f, workers)}, drifting(none)
	if stats != nil {
		listed.Stats = new(view.FunctionStatsOf(stats))
	}
	if recent := stats.GetRecent(); ended(recent) > 0 {
		rate = drifting(humanize.FtoaWithDigits(float64(ended(recent))/now.Sub(recent.GetFrom().AsTime()).Seconds(), 2) + "/s")
	}
	trouble := commonestReason(stats.GetTotal())
	if listed.Behind != "" {
		trouble = strings.TrimSuffix("Behind,"+trouble, ",")
	}
	problem := cmp.Or(view.ProblemOf(f).GetReason(), trouble, none)
	if f.GetPause() != nil {
		problem = fnfleetv1.ReasonPaused
	}
	if pool.IsImage(f.GetName()) {
		i.variant = f.GetPool()
	}
	i.value, i.cells = listed, []any{
		f.GetName(), f.GetQueued() + f.GetSupersededQueued(), f.GetRunning() + f.GetSupersededRunning(), f.GetReadyPods(), rate,
		p95(stats.GetTotal().GetWait()), p95(stats.GetTotal().GetRun()), stats.GetTotal().GetFailed(), problem, cmp.Or(f.GetSource(), none),
	}
	return i
}

func ended(t *fnfleetv1.Tally) int64 { return t.GetSucceeded() + t.GetFailed() + t.GetCancelled() }

func p95(l *fnfleetv1.Latency) string {
	if l == nil {
		return none
	}
	return brief(l.GetP95().AsDuration())
}

func commonestReason(t *fnfleetv1.Tally) (commonest string) {
	for _, reason := range slices.Sorted(maps.Keys(t.GetReasons())) {
		if t.GetReasons()[reason] > t.GetReasons()[commonest] {
			commonest = reason
		}
	}
	return commonest
}
