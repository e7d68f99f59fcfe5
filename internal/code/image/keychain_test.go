package image

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func userFor(keychain authn.Keychain, repository string) string {
	auth := testkit.Must(keychain.Resolve(testkit.Must(name.NewRepository(repository))))
	return testkit.Must(auth.Authorization()).Username
}

func TestParseDockerConfig(t *testing.T) {
	entries := `{
		"a.example": {"auth": "aG9zdDpw"},
		"a.example/team": {"username": "team", "password": "p"},
		"a.example/team/deep/": {"username": "deep", "password": "p"},
		"https://B.example:5000/v2/": {"username": "url", "password": "p"},
		"https://index.docker.io/v1/": {"username": "hub", "password": "p"},
		"docker.io/acme": {"username": "acme", "password": "p"},
		"*.example": {"username": "wild", "password": "p"},
		"empty.test": {}
	}`
	for _, data := range []string{entries, `{"credsStore": "absent", "credHelpers": {"a.example": "absent"}, "auths": ` + entries + `}`} {
		keychain := testkit.Must(ParseDockerConfig([]byte(data)))
		for repository, want := range map[string]string{
			"a.example/fn": "host", "a.example/team/fn": "team", "a.example/teams/fn": "host", "a.example/team/deep/fn": "deep",
			"b.example:5000/fn": "url", "busybox": "hub", "acme/fn": "acme", "c.example/fn": "wild",
			"c.example:5000/fn": "", "d.c.example/fn": "", "a.example.test/fn": "", "empty.test/fn": "",
		} {
			if got := userFor(keychain, repository); got != want {
				t.Errorf("%s gets the user %q; want %q", repository, got, want)
			}
		}
	}
	for _, data := range []string{"", "null", password, `{"auths": []}`, `{"auths": {"a": {"auth": "` + password + `"}}}`} {
		if _, err := ParseDockerConfig([]byte(data)); err == nil || strings.Contains(err.Error(), password) {
			t.Errorf("%q gives %v", data, err)
		}
	}
}

func TestDockerHubInConfigFile(t *testing.T) {
	file := write(t, t.TempDir(), "config.json", dockerConfig(authn.DefaultAuthKey, password))
	if got := userFor(testkit.Must(NewRegistries(RegistryConfig{DockerConfig: file})).Keychain(), "busybox"); got != "user" {
		t.Errorf("got the user %q", got)
	}
}
