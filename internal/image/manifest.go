package image

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	// Without the last, a registry says that an image in the old format is not there.
	manifestTypes = string(types.OCIImageIndex + "," + types.DockerManifestList + "," + types.OCIManifestSchema1 + "," +
		types.DockerManifestSchema2 + "," + types.DockerManifestSchema1Signed)
	maxNesting = 3
	maxCommand = 64 << 10
)

// Image is a reference pinned to what it meant at one moment.
type Image struct {
	Name       string   `json:"name"`   // REPOSITORY:TAG, with the chosen tag for a range, or REPOSITORY@DIGEST if it was given so
	Pinned     string   `json:"pinned"` // REPOSITORY@DIGEST; the index's digest for a multi-platform image
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	User       string   `json:"user,omitempty"`
}

// manifest is an image's manifest, or an index of them.
type manifest struct {
	SchemaVersion int             `json:"schemaVersion"`
	ArtifactType  types.MediaType `json:"artifactType"`
	Config        *v1.Descriptor  `json:"config"`
	Manifests     []v1.Descriptor `json:"manifests"`
}

// image looks up a tag or a digest. If it still means known, which may be nil, that costs one HEAD,
// which registries do not count as a pull.
func (s *session) image(ctx context.Context, platform string, known *Image) (*Image, error) {
	want, err := v1.ParsePlatform(platform)
	if err != nil || want.OS == "" || want.Architecture == "" {
		return nil, Errorf(ErrUnusable, "image %s is wanted for %q, which is no platform; write one such as linux/amd64", s.ref, platform)
	}
	address := s.url("manifests/" + cmp.Or(s.ref.Digest, s.ref.Tag))
	if known != nil {
		_, header, err := s.fetch(ctx, http.MethodHead, address, manifestTypes)
		if errors.Is(err, ErrUnreachable) {
			return nil, err
		}
		if err == nil && known.Pinned == s.ref.Repository+"@"+header.Get("Docker-Content-Digest") {
			return known, nil
		}
	}

	body, _, err := s.fetch(ctx, http.MethodGet, address, manifestTypes)
	if err != nil {
		return nil, err
	}
	digest, err := s.verify(body, s.ref.Digest)
	if err != nil {
		return nil, err
	}
	config, err := s.findConfig(ctx, body, *want, 0)
	if err != nil {
		return nil, err
	}
	img, err := s.readConfig(ctx, config, *want)
	if err != nil {
		return nil, err
	}
	img.Name, img.Pinned = s.ref.String(), s.ref.Repository+"@"+digest
	return img, nil
}

// verify returns the digest of body, which must be want unless that is empty.
func (s *session) verify(body []byte, want string) (string, error) {
	algorithm, _, _ := strings.Cut(cmp.Or(want, "sha256"), ":")
	hasher, err := v1.Hasher(algorithm)
	if err != nil {
		return "", Errorf(ErrUnusable, "image %s uses a digest of the unknown kind %q; use sha256", s.ref, tame(algorithm))
	}
	hasher.Write(body)
	digest := algorithm + ":" + hex.EncodeToString(hasher.Sum(nil))
	if want != "" && digest != want {
		return "", s.garbled("content that does not match its digest")
	}
	return digest, nil
}

// part fetches what a manifest points at.
func (s *session) part(ctx context.Context, folder string, digest v1.Hash, accept string) ([]byte, error) {
	body, _, err := s.fetch(ctx, http.MethodGet, s.url(folder+"/"+digest.String()), accept)
	if errors.Is(err, ErrNotFound) { // the tag itself is there
		return nil, Errorf(ErrUnusable, "image %s lacks its part %s; push it again", s.ref, digest)
	}
	if err == nil {
		_, err = s.verify(body, digest.String())
	}
	return body, err
}

// findConfig follows a manifest down to the digest of the config for a platform.
func (s *session) findConfig(ctx context.Context, body []byte, want v1.Platform, depth int) (v1.Hash, error) {
	var m manifest
	switch err := json.Unmarshal(body, &m); {
	case err != nil, depth > maxNesting:
		return v1.Hash{}, s.garbled("a manifest that cannot be read")
	case m.SchemaVersion == 1:
		return v1.Hash{}, Errorf(ErrUnusable, "image %s has Docker's obsolete schema 1; build and push it again", s.ref)
	case m.Config != nil:
		for _, kind := range []types.MediaType{m.Config.MediaType, cmp.Or(m.ArtifactType, m.Config.MediaType)} {
			if kind != types.OCIConfigJSON && kind != types.DockerConfigJSON {
				return v1.Hash{}, Errorf(ErrUnusable, "%s is an artifact of type %q, which cannot run; name a container image",
					s.ref, tame(string(cmp.Or(m.ArtifactType, kind))))
			}
		}
		return m.Config.Digest, nil
	}

	chosen, others := choose(m.Manifests, want)
	if chosen == nil {
		return v1.Hash{}, s.wrongPlatform(others, want)
	}
	body, err := s.part(ctx, "manifests", chosen.Digest, manifestTypes)
	if err != nil {
		return v1.Hash{}, err
	}
	return s.findConfig(ctx, body, want, depth+1)
}

func (s *session) readConfig(ctx context.Context, digest v1.Hash, want v1.Platform) (*Image, error) {
	body, err := s.part(ctx, "blobs", digest, "*/*")
	if err != nil {
		return nil, err
	}
	var file struct {
		v1.Platform
		Config struct {
			Entrypoint, Cmd []string
			User            string
		} `json:"config"`
	}
	if json.Unmarshal(body, &file) != nil {
		return nil, s.garbled("an image config that cannot be read")
	}
	// Runtimes take an image that does not say what it is for.
	if cmp.Or(file.OS, want.OS) != want.OS || cmp.Or(file.Architecture, want.Architecture) != want.Architecture {
		return nil, s.wrongPlatform([]string{platformName(file.Platform)}, want)
	}
	c := file.Config
	if len(strings.Join(slices.Concat(c.Entrypoint, c.Cmd), " "))+len(c.User) > maxCommand {
		return nil, Errorf(ErrUnusable, "image %s has a command of more than %d KiB; move it into a script", s.ref, maxCommand>>10)
	}
	// An empty list becomes nil, as it does on its way through Redis.
	return &Image{Entrypoint: append([]string(nil), c.Entrypoint...), Cmd: append([]string(nil), c.Cmd...), User: c.User}, nil
}

func (s *session) wrongPlatform(has []string, want v1.Platform) error {
	return Errorf(ErrUnusable, "image %s is built for %s; build it for %s", s.ref, tame(cmp.Or(strings.Join(has, ", "), "no platform")), want)
}
