package docker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// resubscribePause is the time between two attempts to get the engine's events.
const resubscribePause = 500 * time.Millisecond

// Local implements [backend.Info].
func (b *Backend) Local(ctx context.Context, ref image.Reference) (image.Image, error) {
	known, generation, ok := b.tags.get(ref)
	if ok {
		return known.image, known.err
	}
	found, err := b.lookUp(ctx, ref)
	switch {
	case !errors.Is(err, image.ErrUnreachable):
		b.tags.put(ref, answer{found, err}, generation)
	case ctx.Err() != nil:
		err = ctx.Err() // the engine is not to blame
	}
	return found, err
}

func (b *Backend) lookUp(ctx context.Context, ref image.Reference) (image.Image, error) {
	missing := problem.Errorf(image.ErrNotFound, "the Docker engine has no image %s", ref).WithFix("build or pull it")
	tag := canonical(ref.String())
	if tag == "" {
		return image.Image{}, missing
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	found, err := b.engine.ImageInspect(ctx, ref.String())
	switch {
	case err != nil && !errdefs.IsNotFound(err) && !errdefs.IsInvalidArgument(err):
		return image.Image{}, problem.Errorf(image.ErrUnreachable, "cannot look up image %s: %v", ref, b.unreachable(err))
	// The engine also takes the start of an id for a name.
	case !slices.ContainsFunc(found.RepoTags, func(has string) bool { return canonical(has) == tag }):
		return image.Image{}, missing
	case found.Os != "linux" || found.Architecture != b.arch:
		return image.Image{}, problem.Errorf(image.ErrUnusable, "the local image %s is for %s/%s, and the Docker engine runs %s",
			ref, found.Os, found.Architecture, b.platform()).WithFix("build or pull it with --platform %s", b.platform())
	}
	local := image.Image{Name: ref.String(), Pinned: found.ID}
	if c := found.Config; c != nil {
		local.Entrypoint, local.Cmd, local.User = c.Entrypoint, c.Cmd, c.User
	}
	return local, nil
}

// canonical returns the one spelling of an image's name, or "" if no image of an engine can have it.
func canonical(name string) string {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return ""
	}
	return named.String()
}

// watchImages empties the cache whenever it may be wrong, until Close. While the engine is away the
// cache stays, so that pods which still run can be called.
func (b *Backend) watchImages() {
	for warned := false; ; {
		if _, err := b.engine.Ping(b.ctx, client.PingOptions{}); err == nil {
			began := time.Now()
			err := b.followEvents()
			// An engine that refuses the stream is asked again and again, and is worth one warning.
			if b.ctx.Err() == nil && (!warned || time.Since(began) > resubscribePause) {
				b.cfg.Log.Warn("lost the Docker engine's events; trying again", "error", err)
				warned = true
			}
		}
		if !sleep.For(b.ctx, resubscribePause) {
			return
		}
	}
}

func (b *Backend) followEvents() error {
	// The engine answers before it subscribes. Asking for its backlog too closes that gap, whatever its clock says.
	events := b.engine.Events(b.ctx, client.EventsListOptions{Since: "1", Filters: client.Filters{}.Add("type", "image")})
	for {
		b.tags.empty()
		select {
		case <-events.Messages:
		case err := <-events.Err:
			return err
		}
	}
}

// maxTags bounds the cache, since callers choose the names.
const maxTags = 4096

type answer struct {
	image image.Image
	err   error
}

// tagCache remembers what the engine said of each tag.
type tagCache struct {
	mu         sync.RWMutex
	answers    map[image.Reference]answer
	generation uint64 // counts the times that the cache was emptied
}

func (c *tagCache) get(ref image.Reference) (a answer, generation uint64, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	a, ok = c.answers[ref]
	return a, c.generation, ok
}

// put drops an answer that was asked for in an earlier generation, as the images may have changed since.
func (c *tagCache) put(ref image.Reference, a answer, generation uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if generation != c.generation {
		return
	}
	if c.answers == nil {
		c.answers = map[image.Reference]answer{}
	}
	if len(c.answers) >= maxTags {
		for other := range c.answers { // a random one
			delete(c.answers, other)
			break
		}
	}
	c.answers[ref] = a
}

func (c *tagCache) empty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers = nil
	c.generation++
}

// pullTimeout ends a pull that is stuck, so that a later pod can try afresh.
const pullTimeout = 15 * time.Minute

// ensureImage pulls an image unless the engine has it, and returns its labels.
func (b *Backend) ensureImage(ctx context.Context, pinned string) (map[string]string, error) {
	found, err := b.engine.ImageInspect(ctx, pinned)
	if errdefs.IsNotFound(err) {
		if strings.HasPrefix(pinned, "sha256:") {
			return nil, problem.Errorf(fnfleetv1.ReasonImagePullFailed, "the Docker engine no longer has the local image %s", pinned).
				WithFix("build it again and repeat the call, or push it to a registry").AsPermanent()
		}
		if err := b.awaitPull(ctx, pinned); err != nil {
			return nil, err
		}
		found, err = b.engine.ImageInspect(ctx, pinned)
	}
	if err != nil {
		return nil, b.failed("look up image "+pinned, err)
	}
	if found.Config == nil {
		return nil, nil
	}
	return found.Config.Labels, nil
}

// awaitPull shares one pull among its callers. The pull goes on if they give up, so an image that takes
// longer than one pod may is there for the next.
func (b *Backend) awaitPull(ctx context.Context, pinned string) error {
	done := make(chan error, 1)
	b.tasks.Go(func() {
		_, err, _ := b.pulls.Do(pinned, func() (any, error) { return nil, b.pull(pinned) })
		done <- err
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Backend) pull(pinned string) error {
	ctx, cancel := context.WithTimeout(b.ctx, pullTimeout)
	defer cancel()
	if _, err := b.engine.ImageInspect(ctx, pinned); err == nil {
		return nil // another pull ended since the caller looked
	}
	auth, err := b.credentials(ctx, pinned)
	if err != nil {
		return problem.Errorf(fnfleetv1.ReasonImagePullFailed, "cannot get the credentials for image %s: %s", pinned, causeOf(err)).
			WithFix("check --docker-config")
	}

	began := time.Now()
	progress, err := b.engine.ImagePull(ctx, pinned, client.ImagePullOptions{RegistryAuth: auth})
	if err == nil {
		err = progress.Wait(ctx) // a failure after the first byte is only in the stream
	}
	switch {
	case client.IsErrConnectionFailed(err):
		return b.unreachable(err)
	case err != nil:
		return backend.PullFailure(pinned, causeOf(err), backend.Credentials{Where: "--docker-config"})
	}
	b.cfg.Log.Info("image pulled", "image", pinned, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// credentials returns those for an image as the engine takes them, since it has none of its own.
func (b *Backend) credentials(ctx context.Context, pinned string) (string, error) {
	if b.cfg.Keychain == nil {
		return "", nil
	}
	ref, err := name.ParseReference(pinned)
	if err != nil {
		return "", err
	}
	found, err := authn.Resolve(ctx, b.cfg.Keychain, ref.Context())
	if err != nil || found == authn.Anonymous {
		return "", err
	}
	auth, err := authn.Authorization(ctx, found)
	if err != nil {
		return "", err
	}
	server := ref.Context().RegistryStr()
	if server == name.DefaultRegistry {
		server = authn.DefaultAuthKey
	}
	return authconfig.Encode(registry.AuthConfig{
		ServerAddress: server, Username: auth.Username, Password: auth.Password,
		IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
	})
}
