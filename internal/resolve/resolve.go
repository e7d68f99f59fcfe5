// Package resolve finds the pool that a name means now. For a command or a built-in function the catalog
// knows that. For an image it also depends on the tag's digest, and on the objects that pods are made from.
//
// Every role works a pool out for itself, from the same inputs. When one changes, roles disagree for a
// moment, which does no harm: a pool that counts as superseded still runs its jobs.
package resolve

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/backend"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/image"
	"github.com/fnfleet/fnfleet/internal/pool"
)

// Resolver is safe for concurrent use. A warm answer takes no round trip.
type Resolver struct {
	Catalog *catalog.Catalog
	Names   image.Names
	// Site and Pins are nil if the backend runs no images.
	Site backend.Site
	Pins *image.Pins
}

// ForJob returns the pool for a job: that of the function of this name, or that stands in for this
// image, or else the image's own.
func (r *Resolver) ForJob(ctx context.Context, name string, input []byte) (*pool.Pool, error) {
	entry, err := r.Catalog.Current().Resolve(name)
	if err != nil && (r.Site == nil || !pool.IsImage(name)) {
		entry, err = r.Catalog.Resolve(ctx, name)
	}
	if errors.Is(err, catalog.ErrUnknown) {
		return r.undeclared(ctx, name, input, err)
	}
	if err != nil {
		return nil, err
	}
	return r.Pool(ctx, entry)
}

func (r *Resolver) undeclared(ctx context.Context, name string, input []byte, unknown error) (*pool.Pool, error) {
	ref, _ := image.Parse(name) // the catalog has read it
	if entry, err := r.Catalog.Current().Resolve(r.Names.Qualify(ref).String()); err == nil {
		return r.Pool(ctx, entry)
	}
	if r.Site == nil {
		return nil, unknown
	}

	p, err := r.Pool(ctx, catalog.Undeclared(name, protocolOf(input)))
	switch {
	case err == nil && ref.Range != "":
		// The tag that was chosen may have a stand-in.
		if entry, err := r.Catalog.Current().Resolve(p.Spec.Function); err == nil {
			return r.Pool(ctx, entry)
		}
	case pool.IsImage(name):
	case errors.Is(err, image.ErrDenied), errors.Is(err, image.ErrNotAllowed):
		// It is more likely a misspelt function than a private image.
		return nil, image.Errorf(image.ErrNotFound, "no function is named %q, and %v", name, err)
	case err != nil:
		return nil, fmt.Errorf("no function is named %q, and %w", name, err)
	}
	return p, err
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
	return r.pool(ctx, e, func(req image.Request) (image.Image, error) { return r.Pins.Get(ctx, req) })
}

// Peek is [Resolver.Pool], except that it gives [image.ErrPending] where that would wait.
func (r *Resolver) Peek(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.pool(ctx, e, r.Pins.Peek)
}

// Current returns a pool if new jobs still go to it. It gives nil for a superseded one, and also, with
// undecided set, while the function's registry has not said what its image is.
func (r *Resolver) Current(ctx context.Context, functions *catalog.Snapshot, function, id string) (p *pool.Pool, undecided bool) {
	if entry := functions.ByPool(id); entry != nil {
		return entry.Pool, false
	}
	var candidates []*catalog.Entry
	if entry := functions.ByName(function); entry != nil {
		candidates = append(candidates, entry)
	} else if pool.IsImage(function) {
		candidates = append(candidates, catalog.Undeclared(function, v1alpha1.ProtocolKRM), catalog.Undeclared(function, v1alpha1.ProtocolStdio))
	}
	for _, entry := range candidates {
		p, err := r.Peek(ctx, entry)
		if err != nil {
			return nil, errors.Is(err, image.ErrPending) || errors.Is(err, image.ErrUnreachable)
		}
		if p.ID == id {
			return p, false
		}
	}
	return nil, false
}
