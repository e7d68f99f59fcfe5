// Package resolve finds the pool that a name means now. It combines the catalog's entry with what changes outside a
// definition: the digest of an image's tag, the objects that pods are made from, and the release that serves. It starts
// no pod and opens no pool.
//
// Every role works a pool out for itself, from the same inputs. When one changes, roles disagree for a
// moment, which does no harm: a pool that counts as superseded still runs its jobs.
package resolve

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"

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
	// OnlyDefined is passed on in each [catalog.Query].
	OnlyDefined bool
	// Backend and Pins are nil if the fleet runs no images.
	Backend backend.Info
	Pins    *image.Pins
	// Containers is true if the fleet's pods are containers, even if running images is turned off.
	Containers bool
	Runtimes   runtimes.Images
	// GenericPods is the size of a generic pool whose functions do not set pods.generic.
	GenericPods int32

	unnamed bool
}

// Unnamed returns a resolver whose errors leave the function's name out, for a caller that records them under that name.
func (r *Resolver) Unnamed() *Resolver {
	other := *r
	other.unnamed = true
	return &other
}

// subject is how an error's sentence refers to a function.
func (r *Resolver) subject(e *catalog.Entry) string {
	if r.unnamed {
		return "it"
	}
	return "function " + e.Function.Name
}

// about says which function err is about.
func (r *Resolver) about(e *catalog.Entry, err error) error {
	if r.unnamed {
		return err
	}
	return fmt.Errorf("%s: %w", r.subject(e), err)
}

