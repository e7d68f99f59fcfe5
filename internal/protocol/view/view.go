// Package view is the JSON form of the API's messages, which HTTP and the command line share. It only converts and parses, and calls nothing.
// Scripts depend on it, so fields may be added and none may change; api/openapi describes them.
package view

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Error is a cause of failure.
type Error struct {
	Reason string `json:"reason"`
	// Cause is the specific reason of a refused request, whose Reason is only the name of a gRPC code. It may be empty.
	Cause   string `json:"cause,omitempty"`
	Message string `json:"message"`
}

func errorOf(e *fnfleetv1.Error) *Error {
	if e == nil {
		return nil
	}
	return &Error{Reason: e.GetReason(), Message: e.GetMessage()}
}

func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// All converts a list. An empty one encodes as [], not null.
func All[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}

// Member is [fnfleetv1.Member].
type Member struct {
	Name      string    `json:"name"`
	Roles     []string  `json:"roles"`
	Version   string    `json:"version"`
	Backend   string    `json:"backend"`
	StartedAt time.Time `json:"startedAt"`
	SeenAt    time.Time `json:"seenAt"`
	Draining  bool      `json:"draining,omitempty"`
	Running   int64     `json:"running"`
	Done      int64     `json:"done"`
}

// MemberOf converts a member.
func MemberOf(m *fnfleetv1.Member) Member {
	return Member{
		Name: m.GetName(), Roles: m.GetRoles(), Version: m.GetVersion(), Backend: m.GetBackend(), StartedAt: timeOf(m.GetStartedAt()),
		SeenAt: timeOf(m.GetSeenAt()), Draining: m.GetDraining(), Running: m.GetRunning(), Done: m.GetDone(),
	}
}

// Members is a list of members.
type Members struct {
	Members []Member `json:"members"`
}

// MembersOf converts a listing.
func MembersOf(r *fnfleetv1.ListMembersResponse) Members {
	return Members{Members: All(r.GetMembers(), MemberOf)}
}

// Server is [fnfleetv1.GetServerResponse].
type Server struct {
	Version       string `json:"version"`
	Fleet         string `json:"fleet"`
	Caller        string `json:"caller,omitempty"`
	Administrator bool   `json:"administrator"`
	Role          string `json:"role"`
}

// ServerOf converts what a dispatcher says of itself.
func ServerOf(r *fnfleetv1.GetServerResponse) Server {
	return Server{Version: r.GetVersion(), Fleet: r.GetFleet(), Caller: r.GetCaller(), Administrator: r.GetAdministrator(), Role: r.GetRole()}
}

// Pod is [fnfleetv1.Pod].
type Pod struct {
	Name      string    `json:"name"`
	Function  string    `json:"function"`
	Pool      string    `json:"pool"`
	State     string    `json:"state"`
	Address   string    `json:"address,omitempty"`
	Leases    int32     `json:"leases"`
	Calls     int64     `json:"calls"`
	CreatedAt time.Time `json:"createdAt"`
	IdleSince time.Time `json:"idleSince,omitzero"`
	Held      []Lease   `json:"held,omitempty"`
}

// PodOf converts a pod.
func PodOf(p *fnfleetv1.Pod) Pod {
	return Pod{
		Name:      p.GetName(),
		Function:  p.GetFunction(),
		Pool:      p.GetPool(),
		State:     p.GetState().Word(),
		Address:   p.GetAddress(),
		Leases:    p.GetLeases(),
		Calls:     p.GetCalls(),
		CreatedAt: timeOf(p.GetCreatedAt()),
		IdleSince: timeOf(p.GetIdleSince()),
		Held:      All(p.GetHeld(), leaseOf),
	}
}

// Lease is [fnfleetv1.Lease].
type Lease struct {
	Job    string    `json:"job"`
	Worker string    `json:"worker,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

func leaseOf(l *fnfleetv1.Lease) Lease {
	return Lease{Job: l.GetJob(), Worker: l.GetWorker(), Since: timeOf(l.GetSince())}
}

// Pods is a list of pods.
type Pods struct {
	Pods []Pod `json:"pods"`
}

// PodsOf converts a listing.
func PodsOf(r *fnfleetv1.ListPodsResponse) Pods { return Pods{Pods: All(r.GetPods(), PodOf)} }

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
		Reasons: t.GetReasons(), Backlog: t.GetBacklog(),
		Wait: latencyOf(t.GetWait()), Run: latencyOf(t.GetRun()), PodStart: latencyOf(t.GetPodStart()),
	}
}

func latencyOf(l *fnfleetv1.Latency) *Latency {
	if l == nil {
		return nil
	}
	return &Latency{
		Count: l.GetCount(),
		P50:   l.GetP50().AsDuration().Seconds(), P95: l.GetP95().AsDuration().Seconds(), P99: l.GetP99().AsDuration().Seconds(),
	}
}
