package docker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/client"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// resubscribePause is the time between two attempts to get the engine's events.
const resubscribePause = 500 * time.Millisecond

// Local implements [backend.Site].
func (b *Backend) Local(ctx context.Context, ref image.Reference) (image.Image, error) {
	known, era, ok := b.tags.get(ref)
	if ok {
		return known.image, known.err
	}
	found, err := b.lookUp(ctx, ref)
	switch {
	case !errors.Is(err, image.ErrUnreachable):
		b.tags.put(ref, answer{found, err}, era)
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
		return image.Image{}, problem.Errorf(image.ErrUnusable, "the local image %s is for %s/%s, and the Docker engine runs %s; build or pull it with --platform %[4]s", ref, found.Os, found.Architecture, b.platform())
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
