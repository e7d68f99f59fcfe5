package calls

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// summary is the JSON of "fnfleet status".
type summary struct {
	Server    string `json:"server"`
	Workers   int64  `json:"workers"`
	Functions int    `json:"functions"`
	Queued    int64  `json:"queued"`
	Running   int64  `json:"running"`
	ReadyPods int32  `json:"readyPods"`
	// Limited counts the queued jobs that a rate or a key's limit holds back.
	Limited int64 `json:"limited,omitempty"`
	// KeylessWorkers lack the dispatcher's seal keys.
	KeylessWorkers int64 `json:"keylessWorkers,omitempty"`
	// RedisFaults say why Redis takes no new job.
	RedisFaults []string `json:"redisFaults,omitempty"`
	// RedisMayEvict is set if the eviction policy is among the RedisFaults.
	RedisMayEvict bool `json:"redisMayEvict,omitempty"`
	// AccessFaults name the entries of the access file that admit nobody.
	AccessFaults []string `json:"accessFaults,omitempty"`
	// Problems maps a function to why its pods do not start or answer, its newest source does not serve, or its space runs out.
	Problems map[string]string `json:"problems"`
	Paused   []string          `json:"paused,omitempty"`
	// Releases maps a function to why its newest revision does not take all its new jobs.
	Releases map[string]string `json:"releases,omitempty"`
	// Failing maps a function to how many of its jobs have failed in the last minute, and mostly why.
	Failing map[string]string `json:"failing,omitempty"`
	// Behind maps a function to its backlog, and what that waits for.
	Behind map[string]string `json:"behind,omitempty"`
	// waited maps each function that is behind to how long its oldest queued job has waited.
	waited map[string]time.Duration
}

func statusCommand() *cli.Command {
	var watching bool
	r := newRemote()
	return &cli.Command{
		Name:        "status",
		Category:    cmdline.LookAtFleet,
		Usage:       "sum up the fleet, and show which functions fail, are behind or run out of space, and why",
		Description: cmdline.Help("The exit code is 3 while Redis is set to evict.", "fnfleet status", "fnfleet status --watch -o json"),
		Flags:       r.flags(watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			if watching {
				return r.watchStatus(c, fleet)
			}
			s, err := summarize(c.Context, r.server, fleet)
			if err != nil {
				return err
			}
			s.quoteFailures(c.Context, fleet, nil)
			if err = r.output.Show(c, s, s.rows()...); err != nil || !s.RedisMayEvict {
				return err
			}
			return problem.Errorf(problem.Unknown, "the fleet takes no jobs while Redis may evict them").
				WithFix("its maxmemory-policy must be noeviction, and its user needs +info to see that")
		}),
	}
}

// watchStatus prints the summary each time that it changes.
func (r *remote) watchStatus(c *cli.Context, fleet *client.Client) error {
	var (
		last   summary
		quotes map[string]string
	)
	return r.watch(c, func(w *watcher) error {
		s, err := summarize(c.Context, r.server, fleet)
		if err != nil {
			return err
		}
		w.markAnswered()
		quotes = s.quoteFailures(c.Context, fleet, quotes)
		last.waited = s.waited // a longer wait alone is no change
		if reflect.DeepEqual(s, last) {
			return nil
		}
		last = s
		if r.output.IsJSON() {
			return cmdline.PrintJSON(c.App.Writer, s, "")
		}
		return r.output.Show(c, s, append(s.rows(), nil)...)
	})
}

