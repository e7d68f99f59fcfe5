package docker

import (
	"context"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// pullTimeout ends a pull that is stuck, so that a later pod can try afresh.
const pullTimeout = 15 * time.Minute

// obtain pulls an image unless the engine has it, and returns its labels.
func (b *Backend) obtain(ctx context.Context, pinned string) (map[string]string, error) {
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
		return backend.PullFault(pinned, causeOf(err), "--docker-config")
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
		ServerAddress: server, Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
	})
}
