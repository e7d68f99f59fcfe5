// Package backend defines what the fleet needs from whatever runs its pods, and what the backends that run images
// share. It does not decide when a pod starts or ends, nor keep the pod registry: package launch does.
//
// To add one, follow "Adding a backend" in CONTRIBUTING.md. The list of them is backends, in internal/app/fleet/backend.go.
package backend

import (
	"context"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Backend runs the pods of one fleet, and never sees or touches another's. It is safe for concurrent
// use, by several processes too, and its pods outlive the process that created them.
type Backend interface {
	// Create makes a pod with an agent, which may not answer or even have an address yet. The agent demands
	// the returned pod's Secret, which is secret unless a spare pod was used. After any error the caller deletes the pod.
	Create(ctx context.Context, p *pool.Pool, name, secret string) (Pod, error)
	// Get returns a pod. One that does not exist is returned as exited.
	Get(ctx context.Context, name string) (Pod, error)
	// List returns every pod that exists, exited ones included. It may lag a moment behind.
	List(ctx context.Context) ([]Pod, error)
	// Delete ends a pod and all its processes. A pod that does not exist is no error.
	Delete(ctx context.Context, name string) error
}

// Info is what a backend that runs images knows before there is a pool. Dispatchers and schedulers consult it.
type Info interface {
	// Prepare fills in c's Platform and Inputs, from memory. It fails if it cannot honour c's settings.
	Prepare(c *pool.Container) error
	// Local returns an image that is there without a registry, or [image.ErrNotFound]. A warm answer
	// comes from memory.
	Local(ctx context.Context, ref image.Reference) (image.Image, error)
	// Keychains returns the credentials that pods with these settings pull with, besides those of the Docker config.
	Keychains(ctx context.Context, settings *v1alpha1.PodSettings) ([]authn.Keychain, error)
}

// SpareKeeper is a backend that can start pods before it is known what they will run.
type SpareKeeper interface {
	// KeepSpares creates or deletes spare pods until there are n.
	KeepSpares(ctx context.Context, n int) error
}

// Relabeler is a backend that can record that a generic pod has become a function's.
type Relabeler interface {
	Relabel(ctx context.Context, p *pool.Pool, name string) error
}

// Pod is a pod as its backend has it: enough to adopt it into an empty registry.
type Pod struct {
	Name     string
	Function string
	Pool     string
	// Address is empty until the pod has one.
	Address string
	Secret  string
	// Exit says why the pod has exited or will never run, and is nil until then.
	Exit *problem.Error
	// Stall says what a pod waits for that may take long, such as a node with capacity.
	Stall *problem.Error
}

// Gone returns a pod that does not exist.
func Gone(name string) Pod {
	return Pod{Name: name, Exit: problem.Errorf(problem.Unknown, "it was deleted")}
}