func summarize(ctx context.Context, server string, fleet *client.Client) (summary, error) {
	resp, err := listFunctions(ctx, fleet, "")
	if err != nil {
		return summary{}, err
	}
	s := summary{
		Server: server, Workers: resp.GetWorkers(), Functions: len(resp.GetFunctions()), KeylessWorkers: resp.GetKeylessWorkers(),
		RedisFaults: resp.GetRedisFaults(), RedisMayEvict: resp.GetRedisMayEvict(), AccessFaults: resp.GetAccessFaults(),
		Problems: map[string]string{}, Failing: map[string]string{}, Releases: map[string]string{},
		Behind: map[string]string{}, waited: map[string]time.Duration{},
	}
	for _, f := range resp.GetFunctions() {
		s.Queued += f.GetQueued() + f.GetSupersededQueued()
		s.Running += f.GetRunning() + f.GetSupersededRunning()
		s.Limited += f.GetLimited()
		s.ReadyPods += f.GetReadyPods()
		if cause := view.ProblemOf(f); cause != nil {
			s.Problems[f.GetName()] = cause.GetMessage()
		}
		if warning, known := view.SpaceWarning(f.GetSpace()), s.Problems[f.GetName()]; known == "" && warning != "" {
			s.Problems[f.GetName()] = warning
		} else if !strings.HasSuffix(known, warning) {
			s.Problems[f.GetName()] += "; and " + warning
		}
		if why := view.WhyBehind(f, s.Workers); why != "" {
			s.Behind[f.GetName()] = counted(int(f.GetBacklog()), "job waits", "jobs wait") + ", as " + why
			s.waited[f.GetName()] = f.GetBacklogAge().AsDuration()
		}
		if message := f.GetRelease().GetMessage(); message != "" {
			s.Releases[f.GetName()] = message
		}
		if f.GetPause() != nil {
			s.Paused = slices.Compact(append(s.Paused, f.GetName()))
		}
	}
	stats, _, err := readStats(ctx, fleet)
	for name, f := range stats {
		if recent := f.GetRecent(); recent.GetFailed() > 0 {
			s.Failing[name] = fmt.Sprintf("%d of %d jobs in the last minute, mostly with %s",
				recent.GetFailed(), ended(recent), commonestReason(recent))
		}
	}
	return s, err
}

// maxQuotes bounds the failing functions whose log is looked up.
const maxQuotes = 8

// quoteFailures ends each line of s.Failing with a quote from the log of the function's newest failed job. It returns the quotes,
// which a watch passes back as known, so that the fleet is asked again only about a line that has changed.
func (s summary) quoteFailures(ctx context.Context, fleet *client.Client, known map[string]string) (quotes map[string]string) {
	quotes = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.Failing))[:min(len(s.Failing), maxQuotes)] {
		line := name + ": " + s.Failing[name]
		quote, ok := known[line]
		if !ok {
			quote = lastFailedLogLine(ctx, fleet, name)
		}
		quotes[line] = quote
		if quote != "" {
			s.Failing[name] += fmt.Sprintf("; the newest one's log ends: %.200s", quote)
		}
	}
	return quotes
}

// lastFailedLogLine returns the last line that a function's newest failed job logged, or "" if the caller cannot read one.
func lastFailedLogLine(ctx context.Context, fleet *client.Client, function string) string {
	newest, _ := fleet.API().List(ctx, &fnfleetv1.ListRequest{Function: function, State: fnfleetv1.JobState_JOB_STATE_FAILED, PageSize: 1})
	if len(newest.GetJobs()) == 0 {
		return ""
	}
	job, _ := fleet.Get(ctx, newest.GetJobs()[0].GetId())
	log := bytes.TrimSpace(job.GetLog())
	return string(log[bytes.LastIndexByte(log, '\n')+1:])
}

const noWorker = "no worker is running, so jobs only wait; start one with fnfleet worker"

// faults returns what is wrong with the fleet as a whole, and not with one function.
func (s summary) faults() []string {
	faults := slices.Concat(s.RedisFaults, s.AccessFaults)
	if s.Workers == 0 {
		faults = append(faults, noWorker)
	}
	if s.KeylessWorkers > 0 {
		faults = append(faults, fmt.Sprintf("%d of the workers cannot run sealed jobs; give them the dispatcher's --seal-keys", s.KeylessWorkers))
	}
	return faults
}

func (s summary) rows() [][]any {
	rows := [][]any{
		{"Server:", s.Server}, {"Workers:", s.Workers}, {"Functions:", s.Functions},
		{"Queued jobs:", s.Queued}, {"Running jobs:", s.Running}, {"Ready pods:", s.ReadyPods},
	}
	if s.Limited > 0 {
		rows = append(rows, []any{"Limited jobs:", s.Limited})
	}
	if len(s.Paused) > 0 {
		rows = append(rows, []any{"Paused:", strings.Join(s.Paused, ", ")})
	}
	for _, fault := range s.faults() {
		rows = append(rows, []any{"Problem:", fault})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Problems)) {
		rows = append(rows, []any{"Problem:", name + ": " + s.Problems[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Releases)) {
		rows = append(rows, []any{"Release:", name + ": " + s.Releases[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Failing)) {
		rows = append(rows, []any{"Failing:", name + ": " + s.Failing[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Behind)) {
		rows = append(rows, []any{"Behind:", fmt.Sprintf("%s, by %s: %s", name, s.waited[name].Round(time.Second), s.Behind[name])})
	}
	return rows
}
