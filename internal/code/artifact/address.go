package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/code/image"
)

// address is a registry's HOST[/PATH], and the flag or key that gave it.
type address struct{ source, prefix string }

// repository is one level below the prefix, as Docker Hub allows no more.
func (a address) repository(fleet string) (string, error) {
	repository, ok := image.FullRepository(strings.TrimSuffix(a.prefix, "/") + "/fnfleet-" + fleet)
	if !ok { // the value is not repeated, as it may hold a password
		return "", fmt.Errorf("%s must be a registry and an optional path, with no scheme, user or tag; write it like ghcr.io/example, docker.io/example or registry:5000", a.source)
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
		return nil, errors.New("--artifact-pull-registry is a second address of --artifact-registry; give both, or only --artifact-registry")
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
	basic := &authn.Basic{Username: strings.TrimSpace(string(data["username"])), Password: strings.TrimRight(string(data["password"]), "\r\n")}
	config, hasConfig := data[".dockerconfigjson"]
	switch {
	case basic.Username != "" && basic.Password != "":
		return basic, basic, nil
	case !hasConfig && *basic != (authn.Basic{}):
		return nil, nil, errors.New("it has only one of the keys username and password; add the other")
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
		return nil, nil, fmt.Errorf("its key .dockerconfigjson has no credentials for %s; add an entry for that registry", to)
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
