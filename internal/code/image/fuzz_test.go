package image

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		"busybox", "ghcr.io/team/fn:v1", "GHCR.io/team/../other/fn", "localhost:5000/fn:>=1.2 <2", "fn:1.x", "docker.io/fn", "[::1]:5000/a/b",
		"ghcr.io/team/fn:v1@sha256:" + strings.Repeat("a", 64),
	} {
		f.Add(text)
	}
	names := Names{DefaultPrefix: "example.com/fns", Allowed: []string{"ghcr.io/team"}}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text)
		if err != nil {
			if !errors.Is(err, ErrMalformed) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("got error %q, want one line about a malformed reference", err)
			}
			return
		}
		if again, err := Parse(ref.String()); err != nil || again != ref {
			t.Fatalf("%#v reads back as %#v, %v", ref, again, err)
		}
		qualified := names.Qualify(ref)
		if again := names.Qualify(qualified); again != qualified {
			t.Fatalf("%#v is qualified again, to %#v", qualified, again)
		}
		if names.Allow(qualified) == nil {
			// This is how the registry's client reads it.
			repo := testkit.Must(name.NewRepository(qualified.Repository))
			if path := repo.RepositoryStr() + "/"; !strings.EqualFold(repo.RegistryStr(), "ghcr.io") || !strings.HasPrefix(path, "team/") || strings.Contains(path, "/../") {
				t.Fatalf("%s is allowed", repo)
			}
		}
	})
}

func FuzzDockerConfig(f *testing.F) {
	f.Add(`{"auths": {"https://ghcr.io/v1/": {"auth": "dXNlcjpwYXNz"}, "*.example.com/team": {"username": "a", "password": "b"}}}`)
	f.Add(`{"GHCR.io/team": {"identitytoken": "a"}, "credsStore": "desktop"}`)
	_, refusal := ParseDockerConfig(nil)
	repo := testkit.Must(name.NewRepository("zq.test/team/fn"))
	f.Fuzz(func(t *testing.T, config string) {
		keychain, err := ParseDockerConfig([]byte(config))
		if err != nil {
			if err.Error() != refusal.Error() {
				t.Fatalf("the error %q depends on the secret", err)
			}
			return
		}
		named := strings.Contains(strings.ToLower(config), "zq.test") || strings.ContainsAny(config, `*?[\`)
		if auth := testkit.Must(keychain.Resolve(repo)); auth != authn.Anonymous && !named {
			t.Fatal("a registry that the config does not name gets credentials")
		}
	})
}
