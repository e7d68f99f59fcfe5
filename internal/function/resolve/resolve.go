// Package resolve finds the pool that a name means now. For a command or a built-in function the catalog
// knows that. For an image it also depends on the tag's digest, and on the objects that pods are made from,
// and for source on which release serves.
//
// Every role works a pool out for itself, from the same inputs. When one changes, roles disagree for a
// moment, which does no harm: a pool that counts as superseded still runs its jobs.
package resolve

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

// Resolver is safe for concurrent use. A warm answer takes no round trip.
type Resolver struct {
	Catalog *catalog.Catalog
	Names   image.Names
	// OnlyDefined is that of a [catalog.Query].
	OnlyDefined bool
	// Backend and Pins are nil if the fleet runs no images.
	Backend backend.Info
	Pins    *image.Pins
	// Containers says that the fleet's pods are such, whether or not it runs images.
	Containers bool
	Runtimes   runtimes.Images
	// GenericPods is the size of a generic pool for which no function names one.
	GenericPods int32
}

// Job is what decides a job's pool.
type Job struct {
	// Name and Range are those of a [catalog.Query].
	Name, Range string
	Input       []byte
	// Protocol is what the caller speaks, if that is known. It counts only for an undeclared image.
	Protocol v1alpha1.Protocol
	// OnlyDefined keeps Name from meaning an undeclared image.
	OnlyDefined bool
}

// ForJob returns the pool for a job: that of the function of its name, or that stands in for its
// image, or else the image's own.
func (r *Resolver) ForJob(ctx context.Context, job Job) (*pool.Pool, error) {
	entry, err := r.Function(ctx, job)
	if errors.Is(err, catalog.ErrUnknown) && r.Backend != nil && !job.OnlyDefined {
		return r.undeclared(ctx, job)
	}
	if err != nil {
		return nil, err
	}
	return r.declared(ctx, job, entry)
}

// Function returns the function that has a job's name, or stands in for its image. It asks no registry.
func (r *Resolver) Function(ctx context.Context, job Job) (*catalog.Entry, error) {
	q := catalog.Query{Name: job.Name, Range: job.Range, Names: r.Names, RunsImages: r.Backend != nil, OnlyDefined: r.OnlyDefined}
	if q.RunsImages && pool.IsImage(q.Name) {
		return r.Catalog.Current().Resolve(q) // a miss is usual, and must cost no round trip
	}
	return r.Catalog.Resolve(ctx, q)
}

// declared passes a job that a built-in function declines on to the real image.
func (r *Resolver) declared(ctx context.Context, job Job, entry *catalog.Entry) (*pool.Pool, error) {
	name := entry.Function.Spec.Builtin
	if r.Backend == nil || !builtin.Declines(name, job.Input) {
		return r.Pool(ctx, entry)
	}
	if job.Name == entry.Function.Name {
		job.Name = builtin.ScriptImage
	}
	p, err := r.image(ctx, job)
	if err != nil {
		return nil, fmt.Errorf("this call needs more than the built-in %s has, and %w", name, err)
	}
	return p, nil
}

func (r *Resolver) undeclared(ctx context.Context, job Job) (*pool.Pool, error) {
	p, err := r.image(ctx, job)
	switch ref, _ := image.Parse(job.Name); {
	case err == nil && ref.Range != "" && p.Spec.Function != job.Name:
		// The tag that was chosen may have a stand-in, or a profile, of its own.
		job.Name, job.Range = p.Spec.Function, ""
		return r.ForJob(ctx, job)
	case pool.IsImage(job.Name):
	case errors.Is(err, image.ErrDenied), errors.Is(err, image.ErrNotAllowed):
		// It is more likely a misspelt function than a private image.
		return nil, problem.Errorf(image.ErrNotFound, "no function is named %q, and %v", job.Name, err)
	case err != nil:
		return nil, fmt.Errorf("no function is named %q, and %w", job.Name, err)
	}
	return p, err
}

// image returns the pool of the job's image itself, whatever stands in for it.
func (r *Resolver) image(ctx context.Context, job Job) (*pool.Pool, error) {
	if job.Protocol == "" {
		job.Protocol = protocolOf(job.Input)
	}
	return r.Pool(ctx, r.Image(r.Catalog.Current(), job.Name, job.Protocol))
}

// Image returns the entry of an undeclared image, under its profile if it has one.
func (r *Resolver) Image(functions *catalog.Snapshot, name string, protocol v1alpha1.Protocol) *catalog.Entry {
	return catalog.Undeclared(name, protocol, functions.Profile(name, r.Names))
}

var resourceList = regexp.MustCompile(`kind["']?\s*:\s*["']?ResourceList\b`)

// protocolOf is all that can be known of an undeclared image: what it is given.
func protocolOf(input []byte) v1alpha1.Protocol {
	if resourceList.Match(input) {
		return v1alpha1.ProtocolKRM
	}
	return v1alpha1.ProtocolStdio
}

// Pool returns the pool of a function, and waits for its registry if the image is not known yet.
func (r *Resolver) Pool(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.pool(ctx, e, r.waitingLookup(ctx))
}

func (r *Resolver) waitingLookup(ctx context.Context) lookup {
	return func(req image.Request) (image.Image, error) { return r.Pins.Get(ctx, req) }
}

// Peek is [Resolver.Pool], except that it gives [image.ErrPending] where that would wait.
func (r *Resolver) Peek(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.pool(ctx, e, r.Pins.Peek)
}

// Current returns a pool if new jobs still go to it. It gives nil for a superseded one, and also, with
// undecided set, while the function's registry has not said what its image is, or its first release is on the way.
func (r *Resolver) Current(ctx context.Context, functions *catalog.Snapshot, function, id string) (p *pool.Pool, undecided bool) {
	if entry := functions.ByPool(id); entry != nil {
		return entry.Pool, false
	}
	if pool.IsGeneric(function) {
		pools, undecided := r.Generic(ctx, functions)
		return pools[id], pools[id] == nil && undecided
	}
	var candidates []*catalog.Entry
	if entry := functions.ByName(function); entry != nil {
		if entry.Build.Next != nil {
			candidates = append(candidates, entry.Released(entry.Build.Next))
		}
		candidates = append(candidates, entry)
	} else if pool.IsImage(function) {
		for _, protocol := range []v1alpha1.Protocol{v1alpha1.ProtocolKRM, v1alpha1.ProtocolStdio, v1alpha1.ProtocolCrossplane} {
			candidates = append(candidates, r.Image(functions, function, protocol))
		}
	}
	for _, entry := range candidates {
		p, err := r.Peek(ctx, entry)
		if err == nil && p.ID == id {
			return p, false
		}
		undecided = undecided || isUndecided(err)
	}
	return nil, undecided
}

func isUndecided(err error) bool {
	return errors.Is(err, image.ErrPending) || errors.Is(err, image.ErrUnreachable) || Cause(err).GetReason() == fnfleetv1.ReasonBuilding
}