// Job is what decides a job's pool.
type Job struct {
	// Name and Range have the same meaning as in a [catalog.Query].
	Name, Range string
	Input       []byte
	// Protocol is what the caller speaks, if that is known. It counts only for an undeclared image.
	Protocol v1alpha1.Protocol
	// OnlyDefined keeps Name from meaning an undeclared image.
	OnlyDefined bool
	// Key is the one that the caller gave the job, if any. It keeps jobs on one side of a rollout.
	Key string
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

// declared returns the pool of a defined function. If that is a built-in which declines the input, it returns the real image's.
func (r *Resolver) declared(ctx context.Context, job Job, entry *catalog.Entry) (*pool.Pool, error) {
	name := entry.Function.Spec.Builtin
	if r.Backend == nil || !builtin.Declines(name, job.Input) {
		return r.forNewJob(ctx, entry, job.Key)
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

// protocolOf guesses an undeclared image's protocol from its input, as there is no definition to say.
func protocolOf(input []byte) v1alpha1.Protocol {
	if resourceList.Match(input) {
		return v1alpha1.ProtocolKRM
	}
	return v1alpha1.ProtocolStdio
}

// Pool returns the pool that serves a function, and waits for its registry if the image is not known yet.
func (r *Resolver) Pool(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.inService(ctx, e, r.waitingLookup(ctx))
}

func (r *Resolver) waitingLookup(ctx context.Context) lookup {
	return func(req image.Request) (image.Image, error) { return r.Pins.Get(ctx, req) }
}

// Peek is [Resolver.Pool], except that it gives [image.ErrPending] where that would wait.
func (r *Resolver) Peek(ctx context.Context, e *catalog.Entry) (*pool.Pool, error) {
	return r.inService(ctx, e, r.Pins.Peek)
}

// Current returns the pool with this id if new jobs still go to it, and nil if it is superseded. It returns nil and undecided
// while it cannot tell, because the function's image is still being looked up or its first release is being built.
func (r *Resolver) Current(ctx context.Context, functions *catalog.Snapshot, function, id string) (p *pool.Pool, undecided bool) {
	if entry := functions.ByPool(id); entry != nil && !entry.HasRevisions() {
		return entry.Pool, false
	}
	if pool.IsGeneric(function) {
		pools, undecided := r.Generic(ctx, functions)
		return pools[id], pools[id] == nil && undecided
	}
	var candidates []*catalog.Entry
	if entry := functions.ByName(function); entry != nil {
		switch routing := &entry.Routing; {
		case routing.Rollout != nil && routing.Rollout.Canary.ID == id:
			return routing.Rollout.Canary, false
		case isGuarded(entry) && routing.Serving.ID == id:
			return routing.Serving, false
		}
		candidates = append(candidates, entry)
		if entry.Build.Next != nil {
			candidates = append(candidates, entry.Released(entry.Build.Next))
		}
		// A release that has loaded keeps its pod until a rollout has begun with it.
		if entry.Build.Serving != nil && entry.Routing.Hold == nil && entry.MayHaveChanged() {
			candidates = append(candidates, entry.Released(entry.Build.Serving))
		}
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

// Definition returns the entry that gives a function or an undeclared image its limits, or nil for a function that was deleted.
func (r *Resolver) Definition(functions *catalog.Snapshot, function string) *catalog.Entry {
	if pool.IsImage(function) {
		return r.Image(functions, function, "")
	}
	if entry := functions.ByName(function); entry != nil {
		return entry.InForce()
	}
	return nil
}

// StepPools returns the ids of the pools that steps would run in now, those of nested pipelines included. It asks no registry.
func (r *Resolver) StepPools(ctx context.Context, steps []v1alpha1.Step) (ids []string, err error) {
	seen := map[string]bool{}
	for steps = slices.Clone(steps); len(steps) > 0; steps = steps[1:] {
		name := steps[0].Function
		if seen[name] {
			continue
		}
		seen[name] = true
		entry, err := r.Function(ctx, Job{Name: name})
		if errors.Is(err, catalog.ErrUnknown) && pool.IsImage(name) {
			entry, err = r.Image(r.Catalog.Current(), name, v1alpha1.ProtocolStdio), nil
		}
		if err != nil {
			return nil, err
		}
		p, err := r.Peek(ctx, entry)
		if err != nil {
			return nil, err
		}
		ids, steps = append(ids, p.ID), append(steps, p.Spec.Steps...)
	}
	return ids, nil
}

func isUndecided(err error) bool {
	return errors.Is(err, image.ErrPending) || errors.Is(err, image.ErrUnreachable) || problem.ReasonOf(err) == fnfleetv1.ReasonBuilding
}

// lookup pins an image to a digest. One kind waits for the registry, and the other does not.
type lookup func(image.Request) (image.Image, error)

func (r *Resolver) pool(ctx context.Context, e *catalog.Entry, pin lookup) (*pool.Pool, error) {
	switch spec := &e.Function.Spec; {
	case e.Pool != nil && r.Containers && e.Pool.Spec.IsHTTP():
		return nil, r.needsImage(e)
	case spec.IsPipeline():
		if err := r.Catalog.Current().CheckSteps(e.Function); err != nil {
			return nil, problem.Errorf(fnfleetv1.ReasonStepUnusable, "%s: %v", r.subject(e), err)
		}
		return e.Pool, nil
	case e.Pool != nil:
		return e.Pool, nil
	case spec.Source != nil:
		return r.serving(ctx, e, pin)
	case e.Artifact != "":
		return r.runtime(ctx, e, pin)
	case spec.IsProfile():
		return nil, problem.Errorf(image.ErrUnusable, "%s is a profile, which only gives its settings to images", r.subject(e)).
			WithFix("call one of those")
	}
	command, c, name, err := r.container(ctx, e, pin)
	if err != nil {
		return nil, err
	}
	if e.Source == catalog.SourceImage {
		e = e.Named(name) // all spellings of a tag share its pods
	}
	return e.PoolOf(command, c), nil
}

// container looks a function's image up, and returns the command to run, the container and the image's full name.
func (r *Resolver) container(ctx context.Context, e *catalog.Entry, pin lookup) ([]string, *pool.Container, string, error) {
	spec := &e.Function.Spec
	if r.Backend == nil {
		return nil, nil, "", problem.Errorf(image.ErrUnusable, "%s has the image %s, and this fleet runs no images", r.subject(e), spec.Image).
			WithFix("start it with --backend docker or kubernetes, and pods enabled")
	}

	c := &pool.Container{Settings: spec.PodSettings}
	for _, v := range spec.Env {
		if v.ValueFrom != nil {
			c.Env = append(c.Env, corev1.EnvVar{Name: v.Name, ValueFrom: v.ValueFrom})
		}
	}
	if err := r.Backend.Prepare(c); err != nil {
		return nil, nil, "", r.about(e, problem.Errorf(image.ErrUnusable, "%v", err))
	}
	found, err := r.find(ctx, spec.Image, c, pin)
	if err != nil {
		return nil, nil, "", err
	}
	c.Image, c.User = found.Pinned, found.User

	command := commandOf(spec, found)
	if len(command) == 0 {
		return nil, nil, "", problem.Errorf(image.ErrUnusable, "image %s has no command", found.Name).
			WithSpecFix("give it an ENTRYPOINT or a CMD, or define a function with this image and spec.command")
	}
	return command, c, found.Name, nil
}

// find looks where docker run would: among the images that are there already, then in the registry.
func (r *Resolver) find(ctx context.Context, name string, c *pool.Container, pin lookup) (image.Image, error) {
	ref, err := image.Parse(name)
	if err != nil {
		return image.Image{}, err
	}
	qualified := r.Names.Qualify(ref)
	if ref.Digest == "" && qualified.Tag != "" {
		for _, repository := range slices.Compact([]string{ref.Repository, qualified.Repository}) {
			local := image.Reference{Repository: repository, Tag: qualified.Tag}
			if r.Names.Allow(local) != nil {
				continue
			}
			if found, err := r.Backend.Local(ctx, local); !errors.Is(err, image.ErrNotFound) {
				return found, err
			}
		}
	}
	if err := r.Names.Allow(qualified); err != nil {
		return image.Image{}, err
	}
	return pin(image.Request{
		Ref:      qualified,
		Platform: c.Platform,
		// The scope keeps a function from running a private image that was pinned with another function's credentials.
		Scope: fmt.Sprintf("%q %q %q", c.Settings.ImagePullSecrets, c.Settings.ServiceAccountName, c.Settings.PodTemplate),
		Keychains: func(ctx context.Context) ([]authn.Keychain, error) {
			return r.Backend.Keychains(ctx, &c.Settings)
		},
	})
}

// commandOf combines the image's Entrypoint and Cmd with the function's command and args, by Kubernetes' rules.
func commandOf(spec *v1alpha1.FunctionSpec, found image.Image) []string {
	entrypoint := found.Entrypoint
	if slices.Equal(entrypoint, []string{""}) { // a Dockerfile clears its base image's entrypoint in this way
		entrypoint = nil
	}
	switch {
	case len(spec.Command) > 0:
		return slices.Concat(spec.Command, spec.Args)
	case len(spec.Args) > 0:
		return slices.Concat(entrypoint, spec.Args)
	}
	return slices.Concat(entrypoint, found.Cmd)
}

// Cause returns why an image or source cannot run, as the API shows it. It returns nil for an error with no public reason.
func Cause(err error) *fnfleetv1.Error {
	if problem.ReasonOf(err).Public() == "" {
		return nil
	}
	return problem.From(err).Proto()
}
