package artifact

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// registry is one repository, which may have one address for writing and another for reading.
type registry struct {
	client      *image.Registries
	push, pull  image.Access
	credentials string // where they come from, for messages
}

func (r *registry) put(ctx context.Context, key string, bundle []byte) (reference, error) {
	m, _ := newManifest(bundle)
	ref := reference{r.pull.Repository, digestOf(m)}
	err := r.with(ctx, r.push, func(t *image.Transfer) error {
		absent := problem.Errorf(image.ErrUnusable, "the registry has no repository %s", r.push.Repository).WithFix("create it")
		for _, blob := range []v1.Layer{static.NewLayer([]byte(emptyConfig), configType), static.NewLayer(bundle, bundleType)} {
			if err := t.Pusher.Upload(ctx, t.Repository, blob); err != nil {
				return t.Explain(err, absent)
			}
		}
		for _, tag := range tags(ref.digest, key) {
			if err := t.Pusher.Push(ctx, t.Repository.Tag(tag), m); err != nil {
				return t.Explain(err, absent)
			}
		}
		return nil
	})
	if err != nil {
		return reference{}, fmt.Errorf("cannot store the function's code: %w", err)
	}
	return ref, nil
}

// find logs in as put does, since registries tell only those who may push that a repository does not exist yet.
func (r *registry) find(ctx context.Context, key string) (ref reference, err error) {
	err = r.with(ctx, r.push, func(t *image.Transfer) error {
		found, err := t.Puller.Get(ctx, t.Repository.Tag(keyTag(key)))
		if err != nil {
			return t.Explain(err, noBuild(key))
		}
		ref = reference{r.pull.Repository, digestOf(found.Manifest)}
		if _, err := manifest(found.Manifest).layer(ref); err != nil {
			return noBuild(key) // the next put takes the tag over
		}
		return nil
	})
	return ref, err
}

func (r *registry) get(ctx context.Context, digest v1.Hash) (bundle []byte, err error) {
	ref := reference{r.pull.Repository, digest}
	err = r.withLayer(ctx, ref, func(t *image.Transfer, layer v1.Descriptor) (err error) {
		if bundle, err = readBlob(ctx, t, layer); err != nil {
			return t.Explain(err, ref.missing())
		}
		return ref.verify(bundle, layer.Digest)
	})
	if err != nil {
		return nil, err
	}
	return bundle, nil
}

func (r *registry) measure(ctx context.Context, digest v1.Hash) (size int64, err error) {
	err = r.withLayer(ctx, reference{r.pull.Repository, digest}, func(_ *image.Transfer, layer v1.Descriptor) error {
		size = layer.Size
		return nil
	})
	return size, err
}

// withLayer calls do with the descriptor of an artifact's bundle. It falls back on the address for writing: the other
// may be a mirror that lags, or, as in Kyma, a port that only nodes reach.
func (r *registry) withLayer(ctx context.Context, ref reference, do func(*image.Transfer, v1.Descriptor) error) error {
	read := func(t *image.Transfer) error {
		found, err := t.Puller.Get(ctx, t.Repository.Digest(ref.digest.String()))
		if err != nil {
			return t.Explain(err, ref.missing())
		}
		layer, err := manifest(found.Manifest).layer(ref)
		if err != nil {
			return err
		}
		return do(t, layer)
	}
	err := r.with(ctx, r.pull, read)
	if err == nil || r.push.Repository == r.pull.Repository {
		return err
	}
	source := r.push
	source.Push = false
	second := r.with(ctx, source, read)
	if second == nil || errors.Is(second, ErrNotFound) {
		return second
	}
	return fmt.Errorf("%w (and from the push address: %s)", err, second.Error())
}

// readBlob asks by digest alone, so that the URLs which a descriptor can carry are never followed.
func readBlob(ctx context.Context, t *image.Transfer, layer v1.Descriptor) ([]byte, error) {
	blob, err := t.Puller.Layer(ctx, t.Repository.Digest(layer.Digest.String()))
	if err != nil {
		return nil, err
	}
	body, err := blob.Compressed()
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	content := make([]byte, layer.Size)
	_, err = io.ReadFull(body, content)
	return content, err
}

// with logs in for do, and says of a refusal which credentials to mend.
func (r *registry) with(ctx context.Context, access image.Access, do func(*image.Transfer) error) error {
	t, err := r.client.Open(ctx, access)
	if err == nil {
		err = do(t)
	}
	if !errors.Is(err, image.ErrDenied) {
		return err
	}
	action := "pull from"
	if access.Push {
		action = "push to"
	}
	return problem.Errorf(image.ErrDenied, "the registry does not let the fleet %s %s", action, access.Repository).
		WithFix("put credentials that may do so in %s", r.credentials)
}
