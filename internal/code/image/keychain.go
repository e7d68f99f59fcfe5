package image

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// fileKeychain is the path of a config.json or of its folder. It is read each time, as credentials rotate.
type fileKeychain string

func (k fileKeychain) load() (*configfile.ConfigFile, error) {
	file := string(k)
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		file = filepath.Join(file, config.ConfigFileName)
	}
	f, err := os.Open(filepath.Clean(file))
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	loaded, err := config.LoadFromReader(f)
	if err != nil { // its text can quote the file
		return nil, fmt.Errorf("%s is not a Docker config", file)
	}
	return loaded, nil
}

// Resolve tries the same keys as authn.DefaultKeychain, and like it runs credential helpers.
func (k fileKeychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	file, err := k.load()
	if err != nil {
		return nil, err
	}
	keys := []string{target.String(), target.RegistryStr()}
	if target.RegistryStr() == name.DefaultRegistry {
		keys[1] = authn.DefaultAuthKey
	}
	for _, key := range keys {
		found, err := file.GetAuthConfig(key)
		if err != nil {
			return nil, err
		}
		auth := authn.AuthConfig{
			Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
		}
		if auth != (authn.AuthConfig{}) {
			return authn.FromConfig(auth), nil
		}
	}
	return authn.Anonymous, nil
}

// secretKeychain holds the entries of a pull secret, the most specific first.
//
// go-containerregistry's authn/kubernetes is not used because it picks the wrong credentials for 3 of the 12 repositories
// in TestParseDockerConfig: it sends those for HOST/team to HOST/teams, and misses docker.io/PATH and a host in capitals.
type secretKeychain []secretEntry

type secretEntry struct {
	host, path string
	auth       authn.AuthConfig
}

// ParseDockerConfig reads a Kubernetes pull secret: a .dockerconfigjson, or a legacy .dockercfg. It
// ignores credential helpers, since whoever writes a secret must not choose a program to run.
func ParseDockerConfig(data []byte) (authn.Keychain, error) {
	// The decoder's errors can quote the secret.
	bad := problem.Errorf(problem.Unknown, "not a Docker config with valid credentials").
		WithFix("make the secret with kubectl create secret docker-registry")
	var top map[string]json.RawMessage
	if json.Unmarshal(data, &top) != nil || top == nil {
		return nil, bad
	}
	if auths, ok := top["auths"]; ok {
		top = nil
		if json.Unmarshal(auths, &top) != nil {
			return nil, bad
		}
	} else {
		delete(top, "credsStore")
		delete(top, "credHelpers")
	}

	var entries secretKeychain
	for _, key := range slices.Sorted(maps.Keys(top)) {
		var entry secretEntry
		if json.Unmarshal(top[key], &entry.auth) != nil {
			return nil, bad
		}
		if entry.auth != (authn.AuthConfig{}) {
			entry.host, entry.path = splitKey(key)
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b secretEntry) int {
		return cmp.Or(len(b.path)-len(a.path), strings.Count(a.host, "*")-strings.Count(b.host, "*"))
	})
	return entries, nil
}

func splitKey(key string) (host, prefix string) {
	if _, rest, ok := strings.Cut(key, "://"); ok {
		key = rest
	}
	host, prefix, _ = strings.Cut(key, "/")
	// As for the kubelet, the API's version is no part of the path.
	if first, rest, _ := strings.Cut(prefix, "/"); first == "v1" || first == "v2" {
		prefix = rest
	}
	if host = canonicalHost(host); host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	return host, strings.TrimSuffix(prefix, "/")
}

func (k secretKeychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	host := canonicalHost(target.RegistryStr())
	_, repository, _ := strings.Cut(target.String(), "/")
	for _, entry := range k {
		if matchHost(entry.host, host) && under(repository, entry.path) {
			return authn.FromConfig(entry.auth), nil
		}
	}
	return authn.Anonymous, nil
}

// matchHost lets a "*" stand for one label or a part of one, and never for a port.
func matchHost(pattern, host string) bool {
	parts := strings.NewReplacer(".", "/", ":", "/:")
	matched, _ := path.Match(parts.Replace(pattern), parts.Replace(host))
	return pattern == host || matched && strings.Count(pattern, ":") == strings.Count(host, ":")
}

// Absent stands for a pull secret that does not exist. Its text names the secret in the error if the registry refuses.
type Absent string

// Resolve has no credentials.
func (Absent) Resolve(authn.Resource) (authn.Authenticator, error) { return authn.Anonymous, nil }
