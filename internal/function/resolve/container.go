package resolve

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

type lookup func(image.Request) (image.Image, error)

func (r *Resolver) pool(ctx context.Context, e *catalog.Entry, pin lookup) (*pool.Pool, error) {
	switch spec := &e.Function.Spec; {
	case e.Pool != nil && r.Containers && e.Pool.Spec.IsHTTP():
		return nil, needsImage(e)
	case e.Pool != nil:
		return e.Pool, nil
	case spec.Source != nil:
		return r.serving(ctx, e, pin)
	case e.Artifact != "":
		return r.runtime(ctx, e, pin)
	case spec.IsProfile():
		return nil, problem.Errorf(image.ErrUnusable, "function %s is a profile, which only gives its settings to images", e.Function.Name).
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

// container looks a function's image up. name is the image's full one.
func (r *Resolver) container(ctx context.Context, e *catalog.Entry, pin lookup) (command []string, c *pool.Container, name string, err error) {
	spec := &e.Function.Spec
	if r.Backend == nil {
		return nil, nil, "", problem.Errorf(image.ErrUnusable, "function %s has the image %s, and this fleet runs no images", e.Function.Name, spec.Image).
			WithFix("start it with --backend docker or kubernetes, and pods enabled")
	}

	c = &pool.Container{Settings: spec.PodSettings}
	for _, v := range spec.Env {
		if v.ValueFrom != nil {
			c.Env = append(c.Env, corev1.EnvVar{Name: v.Name, ValueFrom: v.ValueFrom})
		}
	}
	if err := r.Backend.Prepare(c); err != nil {
		return nil, nil, "", problem.Errorf(image.ErrUnusable, "function %s: %v", e.Function.Name, err)
	}
	found, err := r.find(ctx, spec.Image, c, pin)
	if err != nil {
		return nil, nil, "", err
	}
	c.Image, c.User = found.Pinned, found.User

	if command = commandOf(spec, found); len(command) == 0 {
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
		// A function cannot run a private image on the strength of another's credentials.
		Scope: fmt.Sprintf("%q %q %q", c.Settings.ImagePullSecrets, c.Settings.ServiceAccountName, c.Settings.PodTemplate),
		Keychains: func(ctx context.Context) ([]authn.Keychain, error) {
			return r.Backend.Keychains(ctx, &c.Settings)
		},
	})
}

// commandOf follows OCI, and for the function's own command and args, Kubernetes.
func commandOf(spec *v1alpha1.FunctionSpec, found image.Image) []string {
	entrypoint := found.Entrypoint
	if slices.Equal(entrypoint, []string{""}) { // how a Dockerfile clears its base's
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
