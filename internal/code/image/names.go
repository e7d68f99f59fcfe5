package image

import (
	"cmp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Names says what references mean, and which may run.
type Names struct {
	DefaultPrefix string   // --default-image-prefix; empty for Docker Hub
	Allowed       []string // --allow-image; empty for any image
}

// Check validates the prefixes.
func (n Names) Check() error {
	const fix = "write a registry and an optional path, with no scheme, tag or wildcard, such as ghcr.io/example"
	if n.DefaultPrefix != "" && !isPrefix(n.DefaultPrefix) {
		return problem.Errorf(ErrMalformed, "--default-image-prefix %q is not the start of an image's name", n.DefaultPrefix).WithFix("%s", fix)
	}
	for _, prefix := range n.Allowed {
		if !isPrefix(prefix) {
			return problem.Errorf(ErrMalformed, "--allow-image %q is not the start of an image's name", prefix).WithFix("%s", fix)
		}
	}
	return nil
}

func isPrefix(prefix string) bool {
	prefix = strings.TrimSuffix(prefix, "/")
	_, err := Parse(prefix + "/x")
	host, path := split(prefix)
	return err == nil && isHost(host) && !wanders(path)
}

// Qualify puts the default prefix before a bare name, and gives the tag "latest" to a reference that
// names no version.
func (n Names) Qualify(ref Reference) Reference {
	if !strings.Contains(ref.Repository, "/") {
		ref.Repository = strings.TrimSuffix(cmp.Or(n.DefaultPrefix, name.DefaultRegistry), "/") + "/" + ref.Repository
		// Spell it as Parse does, so that its text means the same reference.
		if parsed, err := Parse(ref.Repository); err == nil {
			ref.Repository = parsed.Repository
		}
	}
	if ref.Tag == "" && ref.Range == "" && ref.Digest == "" {
		ref.Tag = "latest"
	}
	return ref
}

// Allow fails with [ErrNotAllowed] unless a qualified reference may run.
func (n Names) Allow(ref Reference) error {
	if len(n.Allowed) == 0 {
		return nil
	}
	if host, path := locate(ref.Repository); !wanders(path) {
		for _, prefix := range n.Allowed {
			prefixHost, prefixPath := split(strings.TrimSuffix(prefix, "/"))
			// docker.io/busybox is a namespace, and also how people write the official image.
			official := host == name.DefaultRegistry && path == "library/"+prefixPath
			if prefix != "" && host == prefixHost && (under(path, prefixPath) || official) {
				return nil
			}
		}
	}
	return problem.Errorf(ErrNotAllowed, "image %s is outside what this fleet may run (%s)", ref, strings.Join(n.Allowed, ", ")).
		WithFix("use an image from there, or add a prefix with --allow-image")
}
