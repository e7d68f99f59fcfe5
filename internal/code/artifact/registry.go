package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// registry is one repository, which may have one address for writing and another for reading.
type registry struct {
	client      *image.Registries
	push, pull  image.Access
	credentials string // where the credentials come from, for messages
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
			return t.Explain(err, keyNotFound(key))
		}
		ref = reference{r.pull.Repository, digestOf(found.Manifest)}
		if _, err := manifest(found.Manifest).layer(ref); err != nil {
			return keyNotFound(key) // the next put takes the tag over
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

// with logs in and calls do. If the registry refuses, the error says where to put credentials.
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

// address is a registry's HOST[/PATH], and the flag or key that gave it.
type address struct{ source, prefix string }

// repository returns the fleet's repository. It is only one level below the prefix, as Docker Hub allows no more.
func (a address) repository(fleet string) (string, error) {
	repository, ok := image.FullRepository(strings.TrimSuffix(a.prefix, "/") + "/fnfleet-" + fleet)
	if !ok { // the value is not repeated, as it may hold a password
		return "", problem.Errorf(problem.Unknown, "%s must be a registry and an optional path, with no scheme, user or tag", a.source).
			WithFix("write it like ghcr.io/example, docker.io/example or registry:5000")
	}
	return repository, nil
}

func newRegistry(cfg Config, push, pull address, credentials string) (*registry, error) {
	to, badPush := push.repository(cfg.Fleet)
	from, badPull := pull.repository(cfg.Fleet)
	if err := cmp.Or(badPush, badPull); err != nil {
		return nil, err
	}
	return &registry{
		client:      cfg.Registries,
		push:        image.Access{Repository: to, Push: true, MaxBytes: MaxBundle},
		pull:        image.Access{Repository: from, MaxBytes: MaxBundle},
		credentials: credentials,
	}, nil
}

// defaultRegistry returns the registry of the flags, or nil.
func defaultRegistry(cfg Config) (*registry, error) {
	switch {
	case cfg.Push != "":
		return newRegistry(cfg, address{"--artifact-registry", cfg.Push}, address{"--artifact-pull-registry", cmp.Or(cfg.Pull, cfg.Push)},
			"the file of --docker-config, or in a Secret that --artifact-secret names")
	case cfg.Pull != "":
		return nil, problem.Errorf(problem.Unknown, "--artifact-pull-registry is a second address of --artifact-registry").
			WithFix("give both, or only --artifact-registry")
	}
	return nil, nil
}

// secretRegistry returns the registry that a Secret names now. It fails with secrets.ErrNotFound if there is no such Secret.
func secretRegistry(ctx context.Context, cfg Config, secret string) (*registry, error) {
	data, err := cfg.Secrets(ctx, secret)
	if err != nil {
		return nil, fmt.Errorf("cannot read Secret %s of --artifact-secret: %w", secret, err)
	}
	at := func(key string) address { return address{"its key " + key, strings.TrimSpace(string(data[key]))} }
	push, pull := at("registryAddress"), at("registryAddress")
	if strings.TrimSpace(string(data["isInternal"])) == "true" {
		push, pull = at("pushRegAddr"), at("pullRegAddr")
	}
	r, err := newRegistry(cfg, push, pull, "Secret "+secret)
	if err == nil {
		r.push.Auth, r.pull.Auth, err = secretAuth(data, r.push.Repository, r.pull.Repository)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use Secret %s of --artifact-secret: %w", secret, err)
	}
	return r, nil
}

// secretAuth returns a Secret's credentials for two repositories. They are nil if it holds none.
func secretAuth(data map[string][]byte, to, from string) (push, pull authn.Authenticator, err error) {
	username, password := strings.TrimSpace(string(data["username"])), strings.TrimRight(string(data["password"]), "\r\n")
	basic := &authn.Basic{Username: username, Password: password}
	config, hasConfig := data[".dockerconfigjson"]
	switch {
	case basic.Username != "" && basic.Password != "":
		return basic, basic, nil
	case !hasConfig && *basic != (authn.Basic{}):
		return nil, nil, problem.Errorf(problem.Unknown, "it has only one of the keys username and password").WithFix("add the other")
	case !hasConfig:
		return nil, nil, nil
	}

	keychain, err := image.ParseDockerConfig(config)
	if err != nil {
		return nil, nil, fmt.Errorf("its key .dockerconfigjson is %w", err)
	}
	push, badPush := resolve(keychain, to)
	pull, badPull := resolve(keychain, from)
	if push == authn.Anonymous {
		return nil, nil, problem.Errorf(problem.Unknown, "its key .dockerconfigjson has no credentials for %s", to).
			WithFix("add an entry for that registry")
	}
	return push, pull, cmp.Or(badPush, badPull)
}

func resolve(keychain authn.Keychain, repository string) (authn.Authenticator, error) {
	repo, err := name.NewRepository(repository)
	if err != nil {
		return nil, err
	}
	return keychain.Resolve(repo)
}
