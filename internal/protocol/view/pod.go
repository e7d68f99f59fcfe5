package view

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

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
