package view

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Stats is [fnfleetv1.GetStatsResponse].
type Stats struct {
	Now           time.Time       `json:"now"`
	WindowSeconds float64         `json:"windowSeconds"`
	StepSeconds   float64         `json:"stepSeconds"`
	Functions     []FunctionStats `json:"functions"`
}

// FunctionStats is [fnfleetv1.FunctionStats].
type FunctionStats struct {
	Name   string  `json:"name"`
	Total  Tally   `json:"total"`
	Recent Tally   `json:"recent"`
	Steps  []Tally `json:"steps"`
}

// Tally is [fnfleetv1.Tally].
type Tally struct {
	From      time.Time        `json:"from"`
	Succeeded int64            `json:"succeeded"`
	Failed    int64            `json:"failed"`
	Cancelled int64            `json:"cancelled"`
	Cached    int64            `json:"cached"`
	Reasons   map[string]int64 `json:"reasons,omitempty"`
	Backlog   int64            `json:"backlog"`
	Wait      *Latency         `json:"wait,omitempty"`
	Run       *Latency         `json:"run,omitempty"`
	PodStart  *Latency         `json:"podStart,omitempty"`
}

// Latency is [fnfleetv1.Latency], in seconds.
type Latency struct {
	Count int64   `json:"count"`
	P50   float64 `json:"p50"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
}

// StatsOf converts the fleet's counts.
func StatsOf(r *fnfleetv1.GetStatsResponse) Stats {
	return Stats{
		Now: timeOf(r.GetNow()), WindowSeconds: r.GetWindow().AsDuration().Seconds(), StepSeconds: r.GetStep().AsDuration().Seconds(),
		Functions: All(r.GetFunctions(), FunctionStatsOf),
	}
}

// FunctionStatsOf converts those of one function.
func FunctionStatsOf(f *fnfleetv1.FunctionStats) FunctionStats {
	return FunctionStats{Name: f.GetName(), Total: tallyOf(f.GetTotal()), Recent: tallyOf(f.GetRecent()), Steps: All(f.GetSteps(), tallyOf)}
}

func tallyOf(t *fnfleetv1.Tally) Tally {
	return Tally{
		From: timeOf(t.GetFrom()), Succeeded: t.GetSucceeded(), Failed: t.GetFailed(), Cancelled: t.GetCancelled(), Cached: t.GetCached(),
		Reasons: t.GetReasons(), Backlog: t.GetBacklog(), Wait: latencyOf(t.GetWait()), Run: latencyOf(t.GetRun()), PodStart: latencyOf(t.GetPodStart()),
	}
}

func latencyOf(l *fnfleetv1.Latency) *Latency {
	if l == nil {
		return nil
	}
	return &Latency{Count: l.GetCount(), P50: l.GetP50().AsDuration().Seconds(), P95: l.GetP95().AsDuration().Seconds(), P99: l.GetP99().AsDuration().Seconds()}
}
