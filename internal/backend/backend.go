// Package backend is the seam between the fleet and whatever runs its pods. Package backendtest
// holds the suite that every implementation passes.
package backend

import (
	"context"

	"github.com/fnfleet/fnfleet/internal/pool"
)

// Backend runs the pods of one fleet, and never sees or touches another's. It is safe for concurrent
// use, by several processes too, and its pods outlive the process that created them.
type Backend interface {
	// Create starts an agent that demands secret. It returns once the pod has an address, which may
	// be before the agent answers there. After an error the caller deletes the pod.
	Create(ctx context.Context, p *pool.Pool, name, secret string) (Pod, error)
	// Get returns a pod. One that does not exist is returned as exited.
	Get(ctx context.Context, name string) (Pod, error)
	// List returns every pod that exists, exited ones included.
	List(ctx context.Context) ([]Pod, error)
	// Delete ends a pod and all its processes. A pod that does not exist is no error.
	Delete(ctx context.Context, name string) error
}

// Pod is a pod as its backend has it: enough to adopt it into an empty registry.
type Pod struct {
	Name    string
	Pool    string
	Address string
	Secret  string
	// Exit says why the pod has exited, and is empty until then.
	Exit string
}
