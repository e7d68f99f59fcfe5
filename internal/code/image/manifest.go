package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	maxNesting = 3
	maxCommand = 64 << 10

	badLogin    = "a login that cannot be used"
	badManifest = "a manifest that cannot be read, or does not match its digest"
	badConfig   = "an image config that cannot be read, or does not match its digest"
)

// Image is a reference pinned to what it meant at one moment.
type Image struct {
	Name       string   `json:"name"`   // REPOSITORY:TAG, with the chosen tag for a range, or REPOSITORY@DIGEST if it was given so
	Pinned     string   `json:"pinned"` // REPOSITORY@DIGEST; the index's digest for a multi-platform image
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	User       string   `json:"user,omitempty"`
}

// image looks up a tag or a digest. If it still means known, which may be nil, that costs one HEAD,
// which registries do not count as a pull.
func (s *session) image(ctx context.Context, platform string, known *pin) (*Image, error) {
	want, err := v1.ParsePlatform(platform)
	if err != nil || want.OS == "" || want.Architecture == "" {
		return nil, problem.Errorf(ErrUnusable, "image %s is wanted for %q, which is no platform", s.ref, platform).
			WithFix("write one such as linux/amd64")
	}
	var target name.Reference = s.repo.Tag(s.ref.Tag)
	if s.ref.Digest != "" {
		algorithm, _, _ := strings.Cut(s.ref.Digest, ":")
		if _, err := v1.Hasher(algorithm); err != nil {
			return nil, problem.Errorf(ErrUnusable, "image %s uses a digest of the unknown kind %q", s.ref, oneLine(algorithm)).WithFix("use sha256")
		}
		target = s.repo.Digest(s.ref.Digest)
	}
	if known.live() {
		head, err := s.puller.Head(ctx, target)
		if err == nil && known.Image.Pinned == s.ref.Repository+"@"+head.Digest.String() {
			return known.Image, nil
		}
		if err := s.explain(err, badManifest, nil); errors.Is(err, ErrUnreachable) {
			return nil, err
		}
	}

	top, err := s.puller.Get(ctx, target)
	if err != nil {
		return nil, s.explain(err, badManifest, s.missing())
	}
	chosen, err := s.descend(ctx, top, *want)
	if err != nil {
		return nil, err
	}
	file, err := s.config(chosen)
	if err != nil {
		return nil, err
	}
	// Container runtimes accept an image that names no platform.
	if cmp.Or(file.OS, want.OS) != want.OS || cmp.Or(file.Architecture, want.Architecture) != want.Architecture {
		has := v1.Platform{OS: file.OS, Architecture: file.Architecture, Variant: file.Variant}
		return nil, s.wrongPlatform([]string{platformName(has)}, *want)
	}
	c := file.Config
	if len(strings.Join(slices.Concat(c.Entrypoint, c.Cmd), " "))+len(c.User) > maxCommand {
		return nil, problem.Errorf(ErrUnusable, "image %s has a command of more than %d KiB", s.ref, maxCommand>>10).
			WithFix("move it into a script")
	}
	// Empty lists become nil, so that the image equals a copy that is read back from Redis.
	return &Image{Name: s.ref.String(), Pinned: s.ref.Repository + "@" + top.Digest.String(),
		Entrypoint: append([]string(nil), c.Entrypoint...), Cmd: append([]string(nil), c.Cmd...), User: c.User}, nil
}

// descend follows indexes down to the manifest for a platform. The library's own choice takes the first
// of any variant, and cannot say which platforms there are.
func (s *session) descend(ctx context.Context, desc *remote.Descriptor, want v1.Platform) (*remote.Descriptor, error) {
	for depth := 0; desc.MediaType.IsIndex(); depth++ {
		index, err := v1.ParseIndexManifest(bytes.NewReader(desc.Manifest))
		if err != nil || depth == maxNesting {
			return nil, s.badAnswer("a manifest that cannot be read")
		}
		chosen, others := choose(index.Manifests, want)
		if chosen == nil {
			return nil, s.wrongPlatform(others, want)
		}
		if desc, err = s.puller.Get(ctx, s.repo.Digest(chosen.Digest.String())); err != nil {
			return nil, s.explain(err, badManifest, s.lacks(chosen.Digest))
		}
	}
	return desc, nil
}

// config returns the config of a manifest that is a container image's.
func (s *session) config(desc *remote.Descriptor) (*v1.ConfigFile, error) {
	img, err := desc.Image()
	if errors.Is(err, remote.ErrSchema1) {
		return nil, problem.Errorf(ErrUnusable, "image %s has Docker's obsolete schema 1", s.ref).WithFix("build and push it again")
	}
	var m *v1.Manifest
	if err == nil {
		m, err = img.Manifest()
	}
	if err != nil {
		return nil, s.explain(err, badManifest, nil)
	}
	for _, kind := range []types.MediaType{types.MediaType(desc.ArtifactType), m.Config.MediaType} {
		if kind != types.OCIConfigJSON && kind != types.DockerConfigJSON {
			return nil, problem.Errorf(ErrUnusable, "%s is an artifact of type %q, which cannot run", s.ref, oneLine(string(kind))).
				WithFix("name a container image")
		}
	}
	file, err := img.ConfigFile()
	return file, s.explain(err, badConfig, s.lacks(m.Config.Digest))
}

// lacks is the error for a missing part of an image. It is not ErrNotFound, because the tag exists.
func (s *session) lacks(part v1.Hash) error {
	return problem.Errorf(ErrUnusable, "image %s lacks its part %s", s.ref, part).WithFix("push it again")
}

func (s *session) wrongPlatform(has []string, want v1.Platform) error {
	return problem.Errorf(ErrUnusable, "image %s is built for %s", s.ref, oneLine(cmp.Or(strings.Join(has, ", "), "no platform"))).
		WithFix("build it for %s", want)
}

// choose returns the entry of an index that a runtime on want would take, or else the platforms that it has.
func choose(entries []v1.Descriptor, want v1.Platform) (best *v1.Descriptor, others []string) {
	var unlabelled *v1.Descriptor
	for _, entry := range entries {
		switch has := entry.Platform; {
		case entry.Annotations["vnd.docker.reference.type"] == "attestation-manifest", has != nil && has.OS == "unknown":
		case has == nil: // a nested index, or an image whose config will tell
			unlabelled = cmp.Or(unlabelled, &entry)
		case has.OS == want.OS && has.Architecture == want.Architecture && variant(*has) <= variant(want):
			// A processor also runs what is built for earlier variants, so take the latest that fits.
			if best == nil || variant(*has) > variant(*best.Platform) {
				best = &entry
			}
		default:
			others = append(others, platformName(*has))
		}
	}
	if len(others) == 0 {
		best = cmp.Or(best, unlabelled)
	}
	slices.Sort(others)
	return best, slices.Compact(others)
}

// usualVariants are what an architecture means when it names no variant.
var usualVariants = map[string]string{"amd64": "v1", "arm": "v7", "arm64": "v8"}

func variant(p v1.Platform) string {
	return strings.TrimPrefix(cmp.Or(p.Variant, usualVariants[p.Architecture]), "v")
}

func platformName(p v1.Platform) string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}
