// Package image parses container image references, says which may run, and pins them to digests that all replicas share
// through Redis. It also owns the fleet's access to registries: credentials, TLS and limits on responses. It pulls no
// layers of an image, which the Docker engine or the kubelet does.
package image

import (
	"cmp"
	_ "crypto/sha256" // digests can be parsed only if their hash is linked
	"slices"
	"strings"
	"unicode"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Reference is an image reference in parts, with no default filled in. A text such as "1.x" is both
// Tag and Range, and means the tag if the registry has it.
type Reference struct {
	Repository, Tag, Digest, Range string
}

// Parse reads REPOSITORY[:TAG][@DIGEST] or REPOSITORY:RANGE. A version, even one such as v0.4, is a tag.
func Parse(text string) (Reference, error) {
	var ref Reference
	rest, digest, pinned := strings.Cut(text, "@")
	// A colon before the last slash starts a port.
	if i := strings.LastIndexAny(rest, ":/"); i >= 0 && rest[i] == ':' {
		after := rest[i+1:]
		rest = rest[:i]
		if IsTag(after) {
			ref.Tag = after
		}
		if isRange(after) {
			ref.Range = after
		}
		switch {
		case ref.Tag == "" && ref.Range == "":
			return Reference{}, malformed(text)
		case ref.Tag == "" && pinned:
			return Reference{}, problem.Errorf(ErrMalformed, "%q has both a range and a digest", text).WithFix("remove one")
		case pinned:
			ref.Range = ""
		}
	}

	repo, err := name.NewRepository(rest, name.WithDefaultRegistry(""))
	if err == nil && pinned {
		_, err = name.NewDigest(rest + "@" + digest)
	}
	// The library lets empty parts through, and takes the start of a relative path for a registry.
	if err != nil || strings.Contains("/"+repo.Name()+"/", "//") || strings.IndexAny(text, "./") == 0 {
		return Reference{}, malformed(text)
	}
	ref.Repository, ref.Digest = repo.Name(), digest
	return ref, nil
}

func malformed(text string) error {
	return problem.Errorf(ErrMalformed, "%q is not an image reference", text)
}

// IsRepository reports whether text is a reference with no version.
func IsRepository(text string) bool {
	ref, err := Parse(text)
	return err == nil && ref == Reference{Repository: ref.Repository}
}

// IsTag reports whether a registry could have text as a tag.
func IsTag(text string) bool {
	tag, err := name.NewTag("image:" + text)
	return err == nil && tag.TagStr() == text
}

func isRange(text string) bool {
	// The library takes any white space, even a line end.
	if text != strings.TrimSpace(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return false
	}
	if _, err := semver.NewVersion(text); err == nil {
		return false
	}
	_, err := semver.NewConstraint(text)
	return err == nil
}

// InRange reports whether tag is a version that a semver range allows.
func InRange(tag, versions string) bool {
	version, err := semver.NewVersion(tag)
	if err != nil || versions == "" {
		return false
	}
	constraint, err := semver.NewConstraint(versions)
	return err == nil && constraint.Check(version)
}

// String returns the text that parses to r.
func (r Reference) String() string {
	text := r.Repository
	if after := cmp.Or(r.Tag, r.Range); after != "" {
		text += ":" + after
	}
	if r.Digest != "" {
		text += "@" + r.Digest
	}
	return text
}

// split returns the registry of a repository or a prefix, in its canonical spelling, and the path in it.
func split(text string) (host, path string) {
	host, path, _ = strings.Cut(text, "/")
	if host != "localhost" && !strings.ContainsAny(host, ".:") {
		return name.DefaultRegistry, text
	}
	return canonicalHost(host), path
}

// locate is split for a whole repository. On Docker Hub, a path of one part means an official image under library/.
func locate(repository string) (host, path string) {
	if !strings.Contains(repository, "/") {
		repository = name.DefaultRegistry + "/" + repository
	}
	host, path = split(repository)
	if host == name.DefaultRegistry && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	return host, path
}

func canonicalHost(host string) string {
	if host = strings.ToLower(host); host == "docker.io" {
		return name.DefaultRegistry
	}
	return host
}

// hasDotSegment reports whether path has a "." or "..", which a server could resolve to another repository.
func hasDotSegment(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool { return part == "." || part == ".." })
}

// under reports whether path is prefix or lies below it.
func under(path, prefix string) bool {
	return prefix == "" || strings.HasPrefix(path+"/", prefix+"/")
}

// Names says what references mean, and which may run.
type Names struct {
	DefaultPrefix string   // --default-image-prefix; empty for Docker Hub
	Allowed       []string // --allow-image; empty for any image
}

// Check validates the prefixes.
func (n Names) Check() error {
	const fix = "write a registry and an optional path, with no scheme, tag or wildcard, such as ghcr.io/example"
	if n.DefaultPrefix != "" && !isPrefix(n.DefaultPrefix) {
		return problem.Errorf(ErrMalformed, "--default-image-prefix %q is not the start of an image's name", n.DefaultPrefix).WithFix(fix)
	}
	for _, prefix := range n.Allowed {
		if !isPrefix(prefix) {
			return problem.Errorf(ErrMalformed, "--allow-image %q is not the start of an image's name", prefix).WithFix(fix)
		}
	}
	return nil
}

func isPrefix(prefix string) bool {
	prefix = strings.TrimSuffix(prefix, "/")
	_, err := Parse(prefix + "/x")
	host, path := split(prefix)
	return err == nil && isHost(host) && !hasDotSegment(path)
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
	if host, path := locate(ref.Repository); !hasDotSegment(path) {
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
